"""Factors and sparse matrices give what their dense columns give."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastreg
from fastreg.sklearn import LinearRegression, Ridge
from tests.exact import exact_fit, slope_digits

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")
ERRORS = st.sampled_from([None, "HC1", "HC3", "few clusters", "many clusters"])


def error_options(kind, rows):
    return (
        {"cluster": np.arange(rows) % (7 if "few" in kind else rows // 3)}
        if kind and "clusters" in kind
        else {"se": kind}
    )


def assert_same_fit(fit, expected, new, expected_new):
    assert_array_equal(fit.aliased, expected.aliased)
    assert (fit.nobs, fit.moments.dropped) == (expected.nobs, expected.moments.dropped)
    products = expected.moments.cross_products
    assert_allclose(fit.moments.cross_products, products, rtol=0, atol=1e-13 * abs(products).max())
    assert_allclose(fit.params, expected.params, rtol=0, atol=1e-11 * abs(expected.params).max())
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        limits = fit.predict_interval(new, weights=1), expected.predict_interval(expected_new, weights=1)
    assert_allclose(*limits, rtol=1e-8, atol=1e-10)


@given(
    st.integers(0, 999),
    st.sampled_from([(60, 1), (60, 9), (400, 40), (30_000, 25)]),
    st.sampled_from(["csr_array", "csc_matrix", "coo_array", "lil_matrix"]),
    st.sampled_from(["f8", "f4", "i8", "?"]),
    st.sets(st.sampled_from(["weights", "missing", "no intercept", "collinear", "responses"])),
    ERRORS,
)
def test_sparse_matrices(seed, shape, form, dtype, traits, errors):
    rng, rows = np.random.default_rng(seed), shape[0]
    X = (rng.integers(1, 99, shape) * (rng.random(shape) < 0.2) / (7 if dtype == "f8" else 1)).astype(dtype)
    y = rng.normal(size=(rows, 2) if "responses" in traits else rows)
    if "collinear" in traits:
        X = np.c_[X, X[:, 0], np.zeros(rows, dtype)]
    if "missing" in traits:
        y[5] = np.nan
        X[9, 0] = np.nan if dtype[0] == "f" else 0
    w = rng.integers(0, 9, rows) / 3 if "weights" in traits else None
    options = error_options(errors, rows) | {
        "weights": w,
        "missing": "drop",
        "intercept": "no intercept" not in traits,
    }
    sparse = getattr(scipy.sparse, form)(X)
    fit, expected = fastreg.fit(sparse, y, **options), fastreg.fit(X, y, **options)
    assert_same_fit(fit, expected, sparse, X)
    for ours, theirs in zip(
        fit.influence(sparse, y, weights=w), expected.influence(X, y, weights=w), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-12)


def dummies(labels, first=1):
    values = labels.to_numpy(float)[:, None]
    return np.where(np.isnan(values), np.nan, values == np.unique(labels.dropna())[first:])


def crossed(earlier, later):
    return (later[:, :, None] * earlier[:, None]).reshape(len(earlier), -1)


TERMS = {
    "factor(g) + a + factor(h)": lambda a, g, h: np.c_[dummies(g), a, dummies(h)],
    "factor(g) * factor(h)": lambda a, g, h: np.c_[dummies(g), dummies(h), crossed(dummies(g), dummies(h))],
    "a * factor(g)": lambda a, g, h: np.c_[a, dummies(g), a * dummies(g)],
    "a:factor(g):factor(h)": lambda a, g, h: a * crossed(dummies(g, 0), dummies(h, 0)),
    "factor(h):poly(a, 2, raw = TRUE)": lambda a, g, h: crossed(dummies(h, 0), np.c_[a, a * a]),
    "poly(a, 2, raw = TRUE):factor(h)": lambda a, g, h: crossed(np.c_[a, a * a], dummies(h, 0)),
}


@given(
    st.integers(0, 999),
    st.sampled_from([90, 3000, 200_000]),
    st.sampled_from(list(TERMS)),
    st.booleans(),
    ERRORS,
)
def test_factors_and_their_interactions(seed, rows, terms, weighted, errors):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(1, 2, rows) for name in "yaw"})
    data = data.assign(g=np.minimum(rng.geometric(0.4, rows), 9), h=np.sort(rng.integers(0, 3, rows))).astype(
        float
    )
    for name in "yagh":
        data.loc[rng.choice(data.index[data.g == 1]), name] = np.nan
    options = error_options(errors, rows)
    by_name = {"cluster": "site"} if "cluster" in options else options
    fit = fastreg.lm(
        f"y ~ {terms}", data.assign(site=options.get("cluster")), weights="w" if weighted else None, **by_name
    )
    X = TERMS[terms](data[["a"]].to_numpy(), data.g, data.h)
    expected = fastreg.fit(X, data.y, weights=data.w if weighted else None, missing="drop", **options)
    assert_same_fit(fit, expected, data[:3000], X[:3000])


@pytest.mark.parametrize("levels", [20, 400])
@pytest.mark.parametrize("source", ["frame", "dask"])
def test_eleven_digits_with_a_rare_reference_level(levels, source):
    rng, rows = np.random.default_rng(0), 400_000
    data = pd.DataFrame(
        {"g": np.append(0, rng.integers(1, levels, rows - 1)), "x": 1e6 + rng.normal(size=rows)}
    )
    data["y"] = data.x / 3 + np.sin(data.g) + rng.normal(size=rows)
    fit = fastreg.lm("y ~ factor(g) + x", dd.from_pandas(data, npartitions=5) if source == "dask" else data)
    x, y = data.x.to_numpy(np.longdouble) - 1e6, data.y.to_numpy(np.longdouble) - 1e6 // 3
    counts = np.bincount(data.g)
    means = [np.add.reduceat(z[np.argsort(data.g)], np.cumsum(counts) - counts) / counts for z in (x, y)]
    u, v = x - means[0][data.g], y - means[1][data.g]
    slope = u @ v / (u @ u)
    effects = means[1] - slope * means[0]
    assert_allclose(fit.coef, np.append(effects[1:] - effects[0], slope).astype(float), rtol=0, atol=1e-12)
    variances = 1 + 1 / counts[1:] + (means[0][1:] - means[0][0]) ** 2 / (u @ u)
    assert_allclose(
        fit.stderr[1:] / fit.sigma, np.sqrt(np.append(variances, 1 / (u @ u)).astype(float)), rtol=1e-8
    )


@pytest.mark.parametrize("heavy", [1, 1e16])
@pytest.mark.parametrize("unit", [1, 2.0**-560, 2.0**530])
def test_slopes_on_timestamps_in_any_units(heavy, unit):
    i = np.arange(600.0)
    t, g, y, w = (1.7e9 + i) * unit, i % 3, np.sin(i * i) + i / 50, np.where(i == 4, heavy, 1)
    fit = fastreg.lm("y ~ t * factor(g)", {"y": y, "t": t, "g": g, "w": w}, weights="w")
    for level in range(3):
        own = g == level
        slope = fit.by_name["t"] + fit.by_name.get(f"t:factor(g){level}", 0)
        assert_allclose(slope, exact_fit(t[own] / unit, y[own], w[own])[0][1] / unit, rtol=1e-11)


def test_repeated_values_in_a_wide_sparse_matrix_keep_their_digits():
    rows = 400_000
    pair = np.tile(np.c_[[0.1, 0.3, 0.7, 1.1], [0.11, 0.29, 0.73, 1.07]], (rows // 4, 1))
    y = np.tile([1.0, 3, 2, 5], rows // 4)
    X = scipy.sparse.hstack([pair, scipy.sparse.csr_array((rows, 1500))], format="csr")
    assert slope_digits(fastreg.fit(X, y).coef[:2], exact_fit(pair[:4], y[:4])[0][1:], pair, y) >= 11


def test_a_rounded_total_is_aliased():
    i = np.arange(90.0)
    X = np.c_[np.sin(i), np.cos(i), np.sin(i) + np.cos(i)].round(7) * (i % 3 == 0)[:, None]
    assert fastreg.fit(scipy.sparse.csr_array(X), np.sin(i * i)).aliased.tolist() == [0, 0, 0, 1]


def test_repeated_and_unsorted_entries_add_and_stay_as_they_are():
    parts = np.array([1.0, 2, 3, 4, 5, 6, 7]), np.array([1, 0, 1, 0, 1, 1, 0]), np.array([0, 3, 4, 4, 5, 7])
    X, y = scipy.sparse.csr_array(tuple(part.copy() for part in parts), (5, 2)), [1, 3, 2, 5, 4]
    assert_allclose(fastreg.fit(X, y).params, fastreg.fit(X.toarray(), y).params)
    for kept, part in zip((X.data, X.indices, X.indptr), parts, strict=True):
        assert_array_equal(kept, part)


def test_bad_sparse_input():
    X, y = scipy.sparse.csr_array(np.eye(5)[:, :3]), np.arange(5.0)
    for value, message in ((np.inf, r"X\[2, 2\] is inf"), (np.nan, r"X\[2, 2\] is missing")):
        X.data[2] = value
        with pytest.raises(ValueError, match=message):
            fastreg.fit(X, y)
    X.indices[1] = 3
    with pytest.raises(ValueError, match="damaged"):
        fastreg.fit(X, y)
    with pytest.raises(TypeError, match="y is sparse"):
        fastreg.fit(y, X)
    with pytest.raises(TypeError, match="need it dense"):
        fastreg.cost(np.zeros(6), scipy.sparse.eye(5, format="csr"), y)
    with pytest.raises(ValueError, match="limit is 10,000"):
        fastreg.fit(scipy.sparse.csr_array((5, 10_001)), y)


@pytest.mark.parametrize("levels", [5, 300])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(0.5)], ids=str)
def test_one_hot_encoding_runs_on_fastreg(model, levels):
    rng = np.random.default_rng(0)
    labels, y = rng.integers(0, [levels, 4], (6000, 2)), rng.normal(size=6000)
    ours = pickle.loads(pickle.dumps(make_pipeline(OneHotEncoder(), model).fit(labels, y)))
    reference = getattr(linear_model, type(model).__name__)(**model.get_params())
    theirs = make_pipeline(OneHotEncoder(sparse_output=False), reference).fit(labels, y)
    assert ours[-1].fit_.nobs == 6000
    assert_allclose(ours[-1].coef_, theirs[-1].coef_, atol=1e-10)
    many = np.tile(labels, (50, 1))
    assert_allclose(ours.predict(many), np.tile(theirs.predict(labels), 50), atol=1e-10)


def test_unused_declared_levels():
    names = [f"level {number}" for number in range(200_000, 0, -1)]
    g = pd.Categorical.from_codes(np.arange(60) % 3 * 70_000, names)
    fit = fastreg.lm("y ~ g", {"y": np.sin(np.arange(60) ** 2), "g": g}, cluster="g")
    assert fit.names == ("(Intercept)", "glevel 130000", "glevel 60000")


@pytest.mark.parametrize("kind", ["dok", "lil", "coo", "csc", "bsr", "dia"])
def test_every_format(kind):
    X, y = np.random.default_rng(0).poisson(0.7, (30, 3)), np.sin(np.arange(30))
    matrix = scipy.sparse.csr_array(X).asformat(kind)
    assert_allclose(fastreg.fit(matrix, y).predict(matrix), fastreg.fit(X, y).predict(X), atol=1e-13)
