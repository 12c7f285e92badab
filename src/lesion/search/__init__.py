"""From a model and one task to a ranking of units."""
