"""Load, copy and identify models."""
