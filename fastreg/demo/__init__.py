"""`fastreg demo`: time and correct digits beside numpy.linalg.lstsq.

longley.csv and its certified coefficients are from NIST's Statistical Reference Datasets (public domain),
after Longley (1967).
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from fastreg.fitting import fit
from fastreg.results.display import as_text

LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]


def known_problem(rows: int, columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and their exact least-squares parameters, the intercept first. `rows` is rounded down to even.

    Each row appears twice, with opposite errors, and values have few enough bits that y is exact.
    """
    rng, half = np.random.default_rng(seed), rows // 2
    params = rng.choice([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0], columns + 1)
    X = np.empty((2 * half, columns))
    X[:half] = X[half:] = rng.integers(-(2**40), 2**40, (half, columns)) / 2**39
    errors = rng.integers(-(2**40), 2**40, half) / 2**38
    return X, X @ params[1:] + params[0] + np.append(errors, -errors), params


def correct_digits(found: ArrayLike, exact: ArrayLike) -> float:
    """Of the worst parameter, up to 15."""
    return float(-np.log10(max(np.max(np.abs(np.divide(np.subtract(found, exact), exact))), 1e-15)))


def _timed(solve: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """The median of a few runs, after one to warm up."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        result = solve()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:])), result


def _compare(title: str, X: np.ndarray, y: np.ndarray, exact: ArrayLike) -> str:
    with_ones = np.column_stack([np.ones(len(y)), X])
    grid = [["", "time (ms)", "correct digits"]]
    for name, solve in (
        ("fastreg.fit", lambda: fit(X, y).params),
        ("numpy.linalg.lstsq", lambda: np.linalg.lstsq(with_ones, y, rcond=None)[0]),
    ):
        seconds, params = _timed(solve)
        grid.append([name, f"{seconds * 1e3:.3f}", f"{correct_digits(params, exact):.1f}"])
    return as_text([f"{title}: {len(y):,} rows, {X.shape[1]} columns", grid, ""])


def run(rows: int = 10_000_000) -> None:
    print("The very first run compiles the kernels, which takes some seconds.", file=sys.stderr)
    table = np.loadtxt((files(__name__) / "longley.csv").read_text().splitlines(), delimiter=",", skiprows=1)
    print(_compare("NIST's Longley data", table[:, 1:], table[:, 0], LONGLEY))
    print(_compare("Generated data with a known answer", *known_problem(rows, 4)))
