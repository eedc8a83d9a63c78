"""Absorbed effects: which levels meet, the effects that fit each column, and the rows less those."""
