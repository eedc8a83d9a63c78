"""Covariances, tests and influence."""
