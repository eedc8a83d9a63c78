"""Ways to fit y on X with an intercept. Each does its set-up, then returns the call to be timed."""

from functools import lru_cache

import numba
import numpy as np
import pytest

import fastreg
from fastreg.demo import known_problem
from fastreg.support.threads import for_each

VALUES = 40_000_000  # 320 MB of float64


@lru_cache(1)
def standard(columns):
    """X, y and the exact parameters, in about 320 MB, or more where that would be too few rows."""
    return known_problem(max(VALUES // (columns + 1), 3 * columns), columns)


def shape(X):
    return f"{len(X):,} x {X.shape[1]}"


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def ours(X, y):
    return lambda: fastreg.fit(X, y).params


def lstsq(X, y):
    A = with_ones(X)
    return lambda: np.linalg.lstsq(A, y, rcond=None)[0]


def normal_equations(X, y):
    A = with_ones(X)
    return lambda: np.linalg.solve(A.T @ A, A.T @ y)


def estimator(module):
    def prepare(X, y):
        model = pytest.importorskip(module).LinearRegression()
        return lambda: np.concatenate([[model.fit(X, y).intercept_], model.coef_.T])

    return prepare


def statsmodels(X, y):
    sm, A = pytest.importorskip("statsmodels.api"), with_ones(X)
    return lambda: sm.OLS(y, A).fit().params


def polars_ds(X, y):
    pds, pl = pytest.importorskip("polars_ds"), pytest.importorskip("polars")
    if y.ndim > 1:
        pytest.skip("one response only")
    frame = pl.DataFrame({f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)} | {"y": y})
    query = pds.lin_reg(*frame.columns[:-1], target="y", add_bias=True)
    if frame.select(query).item() is None:
        pytest.skip("it gives no answer")
    return lambda: np.roll(frame.select(query).item().to_numpy(), 1)


def _naive_sums(X, y):
    q = len(X[0]) + 1
    G = [[0.0] * (q + 1) for _ in range(q)]
    z = [1.0] * (q + 1)
    for r in range(len(y)):
        for j in range(1, q):
            z[j] = X[r][j - 1]
        z[q] = y[r]
        for i in range(q):
            row = G[i]
            for j in range(i, q + 1):
                row[j] += z[i] * z[j]
    return G


_compiled_sums = numba.njit(_naive_sums)


def naive(X, y, compiled):
    """The sums of the normal equations by plain loops, on a share of the rows.

    Returns the call and the share.
    """
    rows = min(len(y), int((3e8 if compiled else 3e6) / (X.shape[1] + 3) ** 2) + 1)
    part = (X[:rows], y[:rows]) if compiled else (X[:rows].tolist(), y[:rows].tolist())
    return lambda: (_compiled_sums if compiled else _naive_sums)(*part), rows / len(y)


@numba.njit(nogil=True)
def _read(words):
    total = 0
    for at in range(len(words)):
        total ^= words[at]
    return total


def reading(X, y):
    """One read of the data on all threads, which no fit can beat."""
    parts = [part for array in (X, y) for part in np.array_split(array.reshape(-1).view(np.int64), 16)]
    return lambda: for_each(parts, _read)


FAST = {
    "fastreg": ours,
    "scikit-learn-intelex": estimator("sklearnex.linear_model"),
    "polars-ds": polars_ds,
    "NumPy normal equations": normal_equations,
    "numpy.linalg.lstsq": lstsq,
}
ALL = FAST | {"scikit-learn": estimator("sklearn.linear_model"), "statsmodels": statsmodels}
