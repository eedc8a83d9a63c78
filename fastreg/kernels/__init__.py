"""Compiled loops. They take arrays and scalars; Python validates and decides."""
