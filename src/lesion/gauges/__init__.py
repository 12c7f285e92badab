"""Read a quantity off a model without cutting it."""
