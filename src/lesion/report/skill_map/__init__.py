"""The reports of a map and of a series of maps."""
