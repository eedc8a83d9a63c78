"""Where the arrays that kernels take come from. The tests replace these, to put guard values around each."""

import numpy as np
from numpy import empty, zeros

__all__ = ["empty", "for_kernels", "zeros"]


def for_kernels(array: np.ndarray, dtype: type) -> np.ndarray:
    """The array, copied only if a kernel would otherwise compile again for it."""
    flags = array.flags
    usual = array.dtype == dtype and flags.c_contiguous and flags.writeable and flags.aligned
    return array if usual else np.array(array, dtype, order="C")
