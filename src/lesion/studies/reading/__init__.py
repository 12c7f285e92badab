"""Studies that read a language model without cutting it."""
