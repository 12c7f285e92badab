"""A few skills in depth: `dissociate` and `evaluate`."""
