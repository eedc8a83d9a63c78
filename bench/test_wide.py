import time
import timeit

import numpy as np
import pytest
import scipy.linalg

import fastreg
from bench import peers
from bench.peers import shape, standard

each = pytest.mark.parametrize
SQUARE = np.random.default_rng(0).normal(size=(2500, 2500))


@each("name", ["fastreg", "NumPy normal equations", "an exact fit", "a full set of dummies"])
@each("columns", [100, 250, 500, 1300, 3000, 5000])
def test_wide(race, columns, name):
    """Estimates on 320 MB or more. The floor is n p^2 operations at dgemm's rate, plus LAPACK's Cholesky"""
    X, y, exact = standard(columns)
    if name in peers.ALL:
        race(shape(X), name, peers.ALL[name](X, y), exact, floor=floor(X) if name == "fastreg" else None)
    elif name == "an exact fit":
        race(shape(X), name, peers.ours(X, X @ exact[1:] + exact[0]), exact)
    else:
        X = X.copy()
        X[:, :50] = np.eye(50)[np.arange(len(X)) % 50]
        with pytest.warns(fastreg.FitWarning):
            race(shape(X), name, peers.ours(X, y))


def floor(X):
    rate, G = 2 * len(SQUARE) ** 3 / median_seconds(lambda: SQUARE @ SQUARE), X.T @ X
    return X.size * X.shape[1] / rate + median_seconds(lambda: scipy.linalg.lapack.dpotrf(G.T, clean=False))


def median_seconds(run):
    time.sleep(0.25)  # the other library's BLAS threads are still spinning
    return np.median(timeit.repeat(run, number=1, repeat=5))
