"""Where the arrays that kernels take come from. The tests replace these, to put guard values around each."""

import math

import numpy as np
from numpy import empty, zeros

__all__ = ["aligned_zeros", "empty", "for_kernels", "zeros"]


def for_kernels(array: np.ndarray, dtype: type) -> np.ndarray:
    """The array, copied only if a kernel would otherwise compile again for it."""
    flags = array.flags
    usual = array.dtype == dtype and flags.c_contiguous and flags.writeable and flags.aligned
    return array if usual else np.array(array, dtype, order="C")


def aligned_zeros(*shape: int) -> np.ndarray:
    """They start on a cache line, so that no whole vector straddles two."""
    whole = zeros(math.prod(shape) + 8)
    return whole[-whole.ctypes.data % 64 // 8 :][: len(whole) - 8].reshape(shape)
