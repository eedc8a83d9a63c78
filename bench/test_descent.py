import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastreg
from bench.peers import shape, standard
from fastreg.demo import known_problem

each = pytest.mark.parametrize
NAMES = ["fastreg", "NumPy", "naive Numba loop", "naive Python loop"]


def numpy_cost(theta, X, y):
    residuals = X @ theta[1:] + theta[0] - y
    return residuals @ residuals / (2 * len(y))


def numpy_step(theta, X, y, alpha):
    residuals = X @ theta[1:] + theta[0] - y
    return theta - alpha / len(y) * np.concatenate([[residuals.sum()], residuals @ X])


def naive_pass(theta, X, y, gradient):
    sums, total = [0.0] * len(theta), 0.0
    for r in range(len(y)):
        row, residual = X[r], theta[0] - y[r]
        for j in range(len(row)):
            residual += theta[j + 1] * row[j]
        total += residual * residual
        if gradient:
            sums[0] += residual
            for j in range(len(row)):
                sums[j + 1] += residual * row[j]
    return total, sums


compiled_pass = numba.njit(naive_pass)


def run_pass(race, X, y, name, step):
    theta, case = np.ones(X.shape[1] + 1), f"{'gradient_step' if step else 'cost'}, {shape(X)}"
    if name == "naive Python loop":
        rows = min(len(y), 500_000 // len(theta))
        lists = theta.tolist(), X[:rows].tolist(), y[:rows].tolist()
        race(case, name, lambda: naive_pass(*lists, step), share=rows / len(y))
    elif name == "naive Numba loop":
        race(case, name, lambda: compiled_pass(theta, X, y, step))
    elif step:
        function = fastreg.gradient_step if name == "fastreg" else numpy_step
        race(case, name, lambda: function(theta, X, y, 0.01))
    else:
        function = fastreg.cost if name == "fastreg" else numpy_cost
        race(case, name, lambda: function(theta, X, y))


@each("name", NAMES)
@each("step", [False, True])
@each("columns", [1, 4, 10, 30, 100, 500])
def test_passes(race, columns, step, name):
    """The cost and a gradient step on 320 MB"""
    run_pass(race, *standard(columns)[:2], name, step)


@each("name", [*NAMES[:2], "NumPy, one thread"])
@each("step", [False, True])
@each("size", [(98, 1), (1000, 30), (10_000, 5), (10_000, 50), (300_000, 8)])
def test_small_passes(race, size, step, name):
    """The same on data that fits in cache"""
    with threadpool_limits(1 if "one thread" in name else None):
        run_pass(race, *known_problem(*size)[:2], name, step)


@each("name", ["GradientDescent", "Cholesky", "NumPy loop"])
@each("columns", [1, 10, 100])
def test_descent(race, columns, name):
    """1,500 iterations of descent"""
    X, y, _ = standard(columns)
    if name == "NumPy loop":
        race(shape(X), name, lambda: numpy_step(np.zeros(columns + 1), X, y, 0.01), share=1 / 1500)
    else:
        solver = fastreg.GradientDescent(0.01, 1500) if name == "GradientDescent" else None
        race(shape(X), name, lambda: fastreg.fit(X, y, solver=solver))
