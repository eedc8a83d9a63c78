"""A drop-in for numpy.linalg.lstsq."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from fastreg.data.schema import MAX_COLUMNS
from fastreg.kernels.blocks import READABLE
from fastreg.sources.arrays import Arrays
from fastreg.sums.eliminate import EXACT_VALUES_RULE, factorise, unaliased
from fastreg.sums.precision import measure
from fastreg.support.blas import singular_values

_LEAST_ROWS, _LEAST_VALUES = 256, 8192  # below these NumPy is as fast (bench/test_drop_ins.py)
_EPS = float(np.finfo(float).eps)
_FINEST_RCOND = 1e-13  # the moments cannot tell smaller singular values from zero


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    """The least-squares solution of a @ x = b, with all the contract of `numpy.linalg.lstsq`.

    Returns x, the residual sums of squares, the rank and the singular values. NumPy itself is handed
    whatever is small, complex, not tall or not finite.
    """
    if type(a) is np.ndarray and a.size < _LEAST_VALUES:
        return np.linalg.lstsq(a, b, rcond)
    matrix, sides = np.asarray(a), np.asarray(b)
    result = _by_moments(matrix, sides, rcond) if _is_worthwhile(matrix, sides, rcond) else None
    if result is None:
        return np.linalg.lstsq(a, b, rcond)
    x, residuals, rank, singular = result
    dtype = np.float32 if matrix.dtype == sides.dtype == np.float32 else np.float64
    wrap = getattr(b, "__array_wrap__", np.asarray) if isinstance(b, np.ndarray) else np.asarray
    x = x[:, 0] if sides.ndim == 1 else x
    return wrap(x.astype(dtype)), wrap(residuals.astype(dtype)), np.int32(rank), singular.astype(dtype)


def _is_worthwhile(a: np.ndarray, b: np.ndarray, rcond: Any) -> bool:
    readable = a.dtype in READABLE and b.dtype in READABLE and isinstance(rcond, Real | None)
    if not (readable and a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b) and b.size):
        return False
    return (
        a.size >= _LEAST_VALUES and a.shape[1] <= MAX_COLUMNS and len(a) >= max(_LEAST_ROWS, 2 * a.shape[1])
    )


def _by_moments(
    a: np.ndarray, b: np.ndarray, rcond: float | None
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray] | None:
    if rcond is None:
        rcond = _EPS * len(a)
    elif not 0 < rcond < 1:
        rcond = _EPS  # as LAPACK has it
    try:
        sums = measure(Arrays(a, b))
    except ValueError:
        return None
    factor = factorise(sums, intercept=False, rule=EXACT_VALUES_RULE)
    if factor.kept < factor.p:
        if rcond < _FINEST_RCOND:
            return None
        factor = unaliased(sums, intercept=False)
    if not all(np.isfinite(part).all() for part in (factor.R, factor.effects, factor.params)):
        return None
    singular = singular_values(factor.R)
    rank = int(np.count_nonzero(singular > rcond * singular[0]))
    if rank == factor.p:
        with np.errstate(over="ignore"):
            return factor.params[1:], factor.residual_norm**2, rank, singular
    left, values, right = np.linalg.svd(factor.R)
    return (
        right[:rank].T @ (left[:, :rank].T @ factor.effects / values[:rank, None]),
        np.empty(0),
        rank,
        singular,
    )
