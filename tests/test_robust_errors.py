"""Robust and clustered errors on singular, nested and high-leverage designs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg
from fastreg import FitWarning
from tests.exact import exact_sandwich, independent_columns

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")
KINDS = ["HC0", "HC1", "HC2", "HC3"]
i = np.arange(50.0)
s, e = np.sin(i), np.sin(i * i)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


@st.composite
def awkward_designs(draw):
    """Dummies with rare levels or nested in the clusters, a far row and repeated columns, in any order."""
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    n, clusters = draw(st.sampled_from([18, 30])), draw(st.sampled_from([2, 3, 6]))
    groups, levels = rng.permutation(np.arange(n) % clusters), rng.geometric(0.5, n)
    columns = [rng.integers(-99, 99, n) / 8 for _ in range(draw(st.integers(1, 2)))]
    columns[0][0] *= draw(st.sampled_from([1, 1, 1e3, 1e6]))
    if draw(st.booleans()):
        columns += [levels == level for level in np.unique(levels)[:5]]
    columns += [groups == group for group in range(draw(st.sampled_from([0, 1, clusters])))]
    if draw(st.booleans()):
        columns.append((groups == 0) * columns[0])
    X = np.column_stack(columns).astype(float)[:, rng.permutation(len(columns))]
    y = rng.normal(size=n) + draw(st.sampled_from([0, 1])) * columns[0]
    return X, y, rng.integers(1, 9, n) / 4 if draw(st.booleans()) else None, groups


@given(awkward_designs(), st.sampled_from([*KINDS, "cluster", "cluster"]), st.booleans())
def test_against_exact_arithmetic(design, kind, intercept):
    X, y, weights, groups = design
    A, groups = with_ones(X) if intercept else X, groups if kind == "cluster" else None
    kind, kept = kind.replace("cluster", "HC1"), independent_columns(A)
    fit = fastreg.fit(X, y, weights=weights, se=kind, cluster=groups, intercept=intercept)
    assert np.flatnonzero(~fit.aliased).tolist() == kept
    expected = exact_sandwich(A[:, kept], y, kind, weights, groups)
    assert_allclose(fit.stderr[kept], np.where(expected == 0, np.nan, expected), rtol=1e-6)


@pytest.mark.parametrize(
    "terms", ["x + factor(g) + factor(t)", "factor(t) + factor(g) + x", "factor(g) + x + factor(t)"]
)
@pytest.mark.parametrize("seed", range(3))
def test_dummies_nested_in_the_clusters(terms, seed):
    j = np.arange(24)
    panel = pd.DataFrame({"g": j // 3, "t": j % 3, "x": np.sin(j * j), "y": np.sin(j * j) + np.cos(j**3)})
    fit = fastreg.lm(f"y ~ {terms}", panel.sample(frac=1, random_state=seed), cluster="g")
    errors = dict(zip(fit.names, fit.stderr, strict=True))
    assert errors["x"] == pytest.approx(0.268288, abs=5e-7)
    assert [name for name in errors if np.isfinite(errors[name]) and "(g)" in name] == []
    assert np.isfinite([errors["factor(t)1"], errors["factor(t)2"]]).all()


@pytest.mark.parametrize("people", [60, 400])
def test_a_panel_with_person_and_year_dummies(people):
    rng = np.random.default_rng(people)
    person, year = np.repeat(np.arange(people), 8), np.tile(np.arange(8), people)
    x = rng.normal(size=len(year)) + rng.normal(size=people)[person]
    y = x + rng.normal(size=len(year)).cumsum() % 3
    fit = fastreg.lm("y ~ factor(p) + factor(t) + x", {"y": y, "x": x, "p": person, "t": year}, cluster="p")
    u, v = (z.reshape(-1, 8) - z.reshape(-1, 8).mean(1, keepdims=True) for z in (x, y))
    u, v = u - u.mean(0), v - v.mean(0)
    scores = (u * (v - (u * v).sum() / (u * u).sum() * u)).sum(1) / (u * u).sum()
    scale = people / (people - 1) * (len(y) - 1) / fit.df_residual
    assert_allclose(fit.stderr[-1], np.sqrt(scale * scores @ scores), rtol=1e-9)
    assert np.isnan(fit.stderr[:people]).all() and np.isfinite(fit.stderr[people:]).all()


@pytest.mark.parametrize("far", [9999999, 1e9, 1e12])
@pytest.mark.parametrize("on_the_line", [False, True])
@pytest.mark.parametrize("kind", [*KINDS, "cluster"])
def test_one_far_row(far, on_the_line, kind):
    x = np.append(far, s[1:])
    y, groups = 2 * (x if on_the_line else s) + e, i // 5 if kind == "cluster" else None
    kind = kind.replace("cluster", "HC1")
    expected = exact_sandwich(with_ones(x), y, kind, groups=groups)
    if far == 1e12 and kind in ("HC0", "HC1"):  # the slope's error is then at the noise of float64
        return assert_allclose(fastreg.fit(x, y, se=kind, cluster=groups).stderr[0], expected[0], rtol=1e-4)
    assert_allclose(fastreg.fit(x, y, se=kind, cluster=groups).stderr, expected, rtol=1e-15 * far + 1e-7)


@pytest.mark.parametrize("copies", [1, 4000])
@pytest.mark.parametrize("far", [9999999, 1e9])
def test_a_far_rows_influence_is_that_of_leaving_it_out(far, copies):
    x, y = np.append(far, np.tile(s[1:], copies)), np.append(0.0, np.tile((2 * s + e)[1:], copies))
    fit, without = fastreg.fit(x, y, se="HC3"), fastreg.fit(x[1:], y[1:])
    assert_allclose(fit.stderr[1], without.coef[0], rtol=1e-5)
    change = fit.predict(x) - without.predict(x)
    assert_allclose(fit.influence(x, y).cooks_distance[0], change @ change / 2 / fit.sigma**2, rtol=1e-7)
    if copies == 1:
        assert fit.stderr[1] == pytest.approx(2.00259, abs=5e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("copies", [1, 3000])
def test_a_level_with_one_row(kind, copies):
    data = {"g": [*(["a"] * 25 + ["b"] * 24) * copies, "c"], "y": np.append(np.tile(e[:49], copies), 3)}
    fit = fastreg.lm("y ~ g", data, se=kind)
    assert np.isnan(fit.stderr).tolist() == [False, False, True]
    assert np.isnan(fit.cov).sum() == 5 and np.isnan(fit.fvalue)
    assert (
        "NaN ('gc')" in fit.summary() and "leverage 1" in fit.summary() and "Wald F is NaN" in fit.summary()
    )
    assert np.isnan(fit.influence(data).cooks_distance[-1]) and fit.influence(data).leverage[-1] == 1
    with pytest.warns(FitWarning, match="limits are NaN"):
        limits = fit.predict_interval({"g": ["a", "c"]}, kind="confidence")
    assert np.isfinite(limits.fit).all() and np.isnan(limits.lower).tolist() == [False, True]
    with pytest.warns(FitWarning, match=f"no {kind} error"):
        assert np.isnan(fit.contrast({"gc": 1, "gb": -1}).p)


def test_a_factor_clustered_by_itself():
    fit = fastreg.lm("y ~ g", {"g": list("aaabbb"), "y": e[:6]}, cluster="g")
    assert np.isnan([*fit.stderr, *fit.pvalues, fit.fvalue]).all()
    assert "within one cluster" in fit.summary() and "Wald F is NaN" in fit.summary()


def test_few_clusters_give_errors_but_no_joint_test():
    X = np.sin(np.outer(i + 1, [1, 2, 3, 4, 5]) ** 2)
    fit = fastreg.fit(X, e, cluster=i % 3)
    assert_allclose(fit.stderr, exact_sandwich(with_ones(X), e, "HC1", groups=i % 3), rtol=1e-10)
    assert np.isnan(fit.fvalue) and "too few clusters" in fit.summary()


@pytest.mark.parametrize("options", [{"se": "HC3"}, {"cluster": i // 5}], ids=["HC3", "cluster"])
def test_an_exact_fit_has_errors_of_zero(options):
    assert fastreg.fit(i, np.c_[2 * i, e], **options).stderr[:, 0].tolist() == [0, 0]
