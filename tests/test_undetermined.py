"""What the data does not determine is NaN, and all else is right."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg
from fastreg import FitWarning
from fastreg.sklearn import LinearRegression

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")
i = np.arange(50.0)
s, c, e = np.sin(i), np.cos(i), np.sin(i * i)
CELLS = {"a": list("AAB") * 8, "b": list("uvu") * 8, "y": e[:24]}
GRID = {"a": list("AABB"), "b": list("uvuv"), "y": [0] * 4}


@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ b*a", "y ~ 0 + a:b", 'y ~ relevel(a, "B") * b'])
def test_an_empty_cell(formula):
    fit, means = fastreg.lm(formula, CELLS), e[:24].reshape(-1, 3).mean(axis=0)
    expected = np.append(means, np.nan)
    for call, values in (
        (lambda: fit.predict(GRID), expected),
        (lambda: -fit.residuals(GRID), expected),
        (lambda: np.mean(fit.predict_interval(GRID), axis=0), expected),
    ):
        with pytest.warns(FitWarning, match="does not determine") as caught:
            assert_allclose(call(), values)
        assert len(caught) == 1


def test_contrasts():
    fit = fastreg.lm("y ~ a*b", CELLS)
    assert_allclose(fit.contrast({"aB": 1}).estimate, fit.by_name["aB"])
    for weights in ({"aB:bv": 1}, {"aB": 1, "aB:bv": 1}):
        with pytest.warns(FitWarning, match="does not determine"):
            assert np.isnan(fit.contrast(weights)).all()
    total, plain = fastreg.fit(np.c_[s, c, s + c], e), fastreg.fit(np.c_[s, c], e)
    assert_allclose(total.contrast({"x1": 1, "x3": 1}), plain.contrast({"x1": 1}))
    assert_allclose(total.contrast({"x1": 1, "x2": -1}), plain.contrast({"x1": 1, "x2": -1}))
    with pytest.warns(FitWarning):
        assert np.isnan(total.contrast({"x1": 1}).estimate)


@given(
    st.integers(0, 999),
    st.sampled_from([40, 20_000]),
    st.sampled_from([float, np.float32, lambda X: X.round(7), lambda X: X * 1e-170, lambda X: X + 1e6]),
    st.sampled_from([1, 2, 9]),
    st.booleans(),
)
@example(0, 20_000, np.float32, 9, True)
@example(0, 20_000, np.float32, 25, True)
def test_rows_predict_if_and_only_if_they_keep_the_relations(seed, rows, store, totals, weighted):
    rng = np.random.default_rng(seed)
    parts = rng.uniform(1, 9, (rows + 20, 3))
    X = np.c_[parts, parts @ rng.integers(1, 4, (3, totals))]
    X[-10:, -1] += 0.5
    X = X.astype(store) if isinstance(store, type) else store(X)
    y, w = rng.normal(size=rows), rng.lognormal(0, 2, rows) if weighted else None
    fit = fastreg.fit(X[:rows], y, weights=w)
    assert fit.rank == 4
    with pytest.warns(FitWarning, match="does not determine"):
        fitted = fit.predict(X)
    assert np.isnan(fitted[-10:]).all()
    assert_allclose(fitted[:-10], fastreg.fit(X[:rows, :3], y, weights=w).predict(X[:-10, :3]), atol=1e-8)


def test_a_far_row_that_keeps_the_relation_predicts():
    fit = fastreg.fit(np.c_[s, c, s / 3 + c], e)
    assert np.isfinite(fit.predict([[3e12, 1e11, 1.1e12]])).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_a_column_that_never_varied(intercept):
    fit = fastreg.fit(np.c_[np.ones(50), s, np.zeros(50), np.full(50, 0.1)], e, intercept=intercept)
    with pytest.warns(FitWarning):
        fitted = fit.predict([[1, 2, 0, 0.1], [1, 2, 1e-9, 0.1], [1, 2, 0, 0.2], [1, np.nan, 0, 0.1]])
    assert_allclose(fitted, [fastreg.fit(s, e).predict([2])[0], np.nan, np.nan, np.nan])
    assert np.isnan(fit.predict([[1, np.nan, 0, 0.1]])).all()  # missing, which needs no warning


def test_more_columns_than_rows():
    X = np.sin(np.outer(i[1:5], i[1:9]))
    fit = fastreg.fit(X[:3], [1, 2, 4])
    with pytest.warns(FitWarning):
        assert_allclose(fit.predict(np.vstack([X, X[:2].mean(axis=0)])), [1, 2, 4, np.nan, 1.5])


def test_a_saved_fit_judges_alike(tmp_path):
    fastreg.lm("y ~ a*b", CELLS).save(tmp_path / "model.json")
    with pytest.warns(FitWarning):
        assert np.isnan(fastreg.load(tmp_path / "model.json").predict(GRID)).tolist() == [0, 0, 0, 1]


def test_the_estimators_keep_their_minimum_norm_numbers():
    assert np.isfinite(LinearRegression().fit(np.c_[s, s], e).predict([[0, 1]])).all()


def test_a_column_named_as_the_intercept():
    assert len(fastreg.fit(pd.DataFrame({"(Intercept)": s}), e).by_name) == 2
