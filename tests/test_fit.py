import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from tests.exact import by_lapack, problem

shapes = st.tuples(st.sampled_from([30, 257, 1000, 20_011]), st.integers(1, 22), st.integers(0, 99))


@pytest.mark.parametrize("by_hand", [False, True])
def test_textbook_example(by_hand):
    rng = np.random.default_rng(0)
    x = 2 * rng.uniform(size=100)
    y, new = 4 + 3 * x + rng.uniform(size=100), np.array([0.0, 2])
    theirs = sm.OLS(y, sm.add_constant(x)).fit()
    prepare = sm.add_constant if by_hand else np.asarray
    fit = fastreg.fit(prepare(x), y, intercept=not by_hand)
    assert_allclose(fit.params, theirs.params, rtol=1e-13)
    assert_allclose(fit.predict(prepare(new)), theirs.predict(sm.add_constant(new)), rtol=1e-13)


@pytest.mark.parametrize("rows", [40, 60_000])
@pytest.mark.parametrize("intercept", [True, False])
def test_statistics_match_statsmodels(rows, intercept):
    X, y = problem(rows, 4)
    w = np.random.default_rng(1).uniform(0.1, 3, rows)
    fit = fastreg.fit(X, y, weights=w, intercept=intercept)
    theirs = sm.WLS(y, sm.add_constant(X) if intercept else X, w).fit()
    names = {"stderr": "bse", "rss": "ssr", "r2": "rsquared", "adj_r2": "rsquared_adj", "loglik": "llf"}
    for name in ("params", "tvalues", "pvalues", "fvalue", "f_pvalue", "nobs", *names):
        assert_allclose(getattr(fit, name), getattr(theirs, names.get(name, name)), rtol=1e-9, err_msg=name)
    assert_allclose(fit.cov, theirs.cov_params(), rtol=1e-9)
    assert_allclose(fit.confint(level=0.9), theirs.conf_int(0.1), rtol=1e-9)
    assert fit.aic == pytest.approx(theirs.aic + 2)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"])
@pytest.mark.parametrize("columns", [5, 70])
def test_any_dtype(dtype, columns):
    rng = np.random.default_rng(0)
    X = rng.integers(-100 * (dtype[0] in "fi"), 2 if dtype == "?" else 100, (9001, columns)).astype(dtype)
    y, w = rng.normal(size=len(X)), rng.integers(1, 4, len(X)).astype(dtype)
    fit = fastreg.fit(X, y, weights=w)
    assert_allclose(fit.params, by_lapack(X, y, w.astype(float)), atol=1e-12)
    assert_allclose(fit.predict(X).tolist(), fit.intercept + X.astype(float) @ fit.coef, atol=1e-12)


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def unaligned(X, _):
    return np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)


LAYOUTS = {
    "fortran": lambda X, _: np.asfortranarray(X),
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X, _: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "big-endian": lambda X, _: X.astype(">f8"),
    "long double": lambda X, _: X.astype(np.longdouble),
    "objects": lambda X, _: X.astype(object),
    "lists": lambda X, _: X.tolist(),
    "masked": lambda X, _: np.ma.masked_array(X),
    "pandas": lambda X, _: pd.DataFrame(X),
    "polars": lambda X, _: pl.DataFrame(X),
    "arrow": lambda X, _: pa.table({f"c{j}": column for j, column in enumerate(X.T)}),
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [3, 18])
def test_every_layout_gives_the_same_bits(layout, columns, tmp_path):
    X, y = problem(20_003, columns)
    plain, other = fastreg.fit(X, y), LAYOUTS[layout](X, tmp_path)
    assert_array_equal(fastreg.fit(other, y).params, plain.params)
    assert_allclose(plain.predict(other), plain.intercept + X @ plain.coef, atol=1e-12)


@pytest.mark.parametrize("columns", [1, 2, 6, 13, 14, 15, 30, 31, 62, 63, 97, 203])
@pytest.mark.parametrize("responses", [1, 6])
def test_every_width_with_weights_and_missing_values(columns, responses):
    X, y = problem(12_345, columns, responses=responses)
    w = np.random.default_rng(2).uniform(size=len(X))
    assert_allclose(fastreg.fit(X, y).params, by_lapack(X, y), atol=1e-11)
    X[:500:2, -1] = y[1::97, 0] = w[3::1001] = np.nan
    w[5::7] = 0
    complete = ~np.isnan(X[:, -1] + y[:, 0] + w)
    fit = fastreg.fit(X, y, weights=w, missing="drop")
    assert_allclose(fit.params, by_lapack(X[complete], y[complete], w[complete]), atol=1e-11)
    assert (fit.nobs, fit.moments.dropped) == (np.sum(w[complete] > 0), np.sum(~complete))


@pytest.mark.parametrize("responses", [2, 60, 1500])
def test_several_responses_equal_separate_fits(responses):
    X, Y = problem(3000, 5, responses=responses)
    together, last = fastreg.fit(X, Y), fastreg.fit(X, Y[:, -1])
    for name in ("params", "intercept", "stderr", "cov", "pvalues", "rss", "r2", "fvalue", "bic"):
        assert getattr(together, name).shape == (*np.shape(getattr(last, name)), responses)
        assert_allclose(getattr(together, name)[..., -1], getattr(last, name), rtol=1e-9, err_msg=name)
    assert_allclose(together.predict(X)[:, -1], last.predict(X), atol=1e-12)
    assert_allclose(together.confint()[..., -1], last.confint())


def test_a_row_missing_from_one_of_very_many_responses_is_dropped_from_all():
    X, Y = problem(3000, 2, responses=700)
    Y[2000, 650] = np.nan
    assert_allclose(
        fastreg.fit(X, Y, missing="drop").params, by_lapack(np.delete(X, 2000, 0), np.delete(Y, 2000, 0))
    )
    with pytest.raises(ValueError, match=r"y\[2000, 650\]"):
        fastreg.fit(X, Y)


@given(shapes, st.floats(0, 1))
def test_merged_parts_equal_the_whole(shape, share):
    X, y = problem(*shape)
    cut = int(share * len(y))
    merged, whole = (
        fastreg.solve(fastreg.moments(X[:cut], y[:cut]) + fastreg.moments(X[cut:], y[cut:])),
        fastreg.fit(X, y),
    )
    assert_allclose(merged.params, whole.params, atol=1e-12)
    assert_allclose(merged.stderr, whole.stderr, rtol=1e-10)


@given(shapes)
def test_row_order_is_irrelevant_and_residuals_are_orthogonal(shape):
    X, y = problem(*shape)
    order = np.random.default_rng(0).permutation(len(y))
    fit = fastreg.fit(X, y)
    assert_allclose(fastreg.fit(X[order], y[order]).params, fit.params, atol=1e-12)
    assert_allclose(fit.residuals(X, y) @ sm.add_constant(X) / len(y), 0, atol=1e-12)


@given(shapes)
def test_integer_weights_repeat_rows(shape):
    X, y = problem(*shape)
    w = np.random.default_rng(0).integers(1, 4, len(y))
    repeated = fastreg.fit(np.repeat(X, w, axis=0), np.repeat(y, w))
    assert_allclose(fastreg.fit(X, y, weights=w).params, repeated.params, atol=1e-12)


def test_moments_match_columns_by_name_and_never_change():
    X, Y = problem(100, 3, responses=2)
    X, Y = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(Y, columns=list("uv"))
    first, second = fastreg.moments(X[:40], Y[:40]), fastreg.moments(X[40:][list("cab")], Y[40:][list("vu")])
    before = pickle.dumps((first, second))
    assert_allclose(fastreg.solve(first + second).stderr, fastreg.fit(X, Y).stderr, rtol=1e-13)
    assert pickle.dumps((first, second)) == before
    with pytest.raises(ValueError, match="'z'"):
        first + fastreg.moments(X.rename(columns={"a": "z"}), Y)
    with pytest.raises(ValueError, match="3 predictors"):
        first + fastreg.moments(X[["a"]], Y)


def test_frames_keep_their_names_and_predict_by_them():
    X, y = problem(30, 2)
    fit = fastreg.fit(pd.DataFrame(X, columns=["a", "b"]), y)
    assert list(fit.by_name) == ["(Intercept)", "a", "b"]
    assert_array_equal(fit.predict(pl.DataFrame({"b": X[:, 1], "other": y, "a": X[:, 0]})), fit.predict(X))
    assert_allclose(fit.predict(pd.Series({"b": X[0, 1], "a": X[0, 0]})), fit.predict(X[0]))
    with pytest.raises(ValueError, match="no column 'b'"):
        fit.predict({"a": [1.0]})


def test_masked_values_are_missing():
    X, y = problem(30, 2)
    fit = fastreg.fit(X, np.ma.masked_array(y, np.arange(30) == 4), missing="drop")
    assert_allclose(fit.params, by_lapack(np.delete(X, 4, 0), np.delete(y, 4)))


def test_a_fit_is_frozen_and_readable():
    fit = fastreg.fit([1, 2, 3, 4], [2, 4, 6, 9])
    with pytest.raises(AttributeError):
        fit.params = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.params[0] = 1
    assert repr(fit).splitlines() == [
        "Fit(nobs=4, rank=2, r2=0.9888)",
        "            estimate",
        "(Intercept)     -0.5",
        "x1               2.3",
    ]


def test_ridge_has_no_tests_and_says_why():
    fit = fastreg.fit(*problem(30, 2), ridge=1)
    assert np.isnan([*fit.stderr, fit.fvalue]).all()
    assert "ridge estimates are biased" in fit.summary()


def test_tol_chooses_what_is_aliased():
    X, y = problem(50, 2)
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    assert "Nearly collinear with earlier columns: x2" in fastreg.fit(X, y).summary()
    with pytest.warns(fastreg.FitWarning, match="'x2'") as caught:
        fastreg.fit(X, y, solver=fastreg.Cholesky(1e-7))
    assert caught[0].filename == __file__


X5, Y5 = problem(5, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": Y5[:4]}, ValueError, "X has 5 rows, but y has 4"),
        ({"X": X5.T}, ValueError, "transposed"),
        ({"X": X5[:0], "y": Y5[:0]}, ValueError, "no rows"),
        ({"X": X5[None]}, ValueError, r"X has shape \(1, 5, 2\)"),
        ({"X": [[1, 2], [3, 4], [5]]}, ValueError, "X is ragged from row 2"),
        ({"X": X5 + 1j * (X5[2, 1] == X5)}, TypeError, r"X\[2, 1\].*complex"),
        ({"y": [1, 2, "three", 4, 5]}, TypeError, r"y\[2\] = 'three'"),
        ({"X": {"g": list("abcab")}}, TypeError, "Column 'g' of X holds labels"),
        ({"X": "data.csv"}, TypeError, "use lm"),
        ({"y": None}, TypeError, "y is None"),
        ({"weights": [1, 1, -0.5, 1, 1]}, ValueError, r"weights\[2\] is -0.5.*Use 0"),
        ({"weights": np.zeros(5)}, ValueError, "weights are all zero"),
        ({"weights": X5}, ValueError, "one weight for each row"),
        ({"y": Y5 * np.nan, "missing": "drop"}, ValueError, "All 5 rows"),
        ({"X": np.zeros((5, 10_001))}, ValueError, "limit is 10,000"),
        ({"X": pd.DataFrame(X5), "y": pd.Series(Y5)[::-1]}, ValueError, "different orders"),
        ({"ridge": -1}, ValueError, "ridge is -1"),
        ({"missing": "omit"}, ValueError, "missing is 'omit'"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"solver": fastreg.Cholesky}, TypeError, "with the parentheses"),
        ({"intercept": "no"}, TypeError, "intercept is 'no'"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        fastreg.fit(**({"X": X5, "y": Y5} | arguments))


@pytest.mark.parametrize(
    ("value", "where"), [(np.nan, "X"), (-np.inf, "y"), (-1, "weights"), (np.nan, "weights")]
)
def test_the_first_bad_row_of_many_is_named(value, where):
    X, y = problem(900_000, 1)
    data = {"X": X[:, 0], "y": y, "weights": np.ones(len(y))}
    data[where][[654_321, 654_399, 880_000]] = value
    with pytest.raises(ValueError, match=rf"{where}\[654321\]"):
        fastreg.fit(**data)
