import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg.minimise.optim import METHODS, optim
from tests.reference import DATA, needs_data, read_json

every_method = pytest.mark.parametrize("method", METHODS)
gradient_methods = pytest.mark.parametrize("method", METHODS[1:])
R_RUNS = read_json("r_lm/optim.json").get("runs", [])


def rosenbrock(p):
    return 100 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2


def rosenbrock_gradient(p):
    return np.array([-400 * p[0] * (p[1] - p[0] ** 2) - 2 * (1 - p[0]), 200 * (p[1] - p[0] ** 2)])


def rss(p, X, y):
    return np.sum((X @ p - y) ** 2)


def rss_gradient(p, X, y):
    return 2 * X.T @ (X @ p - y)


def with_ones(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def houses():
    rng = np.random.default_rng(1)
    X = with_ones(rng.normal(2000, 800, 50), rng.integers(1, 6, 50))
    return X, X @ [9e4, 140, -9e3] + rng.normal(0, 6e4, 50)


def reference_problem(run):
    if run["problem"] == "rosenbrock":
        return rosenbrock, rosenbrock_gradient, {}
    table = np.genfromtxt(DATA / "r_lm" / run["csv"], delimiter=",", names=True)
    *columns, response = ("y", "x", "z") if run["problem"] == "seed000" else ("population", "profit")
    return rss, rss_gradient, {"X": with_ones(*(table[name] for name in columns)), "y": table[response]}


@needs_data
@pytest.mark.parametrize("units", [1, 1e-12, 1e12])
@pytest.mark.parametrize("run", R_RUNS, ids=lambda run: f"{run['problem']}-{run['method']}-{bool(run['gr'])}")
def test_no_worse_than_r(run, units):
    fn, gr, data = reference_problem(run)
    scaled_gr = (lambda p: units * gr(p, **data)) if run["gr"] else None
    result = optim(run["start"], lambda p: units * fn(p, **data), scaled_gr, method=run["method"])
    assert result.convergence == 0
    assert result.value / units <= run["value"] * (1 + 1e-6)


@needs_data
@every_method
def test_housing_data(method):
    table = np.loadtxt(DATA / "housing.csv", delimiter=",", skiprows=1)
    X, y = with_ones(table[:, :2]), table[:, 2]
    result = optim(np.zeros(3), rss, method=method, X=X, y=y)
    assert result.convergence == 0
    assert_allclose(result.par, np.linalg.lstsq(X, y, rcond=None)[0], rtol=1e-6)


@every_method
@pytest.mark.parametrize("gr", [None, rss_gradient])
@pytest.mark.parametrize("units", [1e-30, 1e-6, 1, 1e6, 1e30])
def test_units_of_the_response(method, gr, units):
    X, y = houses()
    result = optim(np.zeros(3), rss, gr, method=method, X=X, y=units * y)
    assert result.convergence == 0
    assert_allclose(result.par / units, np.linalg.lstsq(X, y, rcond=None)[0], rtol=1e-6)
    assert result.value == rss(result.par, X, units * y)


@pytest.mark.parametrize(
    "options", [*({"method": m} for m in METHODS), {"method": "L-BFGS-B", "lower": -1e9}]
)
def test_narrow_valley_from_a_large_offset(options):
    rng = np.random.default_rng(2)
    x = rng.normal(size=40)
    y = 3 * x + rng.normal(size=40)
    result = optim([0, 0], rss, X=with_ones(x + 1e6), y=y, **options)
    assert result.convergence == 0
    assert_allclose(result.par[1], np.polyfit(x, y, 1)[0], rtol=1e-5)


@every_method
@pytest.mark.parametrize("n", [1, 2, 7, 30])
def test_sum_of_squares_that_reaches_zero(method, n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n + 5, n)) + 10 * rng.normal(size=(n + 5, 1))
    truth = rng.normal(size=n)
    truth[1::3] = 0
    result = optim(np.zeros(n), rss, method=method, X=X, y=X @ truth)
    assert result.convergence == 0
    assert_allclose(result.par, truth, rtol=0, atol=1e-10)


@every_method
def test_singular_hessian_does_not_drift(method):
    X = with_ones(np.ones(5), np.arange(1, 6))
    result = optim([0, 1, 1], rss, method=method, X=X, y=np.array([1, 3, 5, 6, 8]))
    assert result.convergence == 0
    assert_allclose(result.value, 0.3, rtol=1e-12)
    assert_allclose([result.par[0] + result.par[1], result.par[2]], [-0.5, 1.7], rtol=1e-7)
    assert np.abs(result.par).max() < 10


AWKWARD = {
    "zero at the start": (lambda p: p[0] ** 2 - 2 * p[0] + p[1] ** 2, [0, 0], [1, 0]),
    "zero by cancellation": (lambda p: (p[0] - 1) ** 2 - 1, [0], [1]),
    "minimum at the origin": (lambda p: p @ p + p[0] * p[1], [3, -4], [0, 0]),
    "start at the minimum": (lambda p: p @ p, [0, 0], [0, 0]),
    "quartic": (lambda p: np.sum((p - 2) ** 4), [0, 5], [2, 2]),
    "distant start": (rosenbrock, [-120, 1000], [1, 1]),
    "steep start": (lambda p: math.cosh(p[0] - 1), [200], [1]),
    "nearly straight": (lambda p: np.sum(np.hypot(1, p - 5)), [1e6, -1e4], [5, 5]),
    "NaN beyond zero": (lambda p: np.sum(p - 0.01 * np.log(p)), [50, 1e-6], [0.01, 0.01]),
    "inf outside a disc": (lambda p: rosenbrock(p) if p @ p < 2.5 else math.inf, [-1.2, 1], [1, 1]),
    "saddle": (lambda p: p[0] ** 2 + (p[1] ** 2 - 1) ** 2, [1, 0], [0, 1]),
    "saddle flat on both axes": (
        lambda p: (p[0] * p[1] + 1) ** 2 + (p[0] ** 2 - p[1] ** 2) ** 4,
        [0, 0],
        [1, 1],
    ),
    "kinked ridge": (lambda p: 10 * abs(p[0] - p[1]) + abs(p[0] + p[1] - 4), [0, 0], [2, 2]),
}


@every_method
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_functions(method, name):
    fn, start, expected = AWKWARD[name]
    result = optim(start, fn, method=method)
    assert result.convergence == 0
    assert_allclose(np.abs(result.par), expected, rtol=0, atol=1e-6)


@every_method
@pytest.mark.parametrize("constant", [1e6, -1e9, 1e12])
def test_large_constant_costs_only_its_rounding(method, constant):
    result = optim([-1.2, 1], lambda p: constant + rosenbrock(p), method=method)
    assert result.convergence == 0
    assert rosenbrock(result.par) <= 10 * np.spacing(abs(constant))


@every_method
def test_single_precision_function(method):
    result = optim([0, 0], lambda p: np.float32(1 + rosenbrock(p)), method=method)
    assert result.convergence == 0
    assert rosenbrock(result.par) <= 10 * np.spacing(np.float32(1))


@every_method
def test_parameter_without_effect(method):
    result = optim([0, 7], lambda p: (p[0] - 3) ** 2 + 1, method=method)
    assert result.convergence == 0
    assert_allclose(result.par, [3, 7], rtol=1e-7)


@every_method
@pytest.mark.parametrize(
    "fn", [lambda p: p[0] + p[1] ** 2, lambda p: -(p @ p), lambda p: p @ p if p[0] > 0.5 else math.nan]
)
def test_no_minimum_is_not_success(method, fn):
    result = optim([1, 1], fn, method=method)
    assert result.convergence == (10 if method == "Nelder-Mead" else 52)
    assert "not finite" in result.message


@every_method
@pytest.mark.parametrize("maxit", [0, 3])
def test_maxit(method, maxit):
    result = optim([-1.2, 1], rosenbrock, method=method, maxit=maxit)
    assert result.convergence == 1
    assert f"maxit={maxit}" in result.message
    assert (result.value < rosenbrock([-1.2, 1])) == (maxit > 0)


@gradient_methods
def test_wrong_gradient(method):
    result = optim([-1.2, 1], rosenbrock, lambda p: -rosenbrock_gradient(p), method=method)
    assert result.convergence == 51


# Tolerances are checked between restarts, and Nelder-Mead needs too few here for reltol to save one.
@pytest.mark.parametrize(
    ("method", "loose"),
    [
        *((method, {"abstol": 1.001}) for method in METHODS),
        *((method, {"reltol": 0.1}) for method in METHODS[1:]),
        ("BFGS", {"abstol": 1.001e-3, "fnscale": 1e3}),
    ],
)
def test_loose_tolerances_stop_sooner(method, loose):
    def fn(p):
        # So flat at the bottom that the last digits take several restarts.
        return 1 + np.sum((p - 2) ** 6)

    start = np.linspace(-12, 10, 5)
    result = optim(start, fn, method=method, **loose)
    assert result.convergence == 0
    assert result.value <= 1.001
    assert result.counts.function < optim(start, fn, method=method).counts.function


@every_method
def test_negative_fnscale_maximises(method):
    result = optim(
        0, lambda p: 5 - (p - 2) ** 2, lambda p: 4 - 2 * p, method=method, fnscale=-3, hessian=True
    )
    assert_allclose([*result.par, result.value, *result.hessian[0]], [2, 5, -2], rtol=1e-7)


@pytest.mark.parametrize("gr", [None, rosenbrock_gradient])
@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (-2, [0.5, 2], [0.5, 0.25]),
        ([1.5, -np.inf], np.inf, [1.5, 2.25]),
        ([0.3, -5], [0.3, 5], [0.3, 0.09]),
        (0, 5, [1, 1]),
        (2, 2, [2, 2]),
    ],
)
def test_bounds(gr, lower, upper, expected):
    def fn(p):
        assert np.all((p >= lower) & (p <= upper))
        return rosenbrock(p)

    result = optim([-1.2, 1], fn, gr, method="L-BFGS-B", lower=lower, upper=upper, hessian=True)
    assert result.convergence == 0
    assert_allclose(result.par, expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_bounds_agree_with_nonnegative_least_squares(seed):
    from scipy.optimize import nnls

    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 8)) + 5 * rng.normal(size=(40, 1))) * 10.0 ** rng.integers(-4, 5, 8)
    y = X @ (rng.normal(0.5, 1, 8) / X.std(axis=0)) + rng.normal(size=40)
    result = optim(np.zeros(8), rss, method="L-BFGS-B", lower=0, X=X, y=y)
    assert result.convergence == 0
    assert_allclose(result.value, nnls(X / X.std(axis=0), y)[1] ** 2, rtol=1e-10)


def test_bounds_switch_the_method():
    with pytest.warns(UserWarning, match="L-BFGS-B"):
        result = optim([5], lambda p: p @ p, lower=1)
    assert result.par[0] == 1


def test_many_parameters():
    weights = np.logspace(-6, 6, 300)
    result = optim(
        np.zeros(300), lambda p: weights @ (p - 1) ** 2, lambda p: 2 * weights * (p - 1), method="L-BFGS-B"
    )
    assert result.convergence == 0
    assert_allclose(result.par, 1, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"gr": rosenbrock_gradient}, {"ndeps": 1e-6, "parscale": [2, 3]}])
def test_hessian(options):
    result = optim([-1.2, 1], rosenbrock, method="BFGS", hessian=True, **options)
    assert_allclose(result.hessian, [[802, -400], [-400, 200]], rtol=1e-6)


def test_hessian_in_mixed_units():
    X, y = houses()
    assert_allclose(optim(np.zeros(3), rss, hessian=True, X=X, y=y).hessian, 2 * X.T @ X, rtol=1e-6)


@every_method
def test_counts_and_arguments_that_are_overwritten(method):
    calls = []

    def spoiling(function):
        def wrapper(p):
            calls.append(function)
            result = function(p)
            p[:] = np.nan
            return result

        return wrapper

    start = np.array([-1.2, 1])
    result = optim(start, spoiling(rosenbrock), spoiling(rosenbrock_gradient), method=method)
    assert_array_equal(start, [-1.2, 1])
    assert_allclose(result.par, 1, rtol=1e-10)
    assert result.counts == (calls.count(rosenbrock), calls.count(rosenbrock_gradient) or None)
    assert result.hessian is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 0


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"control": {"maxit": 5}}, TypeError, "control.*keywords"),
        ({"method": "SANN"}, ValueError, "method.*'BFGS'"),
        ({"par": []}, ValueError, "par has shape"),
        ({"par": [[1, 2]]}, ValueError, "par has shape"),
        ({"par": [1, np.nan]}, ValueError, r"par\[1\] is nan"),
        ({"par": ["a", "b"]}, TypeError, "par is"),
        ({"par": [1j, 2]}, TypeError, "par is"),
        ({"fn": 3.0}, TypeError, "fn is 3.0"),
        ({"fn": lambda p: None}, TypeError, "fn returned None"),
        ({"fn": lambda p: p}, ValueError, "fn returned 2 values"),
        ({"fn": lambda p: math.nan}, ValueError, "fn is not finite"),
        ({"gr": "BFGS"}, TypeError, "gr is 'BFGS'"),
        ({"gr": lambda p: 1.0, "method": "CG"}, ValueError, "gr returned 1 values"),
        ({"gr": lambda p: p * np.nan, "method": "CG"}, ValueError, "gr is NaN"),
        ({"lower": [0, 0, 0]}, ValueError, "lower has 3 values"),
        ({"lower": np.nan}, ValueError, r"lower\[0\]"),
        ({"lower": 1, "upper": [2, 0]}, ValueError, r"upper\[1\].*at least lower"),
        ({"maxit": 2.5}, ValueError, "maxit"),
        ({"maxit": "9"}, ValueError, "maxit is '9'"),
        ({"reltol": -1}, ValueError, "reltol"),
        ({"abstol": np.nan}, ValueError, "abstol"),
        ({"fnscale": 0}, ValueError, "fnscale"),
        ({"parscale": [1, 0]}, ValueError, r"parscale\[1\]"),
        ({"ndeps": -1}, ValueError, "ndeps"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        optim(**{"par": [-1.2, 1], "fn": rosenbrock, **arguments})


def test_scipy_minimisers_load_on_use():
    code = "import sys, fastreg.minimise.optim; print('scipy.optimize' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
