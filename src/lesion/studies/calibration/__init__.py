"""How often is the verdict wrong? Networks whose answer is known by construction."""
