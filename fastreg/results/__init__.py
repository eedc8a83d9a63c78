"""A Fit, and all that is derived from it."""
