"""Batches of rows, their moments, and the factor that every solver starts from."""
