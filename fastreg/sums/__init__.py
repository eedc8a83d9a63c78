"""Moments and their factor. Only this package and the kernels know how they are laid out."""
