"""Bartlett's weights on earlier rows."""

import numpy as np

from fastreg.kernels.simd.policy import kernel


@kernel
def add_earlier(scores: np.ndarray, times: np.ndarray, lags: int, start: int, out: np.ndarray) -> None:
    """out[i] += the rows of `scores` before start + i, each times 1 - lag / (lags + 1). Times rise."""
    for i in range(len(out)):
        target, earlier = out[i], start + i - 1
        while earlier >= 0 and times[start + i] - times[earlier] <= lags:
            weight, source = 1 - (times[start + i] - times[earlier]) / (lags + 1), scores[earlier]
            for j in range(len(target)):
                target[j] += weight * source[j]
            earlier -= 1
