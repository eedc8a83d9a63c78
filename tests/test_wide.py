"""Hundreds of columns take the blocked factor, which must agree with the one in double-double."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.sums import eliminate, precision, roots
from tests.exact import conditioned, slope_digits

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")
ROWS, COLUMNS = 1500, 420


def columns_of(kind, rng):
    X = rng.normal(size=(ROWS, COLUMNS))
    if kind in ("correlated", "ill-conditioned"):
        X = conditioned(rng, ROWS, COLUMNS, 300 if kind == "correlated" else 1e7)
    elif kind == "all dummies":
        X[:, 100:300] = np.eye(200)[np.arange(ROWS) % 200]
    elif kind == "repeats":
        X[:, [3, 191, 192, 419]] = X[:, :2] @ rng.normal(size=(2, 4))
        X[:, [50, 300]] = [0, 7]
    elif kind == "rounded total":
        X[:, 200] = X[:, 0] + X[:, 1]
        X = X.round(7)
    elif kind == "nearly repeated":
        X[:, 200] = X[:, 0] + 1e-7 * X[:, 200]
    elif kind == "units":
        X = (X + 1e4) * 10.0 ** rng.integers(-170, 150, COLUMNS)
    return X.astype("f4") if kind == "float32" else X


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "correlated",
        "ill-conditioned",
        "all dummies",
        "repeats",
        "rounded total",
        "nearly repeated",
        "units",
        "float32",
    ],
)
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 2.0}, {"se": "HC3"}], ids=str)
def test_against_the_extended_factor(kind, options, monkeypatch):
    rng = np.random.default_rng(0)
    X = columns_of(kind, rng)
    sizes = abs(X).max(axis=0).astype(float)
    signal = X / np.where(sizes, sizes, 1) @ rng.normal(size=COLUMNS)
    Y, w = np.c_[signal + rng.normal(size=ROWS), rng.normal(size=ROWS)], rng.uniform(1, 2, ROWS)
    fit = fastreg.fit(X, Y, weights=w, **options)
    for module in (eliminate, roots):
        monkeypatch.setattr(module, "WIDE", np.inf)
    monkeypatch.setattr(precision, "SMALL_PRODUCTS", np.inf)
    expected = fastreg.fit(X, Y, weights=w, **options)
    assert_array_equal(fit.aliased, expected.aliased)
    slopes = expected.coef * sizes[:, None]
    assert_allclose(fit.coef * sizes[:, None], slopes, rtol=0, atol=1e-11 * abs(slopes).max())
    for name in ("intercept", "rss", "r2", "stderr", "fvalue"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8, err_msg=name)
    assert_allclose(fit.predict(X), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("columns", [70, 300])
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-4, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_few_dependent_columns_need_no_extended_pass(columns, noise, weighted, monkeypatch):
    rng, rows = np.random.default_rng(0), 40_000
    X = rng.integers(-999, 999, (rows, columns)) + 5000.0
    X[:, 10:20], X[:, 40] = np.eye(10)[rng.integers(0, 10, rows)], X[:, 0] - 3 * X[:, 30]
    y = X[:, :60] @ rng.integers(1, 9, 60) + 3e4 * noise * rng.normal(size=rows)
    X[7, 3] = np.nan
    options = {"weights": rng.integers(0, 5, rows) / 3 if weighted else None, "missing": "drop"}
    fit = fastreg.fit(X, y, **options)
    assert fit.precision == ("extended" if noise == 1e-9 else "float64")
    monkeypatch.setattr(precision, "SMALL_PRODUCTS", np.inf)
    expected = fastreg.fit(X, y, **options)
    assert np.flatnonzero(fit.aliased).tolist() == [20, 41]
    for ours, theirs in (
        (fit, expected),
        (
            fastreg.solve(fit.moments + fit.moments, intercept=False),
            fastreg.solve(expected.moments + expected.moments, intercept=False),
        ),
    ):
        assert slope_digits(ours.coef, theirs.coef, X[8:], y) >= 11
        assert_allclose(ours.stderr, theirs.stderr, rtol=1e-9)
        assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-12)


def test_an_exact_fit():
    rng = np.random.default_rng(0)
    X, slopes = rng.integers(-99, 99, (ROWS, COLUMNS)).astype(float), rng.integers(1, 9, COLUMNS)
    fit = fastreg.fit(X, X @ slopes + 3)
    assert_allclose(fit.coef, slopes, rtol=1e-13)
    assert abs(fit.intercept - 3) < 1e-15 * abs(X @ slopes).max()
    assert fit.rss == 0


def test_the_same_bits_at_any_thread_count_and_after_saving(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(ROWS, COLUMNS)), rng.normal(size=ROWS)
    fits = [fastreg.fit(X, y, threads=threads) for threads in (1, 2, 5)]
    fits[0].save(tmp_path / "model.json")
    fits.append(fastreg.load(tmp_path / "model.json"))
    assert len({fit.params.tobytes() + fit.stderr.tobytes() for fit in fits}) == 1


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, COLUMNS)), rng.normal(size=200)
    fit = fastreg.fit(X, y)
    assert fit.rank == 200
    assert_allclose(fit.predict(X), y, atol=1e-9)
