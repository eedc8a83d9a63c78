"""The textbook cost and its gradient, each in one fused pass over the data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fastreg.data.batch import Batch, raise_on_bad_value
from fastreg.data.combine import sum_residuals
from fastreg.data.source import NO_ROWS, ONE_BATCH
from fastreg.data.sparse import has_sparse
from fastreg.kernels.rows import SUMS
from fastreg.readers.tensors import is_tensor, like_input, tensor_reader
from fastreg.sources.dispatch import open_arrays, required
from fastreg.support.checks import check_positive

_FLOAT, _ZERO = np.dtype(float), np.zeros(1)


def cost(theta: Any, X: Any, y: Any, *, intercept: bool = True) -> Any:
    """RSS / 2n, where theta[0] is the intercept. With k responses, theta is (1 + p, k) and gives k costs."""
    quick = _quick_sums(theta, X, y, intercept, gradient=False)
    if quick:
        return quick[0] / (2 * len(y))
    given, sums, rows = _sums(theta, X, y, intercept, gradient=False)
    return float(sums[0, -1]) / (2 * rows) if given.ndim == 1 else sums[:, -1] / (2 * rows)


def gradient(theta: Any, X: Any, y: Any, *, intercept: bool = True) -> Any:
    """The derivative of `cost`, shaped as theta."""
    _, products, rows = _products(theta, X, y, intercept)
    return like_input(products / rows, theta)


def gradient_step(theta: Any, X: Any, y: Any, alpha: float, *, intercept: bool = True) -> Any:
    """theta - alpha * gradient, as a new array."""
    alpha = check_positive("alpha", alpha)
    given, products, rows = _products(theta, X, y, intercept)
    return like_input(given - products * (alpha / rows), theta)


def _products(theta: Any, X: Any, y: Any, intercept: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """theta as an array, the residuals' products with the columns in its shape, and the number of rows."""
    first = 0 if intercept else 1
    quick = _quick_sums(theta, X, y, intercept, gradient=True)
    if quick:
        return theta, quick[1][first : first + len(theta)], len(y)
    given, sums, rows = _sums(theta, X, y, intercept, gradient=True)
    return given, sums[:, first : first + len(given)].T.reshape(given.shape), rows


def _quick_sums(
    theta: Any, X: Any, y: Any, intercept: bool, *, gradient: bool
) -> tuple[float, np.ndarray] | None:
    """Straight to the kernel, for a loop over small, sound float64 arrays. All else is left to `_sums`."""
    if not (type(theta) is type(X) is type(y) is np.ndarray and theta.dtype is X.dtype is y.dtype is _FLOAT):
        return None
    if not (y.ndim == theta.ndim == 1 and 0 < X.ndim < 3 and 0 < X.size < ONE_BATCH - 2 * len(X)):
        return None
    rows = len(X)
    if len(y) != rows or X.size != (len(theta) - 1 if intercept else len(theta)) * rows:
        return None
    result = sum_residuals(
        (X,), (y,), rows, theta.copy() if intercept else np.concatenate((_ZERO, theta)), 1, gradient=gradient
    )
    return result if result[0] < math.inf else None


def _sums(
    theta: Any, X: Any, y: Any, intercept: bool, *, gradient: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """theta as an array, the sums that `sum_residuals` gives, and the number of rows."""
    source = open_arrays(X, required(y))
    given = _as_theta(theta, source.schema.p, source.schema.k, intercept)
    M = np.zeros((source.schema.k, source.schema.p + 1))
    M[:, 0 if intercept else 1 :] = given.T
    sums, rows = source.fold(partial(_batch_sums, M, gradient), _add)
    if not rows:
        raise ValueError(NO_ROWS)
    return given, sums, rows


def _as_theta(theta: Any, p: int, k: int, intercept: bool) -> np.ndarray:
    given = np.asarray(tensor_reader(theta, "theta")[0](slice(None)) if is_tensor(theta) else theta)
    if given.dtype.kind not in "fiub":
        raise TypeError(f"theta is {theta!r}. Pass real numbers.")
    count = p + bool(intercept)
    if given.shape != (count, k) and (given.shape != (count,) or k > 1):
        wanted = (count,) if k == 1 else (count, k)
        hint = ""
        if intercept and given.shape[:1] == (p,):
            hint = " The intercept comes first. If X has its own column of ones, pass intercept=False."
        raise ValueError(f"theta has shape {given.shape}, but this data needs {wanted}.{hint}")
    return given


def _batch_sums(M: np.ndarray, gradient: bool, batch: Batch) -> tuple[np.ndarray, int]:
    if has_sparse(batch.X):
        raise TypeError(
            "X is sparse, and the cost and its gradient need it dense. Pass X.toarray(), or use fit."
        )
    k, width = len(M), batch.schema.p + SUMS
    total, work = sum_residuals(batch.X, batch.Y, batch.rows, M.flatten(), k, gradient=gradient)
    if not math.isfinite(total):
        raise_on_bad_value(batch)  # or else theta has run away, and inf or NaN is the honest answer
    return work[: k * width].reshape(k, width), batch.rows


def _add(a: tuple[np.ndarray, int], b: tuple[np.ndarray, int]) -> tuple[np.ndarray, int]:
    with np.errstate(all="ignore"):
        return a[0] + b[0], a[1] + b[1]
