"""Small NumPy helpers."""

from typing import Any

import numpy as np


def norm(values: np.ndarray, axis: int) -> np.ndarray:
    """Euclidean norms that neither overflow nor underflow."""
    unit = np.ldexp(1.0, np.frexp(np.abs(values).max(axis, keepdims=True, initial=0.0))[1] - 1)
    return np.linalg.norm(values / unit, axis=axis) * unit.squeeze(axis)


def frozen(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values
