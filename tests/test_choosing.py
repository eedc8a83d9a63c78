"""Folds, the lasso, `select` and `update`."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit

import fastreg
from fastreg import FitWarning, Lasso
from fastreg.cli import main
from fastreg.kernels.folds import of_positions


def correlated(n, p, seed=0, shared=1.0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1))) * rng.uniform(0.2, 5, p) + rng.normal(
        size=p
    )
    return X, X[:, :3] @ rng.normal(size=min(p, 3)) + rng.normal(size=n) + 3, rng.uniform(0.1, 3, n)


def dealt(n, count):
    of_positions(0, count, folds := np.empty(n, np.int32))
    return folds


def table(n=400, seed=0):
    X, y, w = correlated(n, 2, seed)
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": X[:, 0],
            "z": X[:, 1],
            "y": y,
            "w": w,
            "g": rng.choice(list("bcd"), n),
            "site": rng.integers(30, size=n),
        }
    )


@pytest.mark.parametrize("n", [53, 300_000])
@pytest.mark.parametrize("options", [{}, {"ridge": 3.0}, {"intercept": False}, {"penalty": Lasso(0.1)}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_folds_equal_a_loop(n, options, order):
    (X, y, w), folds = correlated(n, 4), dealt(n, 5)
    X, y[7] = np.asarray(X + 1e6 * ("intercept" not in options), order=order), np.nan
    fit = fastreg.fit(X, y, weights=w, folds=5, missing="drop", **options)
    squares, w[7] = np.zeros(n), 0
    for fold in range(5):
        held = folds == fold
        trained = fastreg.fit(X[~held], y[~held], weights=w[~held], missing="drop", **options)
        squares[held] = np.nan_to_num(trained.residuals(X[held], y[held]) ** 2)
    by_fold = np.bincount(folds, w * squares) / np.bincount(folds, w)
    assert_allclose(fit.cv.by_fold, by_fold, rtol=1e-9)
    assert_allclose(fit.cv.mse, np.average(squares, weights=w), rtol=1e-9)
    assert_allclose(
        fit.cv.stderr**2,
        np.average((by_fold - fit.cv.mse) ** 2, weights=np.bincount(folds, w)) / 4,
        rtol=1e-5,
    )
    assert_allclose(
        fastreg.fit(X, y, weights=w, folds=folds * 2.5, missing="drop", **options).cv.by_fold,
        by_fold,
        rtol=1e-9,
    )
    assert_allclose(fit.coef, fastreg.fit(X, y, weights=w, missing="drop", **options).coef, rtol=1e-10)


def test_folds_are_even_and_ignore_periods():
    folds = dealt(100_000, 10)
    assert_array_equal(np.bincount(folds), 10_000)
    for period in (2, 5, 10, 12, 100):
        counts = np.bincount(np.arange(100_000) % period * 10 + folds)
        assert abs(counts / counts.mean() - 1).max() < 5 / np.sqrt(counts.mean())


@pytest.mark.parametrize(
    "options", [{"folds": 7}, {"folds": "site", "se": "HC1"}, {"folds": 4, "cluster": "site"}]
)
def test_every_source_has_the_same_folds(options, tmp_path):
    data = table(1003)
    data.loc[5, "site"] = np.nan
    for number, start in enumerate(range(0, 1003, 101)):
        data[start : start + 101].to_csv(tmp_path / f"{number}.csv", index=False)
    expected = fastreg.lm("y ~ x + g", data, **options)
    for other in (tmp_path, pl.from_pandas(data).lazy(), dd.from_pandas(data, 9)):
        found = fastreg.lm("y ~ x + g", other, **options)
        assert_allclose(found.cv.by_fold, expected.cv.by_fold, rtol=1e-11)
        assert_allclose(found.stderr, expected.stderr, rtol=1e-10)
        assert found.moments.dropped == expected.moments.dropped
    frame, X = dd.from_pandas(data, 9), data[["x"]].to_numpy()
    for other, y in [
        (frame[["x"]], frame.y),
        (da.from_array(X, 99), data.y.to_numpy()),
        (scipy.sparse.csr_array(X), data.y),
    ]:
        assert_allclose(fastreg.fit(other, y, folds=7).cv.mse, fastreg.lm("y ~ x", data, folds=7).cv.mse)


def test_whole_clusters_share_a_fold():
    data = table().assign(site=np.arange(400) % 4)
    by_cluster, by_hand = (
        fastreg.lm("y ~ x", data, folds=4, cluster="site"),
        fastreg.lm("y ~ x", data, folds="site"),
    )
    assert_allclose(np.sort(by_cluster.cv.by_fold), np.sort(by_hand.cv.by_fold))
    assert "site" not in fastreg.lm("y ~ .", data, folds="site").names


@pytest.mark.parametrize("penalty", [None, Lasso()])
def test_a_level_that_one_fold_holds(penalty):
    data = table()
    data.loc[3, "g"] = "rare"
    with pytest.warns(FitWarning, match="held at 0 there: 'grare'") as caught:
        fit = fastreg.lm("y ~ x + g", data, folds=5, penalty=penalty)
    held, same = dealt(400, 5) == dealt(400, 5)[3], penalty and Lasso(fit.alpha)
    errors = fastreg.lm("y ~ x + g", data[~held], penalty=same).residuals(data[held].replace("rare", "b"))
    assert_allclose(fit.cv.by_fold[dealt(400, 5)[3]], np.mean(errors**2))
    assert len(caught) == 1


def worst_condition(X, y, w, slopes, alpha, penalty, intercept):
    """How far the optimality conditions are broken, as a share of the largest useful penalty."""
    w = w / w.sum()
    spread = np.sqrt(w @ (X - w @ X) ** 2) if penalty.standardize else 1.0
    Z, y, b = (X - intercept * (w @ X)) / spread, y - intercept * (w @ y), slopes * spread
    gradient, l1 = (w * (y - Z @ b)) @ Z - alpha * (1 - penalty.l1_ratio) * b, alpha * penalty.l1_ratio
    return (
        np.where(b != 0, abs(gradient - l1 * np.sign(b)), abs(gradient) - l1).max() / abs((w * y) @ Z).max()
    )


@settings(max_examples=120)
@given(
    st.integers(0, 999),
    st.sampled_from([12, 40, 300]),
    st.sampled_from([1, 5, 30, 90]),
    st.sampled_from([0, 1, 30, 1e4]),
    st.sampled_from([1.0, 1.0, 0.5, 0.0]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_the_whole_path_is_optimal(seed, n, p, shared, l1_ratio, standardize, intercept, repeats):
    X, y, w = correlated(n, p, seed, shared)
    if repeats:
        X = np.c_[X, X[:, 0], -X[:, -1], X[:, 0] + X[:, -1]]
    penalty = Lasso(l1_ratio=l1_ratio, standardize=standardize)
    fit = fastreg.fit(X, y, weights=w, penalty=penalty, intercept=intercept)
    for alpha, slopes in zip(fit.path.alpha, fit.path.coef, strict=True):
        assert worst_condition(X, y, w, slopes, alpha, penalty, intercept) < 1e-9
    assert fit.alpha == fit.path.alpha[fit.path.cv_mse.argmin()] and fit.cv.mse == fit.path.cv_mse.min()
    assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, atol=1e-7)
    assert_allclose(fit.rss, w @ (y - fit.predict(X)) ** 2, rtol=1e-6)
    if l1_ratio:
        assert not fit.path.coef[0].any() and fit.path.coef[1].any()
    if l1_ratio == 1 and repeats:
        assert not fit.path.coef[:, p : p + 2].any()
    alpha = fit.path.alpha[-1] / 100
    cold = fastreg.fit(
        X, y, weights=w, penalty=Lasso(alpha, l1_ratio=l1_ratio, standardize=standardize), intercept=intercept
    )
    assert worst_condition(X, y, w, cold.coef, alpha, penalty, intercept) < 1e-9


def test_a_lasso_reports_saves_and_plots(tmp_path, capsys):
    from matplotlib.figure import Figure

    data = table().assign(noise=np.cos(np.arange(400)), same=1.0)
    fit = fastreg.lm("y ~ . - site", data, penalty=Lasso())
    fit.save(tmp_path / "lasso.json")
    back = fastreg.load(tmp_path / "lasso.json")
    assert back.summary() == fit.summary() and np.isnan(back.stderr).all() and back.by_name["same"] == 0
    assert "'x', 'z'" in fit.summary() and "chose its own columns" in fit.summary()
    assert_array_equal(back.predict(data), fit.predict(data))
    assert_array_equal(
        fastreg.plot.path(back, axes=Figure().subplots(1, 2))[1].lines[0].get_ydata(), fit.path.cv_mse
    )
    data.to_csv(path := str(tmp_path / "data.csv"), index=False)
    assert main(["fit", path, "y ~ . - site", "--lasso"]) == 0
    assert f"alpha = {fit.alpha:.4g}" in capsys.readouterr().out


TIGHT = {"tol": 1e-13, "max_iter": 10**6}
ESTIMATORS = [
    ("Lasso", {"alpha": 0.1, **TIGHT}),
    ("ElasticNet", {"alpha": 0.1, "fit_intercept": False, **TIGHT}),
    ("LassoCV", TIGHT),
    ("LassoCV", {"alphas": [0.01, 1, 0.1], "cv": KFold(4, shuffle=True, random_state=0), **TIGHT}),
    ("LassoCV", {"cv": TimeSeriesSplit(3), **TIGHT}),
    ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "cv": 7, "eps": 0.01, **TIGHT}),
    ("RidgeCV", {"alphas": [0.1, 30, 1000], "cv": 10}),
    ("RidgeCV", {"cv": 3, "scoring": "neg_mean_squared_error", "fit_intercept": False}),
    ("RidgeCV", {}),
]


@pytest.mark.parametrize(("name", "options"), ESTIMATORS)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_estimators_match_scikit_learn(name, options, weighted):
    X, y, w = correlated(103, 8)
    ours, theirs = (
        getattr(module, name)(**options).fit(X, y, w if weighted else None)
        for module in (fastreg.sklearn, linear_model)
    )
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and attribute != "n_iter_":
            assert np.shape(getattr(ours, attribute)) == np.shape(value), attribute
            assert_allclose(getattr(ours, attribute), value, rtol=1e-7, atol=1e-8, err_msg=attribute)
    if not weighted:
        assert (ours.fit_ is None) == (not options or isinstance(options.get("cv"), TimeSeriesSplit))


def test_select():
    data = table()
    moments = fastreg.lm("y ~ x + g + z", data, weights="w").moments
    small = fastreg.solve(moments.select(["z", "g"]))
    assert small.names == ("(Intercept)", "z", "gc", "gd")
    assert_allclose(small.stderr, fastreg.lm("y ~ z + g", data, weights="w").stderr, rtol=1e-12)
    assert_allclose(fastreg.solve(moments.select([])).params, np.average(data.y, weights=data.w))
    through_0 = fastreg.solve(fastreg.lm("y ~ 0 + x + z", data).moments.select(["z"]))
    assert_allclose(through_0.predict(data), fastreg.lm("y ~ 0 + z", data).predict(data))
    X, y, _ = correlated(50, 4)
    assert fastreg.solve(fastreg.moments(X, y).select(["x4", "x2"])).names[1:] == ("x4", "x2")


@pytest.mark.parametrize("route", ["frame", "file"])
def test_update_keeps_levels_and_constants(route, tmp_path):
    old, new = table(), table(90, 1).replace({"g": {"b": "a", "c": "e"}})
    new.loc[4, "x"] = np.nan
    new.to_csv(tmp_path / "new.csv", index=False)
    formula = "y ~ poly(x, 2) * g + g:factor(site > 9) + scale(z)"
    fastreg.lm(formula, old, weights="w").save(tmp_path / "model.json")
    before = fastreg.load(tmp_path / "model.json")
    after = before.update(new if route == "frame" else tmp_path / "new.csv")
    both = pd.concat([old, new], ignore_index=True).dropna()
    whole = fastreg.lm(formula, both.assign(g=pd.Categorical(both.g, list("bcdae"))), weights="w")
    assert after.names == whole.names and (before.nobs, after.nobs, after.moments.dropped) == (400, 489, 1)
    assert_allclose(
        after.predict_interval(both, weights=1), whole.predict_interval(both, weights=1), atol=1e-9
    )
    assert_allclose(after["scale(z)"].estimate / old.z.std(), whole["scale(z)"].estimate / both.z.std())
    assert after.update(new[:1]).update(new[:0]).nobs == 490


@pytest.mark.parametrize("options", [{"ridge": 2.0, "intercept": False}, {"penalty": Lasso(0.05)}])
def test_update_keeps_the_estimator(options):
    X, y, w = correlated(90, 4)
    updated = fastreg.fit(X[:50], y[:50], weights=w[:50], **options).update(X[50:], y[50:], weights=w[50:])
    assert_allclose(updated.params, fastreg.fit(X, y, weights=w, **options).params, rtol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: fastreg.lm("y ~ x", d, se="HC1").update(d), "robust errors cannot be updated"),
        (lambda d: fastreg.lm("y ~ x | g", d).update(d), "absorbed effects cannot be updated"),
        (lambda d: fastreg.lm("y ~ x", d, folds=3).update(d), "folds cannot be updated"),
        (lambda d: fastreg.fit(d.x, d.y, weights=d.w).update(d.x, d.y), "weights="),
        (lambda d: fastreg.fit(d.x, d.y).update(d.x, d.y.mask(d.index == 2)), "row 2"),
        (
            lambda d: fastreg.lm("y ~ g", d).moments + fastreg.lm("y ~ g", d[d.g != "c"]).moments,
            "has 'c'.*update",
        ),
        (lambda d: fastreg.lm("y ~ x", d).moments.select(["X"]), "Did you mean 'x'"),
        (lambda d: fastreg.lm("y ~ x", d, folds=1), "folds is 1"),
        (lambda d: fastreg.lm("y ~ x", d.assign(f=1), folds="f"), "one fold"),
        (lambda d: fastreg.fit(d.x, d.y.mask(d.index == 77), folds=3), "row 77"),
        (lambda d: fastreg.lm("y ~ x | g", d, folds=3), "folds cannot be used with absorbed"),
        (
            lambda d: fastreg.lm("y ~ 1 | x ~ z", d, penalty=Lasso(1)),
            "penalty cannot be used with instruments",
        ),
        (lambda d: fastreg.lm("y ~ x", d, penalty=Lasso(), ridge=1), "ridge cannot be used with penalty"),
        (lambda d: fastreg.lm("y ~ x", d, penalty=Lasso), "with the parentheses"),
        (lambda d: fastreg.lm("cbind(y, z) ~ x", d, penalty=Lasso(1)), "one response"),
        (lambda d: fastreg.lm("y ~ x", d, penalty=Lasso(1)).influence(d), "lasso penalty"),
        (lambda d: fastreg.solve(fastreg.moments(d.x, d.y), penalty=Lasso()), "no folds"),
        (lambda d: Lasso(-1), "alpha is -1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(table())
