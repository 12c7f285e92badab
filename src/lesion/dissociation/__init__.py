"""The protocol: splits, searches, controls and the verdict."""
