import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastreg
from fastreg.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from tests.exact import conditioned, problem


@st.composite
def systems(draw, rows, columns, dtypes):
    """Whole numbers, so that a lack of rank is exact in every dtype and at every scale."""
    n, p = draw(st.sampled_from(rows)), draw(st.sampled_from(columns))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rank = max(0, p - draw(st.sampled_from([0, 0, 1, 3, p])))
    a = rng.integers(-9, 12, (n, rank))
    a = np.c_[a, a @ rng.integers(-2, 3, (rank, p - rank))][:, rng.permutation(p)].astype(
        draw(st.sampled_from(dtypes))
    )
    b = rng.normal(size=(n, *draw(st.sampled_from([(), (1,), (3,)])))).astype(
        "f4" if a.dtype == "f4" else "f8"
    )
    if a.dtype == "f8":
        a *= 2.0 ** draw(st.sampled_from([0, 0, -20, 300, -300]))
    return a, b


def assert_same_arrays(ours, theirs, tolerance):
    for found, expected in zip(ours, theirs, strict=True):
        assert (type(found), np.shape(found), np.asarray(found).dtype) == (
            type(expected),
            np.shape(expected),
            np.asarray(expected).dtype,
        )
        assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


@settings(max_examples=250)
@given(
    systems([0, 3, 12, 3000, 20_000], [0, 1, 4, 12, 40], ["f8", "f8", "f4", "i8", "c16"]),
    st.sampled_from([None, None, 1e-9, 0.5]),
)
def test_lstsq_keeps_numpys_contract(system, rcond):
    a, b = system
    assert_same_arrays(
        fastreg.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond), 1e-6 if a.dtype == "f4" else 1e-10
    )


@pytest.mark.parametrize("rcond", [None, 1e-5, -1, 2])
@pytest.mark.parametrize("condition", [1e3, 1e10, 1e20])
def test_lstsq_cuts_the_rank_where_numpy_does(rcond, condition):
    rng = np.random.default_rng(0)
    a, b = conditioned(rng, 5000, 7, condition), rng.normal(size=5000)
    ours, theirs = fastreg.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond)
    assert_same_arrays(ours[2:], theirs[2:], 1e-13)
    kept = theirs[3][0] / theirs[3][theirs[2] - 1]
    assert_same_arrays(ours[:2], theirs[:2], 1e-13 * kept)  # NumPy's own error grows so


def test_lstsq_needs_no_pivoting():
    x, z, u, b = np.random.default_rng(0).normal(size=(4, 9000))
    a = np.c_[x, x + 1e-13 * z, z + 0.01 * u]
    assert_same_arrays(fastreg.lstsq(a, b), np.linalg.lstsq(a, b, rcond=None), 1e-9)


def test_lstsq_raises_as_numpy_does():
    a = np.ones((9000, 2))
    with pytest.raises(np.linalg.LinAlgError):
        fastreg.lstsq(a, np.ones(8999))
    with pytest.raises(TypeError):
        fastreg.lstsq(a.astype("f2"), a[:, 0])
    assert np.isnan(fastreg.lstsq(a, a[:, 0] * np.nan)[0]).all()


@parametrize_with_checks(
    [LinearRegression(), Ridge(), RidgeCV(cv=3), Lasso(), ElasticNet(), LassoCV(), ElasticNetCV()]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@settings(max_examples=200)
@given(
    systems([5, 200, 20_000], [1, 4, 12], ["f8", "f4", "i8"]),
    st.sampled_from([None, 0.5, 100.0]),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore")
def test_estimators_give_scikit_learns_answers(system, alpha, intercept, weighted):
    X, y = system
    w = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
    name, options = (
        ("LinearRegression", {})
        if alpha is None
        else ("Ridge", {"alpha": alpha * float(abs(X).max() or 1) ** 2})
    )
    ours, theirs, exact = (
        getattr(module, name)(fit_intercept=intercept, **options)
        for module in (fastreg.sklearn, linear_model, linear_model)
    )
    ours.fit(X, y, w), theirs.fit(X, y, w)
    exact.fit(X.astype(float), y.astype(float), w)  # in float32, scikit-learn misjudges the rank
    for read in (lambda model: model.coef_, lambda model: model.intercept_, lambda model: model.predict(X)):
        assert (np.shape(read(ours)), np.asarray(read(ours)).dtype) == (
            np.shape(read(theirs)),
            np.asarray(read(theirs)).dtype,
        )
        if ours.fit_ is not None:
            size = np.abs(read(exact)).max() or 1e-6
            assert_allclose(read(ours), read(exact), rtol=0, atol=(1e-4 if X.dtype == "f4" else 1e-9) * size)


def test_minimum_norm_beside_a_column_in_tiny_units():
    X, y = problem(300, 3)
    expected = LinearRegression().fit(X, y).coef_
    model = LinearRegression().fit(np.c_[X[:, 0] * 1e-12, X[:, 1:], X[:, 2]], y)
    assert_allclose(
        model.coef_, [expected[0] * 1e12, expected[1], expected[2] / 2, expected[2] / 2], rtol=1e-12
    )
    assert model.rank_ == 3


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(np.array([1.0, 300.0]))], ids=str)
def test_partial_fit_equals_fit(model):
    X, Y = problem(200_000, 4, responses=2)
    X = pd.DataFrame(X, columns=list("abcd"))
    for rows in (slice(2), slice(2, 999), slice(999, None)):
        model.partial_fit(X[rows], Y[rows])
    theirs = getattr(linear_model, type(model).__name__)(**model.get_params()).fit(X, Y)
    assert_allclose(model.coef_, theirs.coef_, rtol=1e-11)
    assert_allclose(model.predict(X), theirs.predict(X), atol=1e-11)
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X.mask(X > 8))


def test_the_full_fit_is_kept_unless_scikit_learn_did_the_work():
    X, y = problem(50, 3)
    assert_allclose(LinearRegression().fit(X, y).fit_.stderr, fastreg.fit(X, y).stderr)
    for options, data in (({"positive": True}, X), ({}, np.tile(X, 20))):
        ours = LinearRegression(**options).fit(data, y)
        assert ours.fit_ is None
        assert_allclose(ours.coef_, linear_model.LinearRegression(**options).fit(data, y).coef_)
    with pytest.raises(ValueError, match="from the start"):
        ours.partial_fit(data, y)


def test_in_a_pipeline_and_a_parallel_search():
    X, y = problem(300, 4)
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {"ridge__alpha": [0.1, 10, 1000]}, n_jobs=2).fit(
            X, y
        )
        for model in (Ridge(), linear_model.Ridge())
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_predict_refuses_coefficients_of_another_width():
    X, y = problem(200_000, 4)
    model = LinearRegression().fit(X, y)
    model.coef_ = model.coef_[:1]
    with pytest.raises(ValueError, match="mismatch"):
        model.predict(X)
