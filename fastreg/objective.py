"""The textbook cost and its gradient, each in one fused pass over the data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fastreg.core.batch import Batch, raise_on_bad_value
from fastreg.core.rows import sum_residuals
from fastreg.solvers.problem import check_positive
from fastreg.sources.dispatch import open_arrays
from fastreg.sources.gpu import DeviceArrays
from fastreg.sources.tensors import as_tensor, like_input


def cost(theta: Any, X: Any, y: Any, *, intercept: bool = True) -> Any:
    """RSS / 2n, where theta[0] is the intercept. With k responses, theta is (p + 1, k) and there are k costs."""
    given, sums, rows = _sums(theta, X, y, intercept, False)
    return float(sums[0, -1]) / (2 * rows) if given.ndim == 1 else sums[:, -1] / (2 * rows)


def gradient(theta: Any, X: Any, y: Any, *, intercept: bool = True) -> Any:
    """The derivative of `cost`, shaped as theta."""
    return like_input(_gradient(theta, X, y, intercept)[1], theta)


def gradient_step(theta: Any, X: Any, y: Any, alpha: float, *, intercept: bool = True) -> Any:
    """theta - alpha * gradient, as a new array."""
    check_positive("alpha", alpha)
    given, slope = _gradient(theta, X, y, intercept)
    return like_input(given - alpha * slope, theta)


def _gradient(theta: Any, X: Any, y: Any, intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    given, sums, rows = _sums(theta, X, y, intercept, True)
    first = 0 if intercept else 1
    return given, (sums[:, first : first + len(given)].T / rows).reshape(given.shape)


def _sums(theta: Any, X: Any, y: Any, intercept: bool, gradient: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """theta as an array, the sums that `sum_residuals` gives, and the number of rows."""
    if y is None:
        raise TypeError("y is None. Pass the response, with one value for each row of X.")
    source = open_arrays(X, y)
    given = _as_theta(theta, source.schema.p, source.schema.k, intercept)
    M = np.zeros((source.schema.k, source.schema.p + 1))
    M[:, 0 if intercept else 1 :] = given.T
    found = source.sum_residuals(M, gradient) if isinstance(source, DeviceArrays) else None
    sums, rows = found or source.fold(partial(_batch_sums, M, gradient), _add)
    if not rows:
        raise ValueError("The data has no rows. X and y need at least one.")
    return given, sums, rows


def _as_theta(theta: Any, p: int, k: int, intercept: bool) -> np.ndarray:
    tensor = as_tensor(theta)
    given = np.asarray(theta if tensor is None else tensor.double().numpy(force=True))
    if given.dtype.kind not in "fiub":
        raise TypeError(f"theta is {theta!r}. Pass real numbers.")
    count = p + bool(intercept)
    if given.shape != (count, k) and (given.shape != (count,) or k > 1):
        wanted = (count,) if k == 1 else (count, k)
        hint = " The intercept comes first. If X has its own column of ones, pass intercept=False."
        raise ValueError(
            f"theta has shape {given.shape}, but this data needs {wanted}.{hint * (given.shape[:1] == (p,) != (count,))}"
        )
    return given


def _batch_sums(M: np.ndarray, gradient: bool, batch: Batch) -> tuple[np.ndarray, int]:
    sums = sum_residuals(batch.blocks, batch.rows, M, gradient)
    if not math.isfinite(sums[:, -1].sum()):
        raise_on_bad_value(batch)  # or else theta has run away, and inf or NaN is the honest answer
    return sums, batch.rows


def _add(a: tuple[np.ndarray, int], b: tuple[np.ndarray, int]) -> tuple[np.ndarray, int]:
    with np.errstate(all="ignore"):
        return a[0] + b[0], a[1] + b[1]
