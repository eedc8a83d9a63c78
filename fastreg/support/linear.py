"""Small NumPy helpers."""

import functools
import threading
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_QUIET_SIZES = range(40, 800)
_limiting = threading.Lock()  # the limit is for the whole process, so only one thread may set and restore it


def norm(values: np.ndarray, axis: int) -> np.ndarray:
    """Euclidean norms that neither overflow nor underflow."""
    runs = np.moveaxis(values, axis, -1)
    norms = np.sqrt(np.einsum("...i,...i->...", runs, runs))
    doubtful = ~((norms > 1e-140) & (norms < 1e140))
    if doubtful.any():
        runs = runs[doubtful]
        unit = np.ldexp(1.0, np.frexp(np.abs(runs).max(axis=1, initial=0.0))[1] - 1)
        norms[doubtful] = np.linalg.norm(runs / unit[:, None], axis=1) * unit
    return norms


def lower_root(root: np.ndarray) -> np.ndarray:
    """A lower triangle L, no wider than it is tall, where L L' = root root'."""
    return np.asarray(np.linalg.qr(root.T, mode="r")).T


def frozen(values: np.ndarray) -> np.ndarray:
    values = values.view()
    values.flags.writeable = False
    return values


@functools.cache
def _blas() -> "ThreadpoolController":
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
