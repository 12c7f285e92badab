"""Whether a skill is built from others: `compose`."""
