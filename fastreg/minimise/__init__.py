"""General minimisation, as R's `optim` does it."""
