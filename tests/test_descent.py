import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg
from fastreg import FitWarning, GradientDescent, Optim, cost, gradient, gradient_step, optim
from tests.exact import conditioned, problem
from tests.reference import DATA, needs_data, read_json

R = read_json("r_lm/descent.json")
SOLVERS = [GradientDescent(), *(Optim(method) for method in ("Nelder-Mead", "BFGS", "CG", "L-BFGS-B"))]
i = np.arange(50.0)


def food_truck():
    return np.loadtxt(DATA / "food_truck.csv", delimiter=",", skiprows=1, unpack=True)


@needs_data
@pytest.mark.parametrize("run", [run for run in R.get("runs", []) if run["update"] == "simultaneous"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_food_truck_descent_matches_r(run, by_hand):
    x, y = food_truck()
    prepare = (lambda v: np.c_[np.ones(len(v)), v]) if by_hand else np.asarray
    X, theta, options = prepare(x), np.zeros(2), {"intercept": not by_hand}
    assert cost(theta, X, y, **options) == pytest.approx(32.0727, abs=5e-5)
    fit = fastreg.fit(X, y, solver=GradientDescent(run["alpha"], run["iterations"]), **options)
    for _ in range(run["iterations"]):
        theta = gradient_step(theta, X, y, run["alpha"], **options)
    assert_allclose([fit.params, theta, fit.history.params[-1]], [run["theta"]] * 3, rtol=1e-9)
    assert_allclose(fit.predict(prepare(R["predict_at"])), run["predictions"], rtol=1e-9)
    assert_allclose(fit.history.cost[[0, -1]], [R["initial_cost"], run["cost"]], rtol=1e-9)
    assert fit.rss / (2 * len(y)) == pytest.approx(run["cost"], rel=1e-9)


@needs_data
@pytest.mark.parametrize("method", ["Nelder-Mead", "BFGS"])
def test_optim_on_the_cost_agrees_with_fit(method):
    x, y = food_truck()
    assert_allclose(
        optim([0, 0], cost, gradient, method=method, X=x, y=y).par, fastreg.fit(x, y).params, rtol=1e-6
    )


def test_five_points_with_a_constant_column():
    x, ones, z = np.arange(1.0, 6), np.ones(5), np.array([1.0, 3, 5, 6, 8])
    result = optim([0, 1, 1], lambda par: np.sum((par[0] + par[1] * ones + par[2] * x - z) ** 2))
    assert_allclose([result.value, result.par[2], result.par[:2].sum()], [0.3, 1.7, -0.5], rtol=1e-6)
    data = {"x": x, "y": ones, "z": z}
    with pytest.warns(FitWarning, match="'y'"):
        fit = fastreg.fit({"y": ones, "x": x}, z)
    drawn = fastreg.plot.line(fit, data, z).lines[0]
    assert_allclose(drawn.get_ydata(), -0.5 + 1.7 * drawn.get_xdata())
    assert drawn.get_xdata()[[0, -1]].tolist() == [1, 5]


@pytest.mark.parametrize(("rows", "columns"), [(7, 1), (300, 17), (200_001, 3), (20_001, 70)])
@pytest.mark.parametrize("intercept", [True, False])
def test_cost_and_gradient_match_numpy(rows, columns, intercept):
    X, y = problem(rows, columns)
    A = np.c_[np.ones(rows), X] if intercept else X
    theta = np.linspace(-1, 1, A.shape[1]) + 0.5
    residuals, data = A @ theta - y, (X, y)
    assert cost(theta, *data, intercept=intercept) == pytest.approx(
        residuals @ residuals / (2 * rows), rel=1e-13
    )
    slope = residuals @ A / rows
    assert_allclose(gradient(theta, *data, intercept=intercept), slope, rtol=1e-10)
    assert_allclose(gradient_step(theta, *data, 0.1, intercept=intercept), theta - 0.1 * slope, rtol=1e-10)


def test_the_cost_takes_what_fit_takes():
    X, Y = problem(40, 2, responses=3)
    theta = np.arange(9.0).reshape(3, 3)
    assert_allclose(
        cost(theta, pd.DataFrame(X), Y), [cost(theta[:, j].tolist(), X.tolist(), Y[:, j]) for j in range(3)]
    )
    assert_allclose(gradient(theta, X, Y)[:, 2], gradient(theta[:, 2], X, Y[:, 2]))


def test_bad_arguments_of_the_cost():
    X, y = problem(40, 2)
    with pytest.raises(ValueError, match=r"needs \(3,\).*intercept=False"):
        cost(np.zeros(2), X, y)
    with pytest.raises(ValueError, match="alpha is -1"):
        gradient_step(np.zeros(3), X, y, -1)
    assert cost(np.full(3, 1e200), X, y) == np.inf
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 1\]"):
        gradient(np.zeros(3), X, y)


@given(st.integers(1, 12), st.integers(0, 99), st.integers(1, 40))
def test_descent_on_the_moments_is_descent_on_the_rows(columns, seed, steps):
    X, y = problem(60, columns, seed)
    theta = start = np.linspace(0, 1, columns + 1)
    fit = fastreg.fit(X, y, solver=GradientDescent(0.01, steps, start=start))
    for _ in range(steps):
        theta = gradient_step(theta, X, y, 0.01)
    assert_allclose(fit.params, theta, atol=1e-12)
    assert_allclose(fit.predict(X), theta[0] + X @ theta[1:], atol=1e-11)
    assert fit.history.cost[-1] == pytest.approx(cost(theta, X, y))
    assert np.isnan(fit.stderr).all() and not fit.converged


def test_unscaled_data_needs_no_tuning_and_divergence_gives_a_stable_alpha():
    x = 100 + 10 * i
    assert_allclose(fastreg.fit(x, 3 + x / 2, solver=GradientDescent()).params, [3, 0.5], rtol=1e-9)
    with pytest.raises(ValueError, match="largest stable alpha") as caught:
        fastreg.fit(x, 3 + x / 2, solver=GradientDescent(alpha=0.01))
    stable = float(re.search(r"alpha is (\S+)\. ", str(caught.value))[1])
    assert (np.diff(fastreg.fit(x, 3 + x / 2, solver=GradientDescent(stable, 100)).history.cost) < 0).all()
    with pytest.raises(ValueError, match="diverges"):
        fastreg.fit(x, 3 + x / 2, solver=GradientDescent(stable * 1.002, 100))


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"ridge": 5.0}, {"weights": 1 + i}, {"intercept": False}], ids=lambda o: str(*o)
)
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_all_solvers_agree_on_offsets_and_mixed_units(solver, options, unit):
    X = np.c_[1.7e9 + i, 1e6 * np.sin(i), 1e-7 * np.cos(i), i % 2]
    Y = np.c_[i / 2 + np.sin(i) + np.sin(i * i), np.cos(3 * i)] * unit
    fit, exact = fastreg.fit(X, Y, solver=solver, **options), fastreg.fit(X, Y, **options)
    assert fit.converged
    assert_allclose(fit.params, exact.params, rtol=1e-5)
    assert_allclose(fit.stderr, exact.stderr)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_solvers_hold_aliased_columns_at_zero_and_centre_on_ones_by_hand(solver):
    X, y = np.c_[1e4 + i, np.ones(50), 2e4 + 2 * i], np.sin(i) + i
    with pytest.warns(FitWarning, match="x3"):
        fit = fastreg.fit(X, y, intercept=False, solver=solver)
    assert fit.converged
    assert_allclose(fit.params, [*fastreg.fit(1e4 + i, y).params[::-1], 0], rtol=1e-8)


@pytest.mark.parametrize(
    "solver", [GradientDescent(), GradientDescent(iterations=5), Optim("CG", maxit=1)], ids=str
)
def test_a_solver_that_falls_short_says_so(solver):
    rng = np.random.default_rng(0)
    with pytest.warns(FitWarning, match=r"Use Cholesky\(\)"):
        fit = fastreg.fit(conditioned(rng, 100, 5, 1e8), rng.normal(size=100), solver=solver)
    assert not fit.converged
    assert "stopped short" in fit.summary()


@pytest.mark.parametrize("ridge", [0, 500])
def test_a_loose_fit_describes_its_own_parameters(ridge):
    X, y = problem(5000, 3)
    fit = fastreg.fit(X, y, ridge=ridge, solver=GradientDescent(alpha=0.01, tol=0.05))
    assert_allclose(fit.predict(X), fit.intercept + X @ fit.coef, atol=1e-12)
    assert fit.rss == pytest.approx(np.sum(fit.residuals(X, y) ** 2), rel=1e-11)


def test_a_long_history_is_thinned():
    history = fastreg.fit(*problem(30, 2), solver=GradientDescent(1e-4, 1_000_000)).history
    assert len(history.iteration) == len(history.cost) == len(history.params) < 3000
    assert history.iteration[[0, 1, -1]].tolist() == [0, 1, 1_000_000]


@pytest.mark.parametrize(
    "make",
    [
        lambda: GradientDescent(alpha=0),
        lambda: GradientDescent(iterations=1.5),
        lambda: GradientDescent(start=[np.nan]),
        lambda: GradientDescent(start=[1, 2]),
        lambda: Optim("Newton"),
        lambda: fastreg.Cholesky(tol=2),
    ],
)
def test_bad_solver_options(make):
    with pytest.raises(ValueError, match=r"^(alpha|iterations|start|method|tol) "):
        fastreg.fit(*problem(9, 2), solver=make())
