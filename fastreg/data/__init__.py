"""Rows as the package passes them around: columns, keys, batches, and where they come from."""
