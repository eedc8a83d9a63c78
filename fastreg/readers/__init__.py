"""Frames, files and Dask as tables of named columns. Readers know nothing of formulas."""
