import numpy as np
import pytest
from sklearn import linear_model

import fastreg
from bench.peers import shape, standard
from fastreg.demo import known_problem

each = pytest.mark.parametrize
CALLS = {
    "fastreg.fit": fastreg.fit,
    "fastreg.lstsq": fastreg.lstsq,
    "numpy.linalg.lstsq": lambda X, y: np.linalg.lstsq(X, y, None),
    "fastreg LinearRegression": fastreg.sklearn.LinearRegression().fit,
    "scikit-learn LinearRegression": linear_model.LinearRegression().fit,
    "fastreg Ridge": fastreg.sklearn.Ridge().fit,
    "scikit-learn Ridge": linear_model.Ridge().fit,
}


@each("name", CALLS)
@each("columns", [1, 10, 100, 500])
def test_large(race, columns, name):
    """Large, tall input"""
    X, y, _ = standard(columns)
    race(shape(X), name, lambda: CALLS[name](X, y))


@each("name", list(CALLS)[1:])
@each("size", [(20, 2), (1000, 5), (8200, 1), (2100, 4), (300, 30)])
def test_small(race, size, name):
    """Small input"""
    X, y, _ = known_problem(*size)
    race(f"{name.replace('.', ' ').split()[-1]}, {shape(X)}", name, lambda: CALLS[name](X, y))


@each("name", ["fastreg", "scikit-learn"])
@each("size", [(100, 5), (3_600_000, 10)])
def test_predict(race, size, name):
    """LinearRegression.predict"""
    X, y, _ = known_problem(*size)
    model = CALLS[f"{name} LinearRegression"](X[:100], y[:100])
    race(shape(X), name, lambda: model.predict(X))
