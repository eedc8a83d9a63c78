"""Small NumPy helpers."""

import numpy as np


def norm(values: np.ndarray, axis: int) -> np.ndarray:
    """Euclidean norms that neither overflow nor underflow."""
    runs = values if axis == values.ndim - 1 else np.moveaxis(values, axis, -1)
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
