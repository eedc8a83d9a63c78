from itertools import pairwise

import numpy as np
import pytest

import fastreg
from tests.exact import conditioned, digits, exact_fit, slope_digits
from tests.reference import DATA, needs_data, read_json

NIST = read_json("nist/certified.json")


def nist(name):
    case = NIST[name]
    table = np.loadtxt(DATA / "nist" / case["file"], delimiter=",", skiprows=1)
    X = table[:, 1:] if case["degree"] is None else table[:, 1:] ** np.arange(1, case["degree"] + 1)
    return case, X, table[:, 0], np.array(case["coefficients"], float)


@needs_data
@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients_reach_the_ceiling(name):
    case, X, y, certified = nist(name)
    fit = fastreg.fit(X, y, intercept=case["intercept"])
    assert digits(fit.params, certified) >= case["float64_ceiling"] - 0.3


@needs_data
@pytest.mark.parametrize("name", NIST)
def test_nist_repeated_to_a_million_rows_whole_and_merged(name):
    case, X, y, certified = nist(name)
    copies = 1_000_000 // len(y)
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)
    cuts = [0, 7, 100_003, 600_000, len(y)]
    parts = sum(fastreg.moments(X[a:b], y[a:b]) for a, b in pairwise(cuts))
    for moments in (fastreg.moments(X, y), parts):
        found = digits(fastreg.solve(moments, intercept=case["intercept"]).params, certified)
        assert found >= min(9.5, case["float64_ceiling"] - 0.3)


@needs_data
@pytest.mark.parametrize("name", NIST)
def test_nist_statistics_have_the_digits_that_float64_inputs_allow(name):
    case, X, y, _ = nist(name)
    fit = fastreg.fit(X, y, intercept=case["intercept"])
    _, rss, inverse = exact_fit(X, y, intercept=case["intercept"])
    sigma = np.sqrt(rss / fit.df_residual)
    r2 = 1 - rss / np.sum((y - y.mean() * case["intercept"]) ** 2)
    for found, best, key in (
        (fit.stderr, sigma * np.sqrt(inverse), "standard_errors"),
        (fit.sigma, sigma, "residual_sd"),
        (fit.r2, r2, "r_squared"),
    ):
        certified = np.array(case[key], float)
        assert digits(found, certified) >= digits(best, certified) - 0.5, key


@pytest.mark.parametrize("condition", [1, 30, 90, 300, 1e4, 1e6, 1e8])
@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("weighted", [False, True])
def test_eleven_digits_at_any_conditioning(condition, rows, offset, weighted):
    rng = np.random.default_rng([rows, int(condition), weighted])
    X = conditioned(rng, rows, 6, condition) + offset
    y = X @ rng.normal(size=6) + rng.normal(size=rows) * rng.choice([1, 0.01])
    w = rng.lognormal(size=rows) if weighted else None
    fit = fastreg.fit(X, y, weights=w)
    params, rss, _ = exact_fit(X, y, w)
    assert slope_digits(fit.coef, params[1:], X, y) >= 11
    assert digits(fit.rss, rss) >= 9


@pytest.mark.parametrize("condition", [10, 60, 120, 1e5])
def test_eleven_digits_when_rounding_errors_repeat(condition):
    rng = np.random.default_rng(3)
    X = conditioned(rng, 16, 3, condition)
    y = X @ [1.0, -2, 3] + rng.normal(size=16) / 10
    fit = fastreg.fit(np.repeat(X, 100_000, axis=0), np.repeat(y, 100_000))
    assert slope_digits(fit.coef, exact_fit(X, y)[0][1:], X, y) >= 11


def test_eleven_digits_on_few_distinct_rows_near_the_limit_of_float64():
    for seed in range(300, 400):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(8, 1)) + rng.normal(size=(8, 3)) * rng.choice([0.02, 0.05, 0.1])
        y = X @ rng.normal(size=3) + rng.normal(size=8) * 0.02
        fit = fastreg.fit(np.tile(X, (10_000, 1)), np.tile(y, 10_000))
        assert slope_digits(fit.coef, exact_fit(X, y)[0][1:], X, y) >= 11


@pytest.mark.parametrize("centre", [0.12, 0.37, 0.5])
def test_weights_that_fade_to_nothing(centre):
    t = np.linspace(0, 1, 1_000_000)
    y, w = np.sin(9 * t) + np.sin(1e12 * t * t), np.exp(-0.5 * ((t - centre) / 0.01) ** 2)
    near = w > 1e-30
    fit, local = (fastreg.fit(t[rows], y[rows], weights=w[rows], se="HC0") for rows in (slice(None), near))
    np.testing.assert_allclose([fit.params, fit.stderr], [local.params, local.stderr], rtol=1e-11)


def test_a_slope_between_two_tiny_columns():
    u = np.random.default_rng(0).uniform(1, 1.7, 1000)
    assert fastreg.fit((1 + 1e-10 * u) * 1e-300, u * 1e-300).coef[0] == pytest.approx(1e10, rel=1e-5)


@pytest.mark.parametrize(("condition", "precision"), [(3, "float64"), (1e3, "extended")])
def test_precision_follows_the_conditioning_of_the_whole(condition, precision):
    rng = np.random.default_rng(0)
    X = conditioned(rng, 400_000, 5, condition)
    X = X[np.argsort(X[:, 0])]
    assert fastreg.fit(X, X.sum(axis=1) + rng.normal(size=len(X))).precision == precision


@pytest.mark.parametrize("heavy", [1e8, 1e16, 1e24])
@pytest.mark.parametrize("rows", [50, 40_000])
@pytest.mark.parametrize("count", [1, 3])
def test_dominant_weights(heavy, rows, count):
    rng = np.random.default_rng(1)
    X, y, w = rng.normal(size=(rows, 3)), rng.normal(size=rows), np.ones(rows)
    X[:count], y[:count], w[:count] = X[0], y[0], heavy
    fit = fastreg.fit(X, y, weights=w)
    assert slope_digits(fit.coef, exact_fit(X, y, w)[0][1:], X, y) >= 11


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 1e-3, 50])
def test_ridge_and_no_intercept_match_exact_arithmetic(intercept, ridge):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(20_000, 9)) + 1e5 * (np.arange(9) < 3)
    y, w = X[:, 4] + rng.normal(size=len(X)), rng.uniform(size=len(X))
    fit = fastreg.fit(X, y, weights=w, intercept=intercept, ridge=ridge)
    params, rss, _ = exact_fit(X, y, w, intercept, ridge)
    assert slope_digits(fit.coef, params[-9:], X, y) >= 11
    assert digits(fit.rss, rss) >= 11


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-70, 1e70, 1e160, 1e300])
@pytest.mark.parametrize("scaled", ["X", "y", "weights"])
def test_any_magnitude_even_after_a_run_of_zeros(scale, scaled):
    rng = np.random.default_rng(4)
    data = {
        "X": rng.normal(size=(300_000, 2)),
        "y": rng.normal(size=300_000),
        "weights": rng.uniform(size=300_000),
    }
    data[scaled][:200_000] = 0
    plain = fastreg.fit(**data)
    data[scaled] = data[scaled] * scale
    fit = fastreg.fit(**data)
    np.testing.assert_allclose(fit.tvalues, plain.tvalues, rtol=1e-10)
    np.testing.assert_allclose(fit.coef, plain.coef * {"X": 1 / scale, "y": scale}.get(scaled, 1), rtol=1e-10)
    assert fit.r2 == pytest.approx(plain.r2, rel=1e-10)


def test_ridge_on_a_tiny_column():
    x = np.sin(np.arange(50.0))
    fit = fastreg.fit(1e-170 * x, x, ridge=2.0)
    assert fit.coef[0] == pytest.approx(1e-170 * np.sum((x - x.mean()) ** 2) / 2, rel=1e-13, abs=0)
