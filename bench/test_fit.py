import os
import subprocess
import sys
import time
from functools import lru_cache

import numpy as np
import pytest

import fastreg
from bench import peers
from bench.peers import shape, standard
from fastreg.demo import known_problem

each = pytest.mark.parametrize


@each("name", [*peers.ALL, "reading the data", "naive Numba loop", "naive Python loop"])
@each("columns", [1, 4, 10, 50, 100, 500])
def test_fit(race, columns, name):
    """A warm fit on 320 MB"""
    X, y, exact = standard(columns)
    if name in peers.ALL:
        race(shape(X), name, peers.ALL[name](X, y), exact)
    elif name == "reading the data":
        race(shape(X), name, peers.reading(X, y))
    else:
        run, share = peers.naive(X, y, "Numba" in name)
        race(shape(X), name, run, share=share)


@each("name", peers.FAST)
@each("columns", [2, 3, 7, 9, 11, 19, 33, 77, 487])
def test_odd_widths(race, columns, name):
    """Widths that are not round"""
    X, y, exact = standard(columns)
    race(shape(X), name, peers.FAST[name](X, y), exact)


@each("name", ["plain", "Fortran order", "float32", "weights"])
@each("columns", [1, 4, 10, 100])
def test_variants(race, columns, name):
    """Layouts, dtypes and weights"""
    X, y, _ = standard(columns)
    X = np.asfortranarray(X) if name == "Fortran order" else X.astype("f4") if name == "float32" else X
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) if name == "weights" else None
    race(shape(X), name, lambda: fastreg.fit(X, y, weights=weights))


@lru_cache(1)
def ill_conditioned(columns):
    """Neighbouring columns differ by a millionth, and the exact solution is still known."""
    X, y, exact = standard(columns)
    errors = y - X @ exact[1:] - exact[0]
    X = np.round((X[:, :1] + X / 2**20) * 2**39) / 2**39
    return X, X @ exact[1:] + exact[0] + errors, exact


@each("name", peers.FAST)
@each("columns", [2, 10, 50, 100])
def test_ill_conditioned(race, columns, name):
    """Ill-conditioned data"""
    X, y, exact = ill_conditioned(columns)
    race(shape(X), name, peers.FAST[name](X, y), exact)


@each("name", ["fastreg", "numpy.linalg.lstsq"])
@each("size", [(100, 2), (1000, 5), (3000, 12), (30_000, 5), (1000, 200)])
def test_small(race, size, name):
    """Small problems"""
    X, y, exact = known_problem(*size)
    race(shape(X), name, peers.ALL[name](X, y), exact)


FIRST_USES = {
    "fit": "fastreg.fit([1, 2, 3], [1, 2, 4])",
    "a factor and clusters": "fastreg.lm('y ~ x + factor(h)', data, cluster='g')",
    "absorbed effects": "fastreg.lm('y ~ x | g + h', data)",
    "groups": "fastreg.lm('y ~ x', data, by='g')",
    "windows": "fastreg.lm('y ~ x', data, window=9)",
    "lasso": "fastreg.lm('y ~ x', data, penalty=fastreg.Lasso())",
}
START = "import fastreg, numpy; x = numpy.arange(99); data = dict(x=x, y=x * x % 17, g=x % 5, h=x % 7)\n"


@each("feature", FIRST_USES)
def test_start(race, record, tmp_path, feature):
    """A new interpreter: import and first use. The other features start with `fit` compiled."""

    def seconds(script):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", START + script], env=environment, check=True)
        return time.perf_counter() - start

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    if feature != "fit":
        seconds(FIRST_USES["fit"])
    compiling = seconds(FIRST_USES[feature])
    race(feature, "compiled", lambda: seconds(FIRST_USES[feature]), memory=lambda: None)
    record(feature, "the very first time", compiling, 0.0, None, None)
