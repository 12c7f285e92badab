"""What a run found, as plain data. Opening it needs neither the model nor torch."""
