"""Clusters on several keys, Newey-West and Driscoll-Kraay errors, and the tests that use them."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import DriscollKraay, NeweyWest, lm
from tests.panels import Textbook, panel

each = pytest.mark.parametrize
DATA = panel(levels=(60, 30, 40))
X, y = DATA[["x", "u"]].to_numpy(), DATA.y.to_numpy()


@each("keys", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_clusters(keys):
    right = Textbook(DATA, ["x", "u"], weights="w").clustered(keys)
    assert_allclose(lm("y ~ x + u", DATA, weights="w", cluster=keys).cov[1:, 1:], right, rtol=1e-9)
    labels = DATA[keys].to_numpy()
    for cluster in (DATA[keys], labels, list(labels.T), labels.tolist()):
        assert_allclose(fastreg.fit(X, y, weights=DATA.w, cluster=cluster).cov[1:, 1:], right, rtol=1e-9)
    lazy = [da.from_array(values, (250, -1)[: values.ndim]) for values in (X, y, DATA.w.to_numpy(), labels)]
    assert_allclose(fastreg.fit(*lazy[:2], weights=lazy[2], cluster=lazy[3]).cov[1:, 1:], right, rtol=1e-9)


def test_keys_nested_in_a_cluster_are_not_counted():
    data = DATA.assign(region=DATA.a // 3)
    right = Textbook(data, ["x"], ["a", "b"])
    for cluster, used in (
        (["site"], 1 + 89),
        (["a"], 1 + 30),
        (["region"], 1 + 30),
        (["region", "b"], 1 + 1),
    ):
        assert_allclose(
            lm("y ~ x | a + b", data, cluster=cluster).cov, right.clustered(cluster, 600 - used), rtol=1e-7
        )


def test_a_negative_eigenvalue_is_clipped():
    data = DATA.assign(a=DATA.a % 3, b=DATA.b % 3)
    columns = ["x", "u", "z1", "z2"]
    values, vectors = np.linalg.eigh(Textbook(data, columns, ["c"]).clustered(["a", "b"]))
    fit = lm(f"y ~ {' + '.join(columns)} | c", data, cluster=["a", "b"])
    assert values[0] < 0 and "negative eigenvalue" in fit.summary()
    assert_allclose(fit.cov, vectors * np.maximum(values, 0) @ vectors.T, rtol=1e-7)


@each("keys", ["", "a"])
@each("lags", [0, 3, 1000])
def test_correlation_over_time(lags, keys):
    data = DATA.drop_duplicates(["b", "site"]).assign(
        row=lambda d: np.arange(len(d)), day=lambda d: pd.to_datetime(d.site**2, unit="D")
    )
    right = Textbook(data, ["x", "u"], list(keys), "w")
    for se, cov in (
        (NeweyWest(lags), right.bartlett(lags, "row")),
        (NeweyWest(lags, "t"), right.bartlett(lags, "t")),
        (NeweyWest(lags, "day", "b"), right.bartlett(lags, "site", "b")),
        (DriscollKraay(lags, "day"), right.bartlett(lags, "site")),
    ):
        assert_allclose(
            lm(f"y ~ x + u | {keys or 0}", data, weights="w", se=se).cov[-2:, -2:], cov, rtol=1e-7
        )


def test_lags_reach_across_batches():
    data = panel(2, 150_000)
    data.loc[::1000, "x"] = np.nan
    by_time = lm("y ~ x", data.assign(t=data.index).sample(frac=1, random_state=0), se=NeweyWest(50, "t"))
    assert_allclose(lm("y ~ x", data, se=NeweyWest(50)).cov, by_time.cov, rtol=1e-9)
    assert_allclose(
        fastreg.fit(data.x, data.y, missing="drop", se=NeweyWest(50, np.arange(150_000))).cov,
        by_time.cov,
        rtol=1e-9,
    )


@each(
    ("call", "message"),
    [
        (lambda: lm("y ~ x", DATA, se=NeweyWest(2, "site", "b")), "repeat an earlier row's unit and time"),
        (lambda: lm("y ~ x", DATA, se=NeweyWest(2, "site")), "pass unit="),
        (lambda: lm("y ~ x", DATA, se=DriscollKraay(2, "g")), "time holds text"),
        (lambda: lm("y ~ x", DATA, se=NeweyWest(2), cluster="a"), "cannot be clustered"),
        (lambda: lm("y ~ x", DATA, se=NeweyWest(2, DATA.t)), "time is a Series"),
        (lambda: lm("y ~ x", dd.from_pandas(DATA, 3).shuffle("a"), se=NeweyWest(2)), "order"),
        (lambda: lm("y ~ x", DATA, cluster=["a", "b", "c", "g"]), "4 keys"),
        (lambda: lm("y ~ x", DATA, cluster=[]), "0 keys"),
        (lambda: NeweyWest(-1), "lags"),
        (lambda: NeweyWest(1, unit="a"), "unit needs time"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@each("options", [{}, {"cluster": "a"}])
def test_wald(options):
    fit = lm("y ~ x + u + g", DATA, **options)
    R = np.array([[0, 1, 2, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]])
    test = fit.wald({"x": 1, "u": 2}, "g", "gq")
    assert test.df == 3
    assert_allclose(
        test.f, R @ fit.params @ np.linalg.solve(R @ fit.cov @ R.T, R @ fit.params) / 3, rtol=1e-10
    )
    assert_allclose(fit.wald("gq").p, fit["gq"].p, rtol=1e-10)
    assert_allclose(fit.wald("x", "u", "g").f, fit.fvalue, rtol=1e-10)
    assert_allclose(fit.contrast({"x": 1}, value=1).t, (fit["x"].estimate - 1) / fit["x"].stderr)


def test_wald_of_what_is_not_determined():
    with pytest.warns(fastreg.FitWarning, match="Aliased"):
        fit = lm("y ~ x + I(2 * x) + u", DATA)
    with pytest.warns(fastreg.FitWarning, match="does not determine"):
        assert np.isnan(fit.wald("x", "u").f)
    assert_allclose(fit.wald("u").f, fit["u"].t ** 2)
    with pytest.raises(KeyError, match="no parameter 'v'"):
        fit["v"]


def test_a_table_for_a_paper():
    maketables = pytest.importorskip("maketables")
    fits = [lm("y ~ x", DATA), lm("y ~ x | a + b | price ~ z1", DATA, cluster="a")]
    table = maketables.ETable(fits)
    for text in (table.make(type="tex"), table.make(type="gt").as_raw_html()):
        assert all(f"{fit['x'].estimate:.3f}" in text and f"{fit['x'].stderr:.3f}" in text for fit in fits)
        assert "600" in text and "price" in text
