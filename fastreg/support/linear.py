"""Small NumPy helpers."""

import functools
import threading
from typing import Any

import numpy as np

_QUIET_SIZES = range(40, 800)
_limiting = threading.Lock()  # the limit is for the whole process, so only one thread may set and restore it


def norm(values: np.ndarray, axis: int) -> np.ndarray:
    """Euclidean norms that neither overflow nor underflow."""
    unit = np.ldexp(1.0, np.frexp(np.abs(values).max(axis, keepdims=True, initial=0.0))[1] - 1)
    return np.linalg.norm(values / unit, axis=axis) * unit.squeeze(axis)


def frozen(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def singular_values(matrix: np.ndarray) -> np.ndarray:
    """On one thread where that costs little, since BLAS's others spin afterwards and slow the next fit."""
    if len(matrix) not in _QUIET_SIZES or not _limiting.acquire(blocking=False):
        return np.linalg.svd(matrix, compute_uv=False)
    try:
        with _blas().limit(limits=1):
            return np.linalg.svd(matrix, compute_uv=False)
    finally:
        _limiting.release()
