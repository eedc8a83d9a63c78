"""Where the arrays that kernels write come from. The tests replace these, to put guard values around each."""

from numpy import empty, zeros

__all__ = ["empty", "zeros"]
