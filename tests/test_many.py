"""Groups and windows, against a loop of `fit`."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg import FitWarning, Window
from fastreg.cli import main
from fastreg.sums import stack

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
FLAWS = [
    "none",
    "offset",
    "collinear",
    "nearly",
    "constant",
    "exact",
    "outlier",
    "missing",
    "float32",
    "huge",
    "clock",
]


def flawed(seed, n, p, flaw, k=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = X @ rng.normal(size=(p, k or 1)) + rng.normal(size=(n, k or 1)) * (flaw != "exact")
    if flaw == "offset":
        X, y = X + 1e9, y + 1e7
    elif flaw in ("collinear", "nearly"):
        X[:, -1] = 2 * X[:, 0] + (flaw == "nearly") * 1e-5 * X[:, -1]
    elif flaw == "constant":
        X[n // 4 : n // 2 + 20, 0] = 0.1
    elif flaw == "outlier":
        X[rng.integers(n, size=2), 0] = 1e15
    elif flaw == "missing":
        X[rng.random(n) < 0.2, 0] = y[n // 2 : n // 2 + 15] = np.nan
    elif flaw == "float32":
        X[:, -1] = 1 - X[:, :-1].sum(axis=1)
        X = X.astype("f4")
    elif flaw == "huge":
        X[: n // 3, 0] *= 1e200
        X[-n // 3 :, 0] *= 1e-200
    elif flaw == "clock":
        X = (X * 1000).astype(np.int64) + 1_700_000_000_000_000_000
    return X, y if k else y[:, 0]


def assert_is_fresh(fits, i, X, y, *, tests=True, rtol=1e-10, **options):
    """The tolerance is relative to an estimate or, if that is smaller, to its classical error."""
    fresh = fastreg.fit(X, y, missing="drop", **options)
    params = np.where(fresh.aliased, np.nan, fresh.params.T).T
    scale = np.fmax(
        abs(params), fastreg.solve(fresh.moments, intercept=options.get("intercept", True)).stderr
    )
    scale = np.fmax(
        scale,
        1e-3
        * np.nanmax(np.append(abs(params), 1e-290))
        * (not fresh.df_residual or np.min(fresh.sigma) < 1e-9),
    )
    assert_array_equal(np.isnan(fits.params[i]), np.isnan(params))
    assert not (abs(fits.params[i] - params) > rtol * scale).any(), (i, fits.params[i], params)
    assert_allclose(fits.r2[i], fresh.r2, rtol=1e-9, atol=1e-12)
    if tests:
        assert (fits.nobs[i], fits.df_residual[i]) == (fresh.nobs, fresh.df_residual)
    if tests and not np.min(fresh.sigma) < 1e-9:
        assert_allclose(fits.sigma[i], fresh.sigma, rtol=rtol)
        assert_allclose(fits.stderr[i], fresh.stderr, rtol=1e-7 if "se" in options else rtol)
    return fresh


def has_rows(X, y, w):
    return (~np.isnan(np.c_[X, y]).any(axis=1) & (True if w is None else w > 0)).sum()


def weights_for(seed, n, kind):
    rng = np.random.default_rng(seed + 1)
    return {None: None, "mild": rng.integers(0, 4, n) * 0.5, "wild": 10.0 ** rng.integers(-9, 9, n)}[kind]


OPTIONS = st.sampled_from([{}, {}, {"intercept": False}, {"ridge": 2.0}])
WEIGHTS = st.sampled_from([None, None, "mild", "wild"])


@settings(max_examples=150)
@given(
    st.integers(0, 999),
    st.integers(1, 9),
    st.sampled_from(FLAWS),
    WEIGHTS,
    OPTIONS,
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_every_group_is_a_fresh_fit(seed, p, flaw, weighting, options, k, shuffled):
    sizes = [1, 2, p + 1, p + 2, 30, 70, 400 * (seed % 2) + 3]
    g = np.repeat(np.arange(len(sizes)), sizes)
    g = np.random.default_rng(seed).permutation(g) if shuffled else g
    (X, y), w = flawed(seed, len(g), p, flaw, k), weights_for(seed, len(g), weighting)
    fits = fastreg.fit(X, y, weights=w, by=g, missing="drop", **options)
    for i in range(len(sizes)):
        own, own_w = g == i, None if w is None else w[g == i]
        if has_rows(X[own], y[own], own_w):
            fresh = assert_is_fresh(fits, i, X[own], y[own], weights=own_w, **options)
            assert_array_equal(fits[i].aliased, fresh.aliased)
        else:
            assert fits.nobs[i] == 0 and np.isnan(fits.params[i]).all() and i not in fits


WINDOWS = [
    Window(12),
    Window(7, min_rows=1),
    Window(),
    Window(halflife=3),
    Window(20, halflife=2.5, min_rows=8),
]


@settings(max_examples=120)
@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from(FLAWS),
    WEIGHTS,
    OPTIONS,
    st.sampled_from(WINDOWS),
    st.booleans(),
)
def test_every_window_is_a_fresh_fit(seed, p, flaw, weighting, options, window, grouped):
    assume(
        (flaw, weighting) != ("nearly", "wild")
    )  # past condition 1e8, where `fit` is no oracle for 11 digits
    n = 90
    (X, y), w = flawed(seed, n, p, flaw), weights_for(seed, n, weighting)
    g = np.random.default_rng(seed).integers(2, size=n) * grouped
    fits = fastreg.fit(X, y, weights=w, by=g if grouped else None, window=window, missing="drop", **options)
    least = window.min_rows or window.size or len(fits.names) + 1
    for t in range(n):
        rows = np.flatnonzero(g[: t + 1] == g[t])[-(window.size or n) :]
        own_w = None if w is None else w[rows]
        if window.halflife:
            own_w = (1 if w is None else own_w) * 0.5 ** (np.arange(len(rows))[::-1] / window.halflife)
        assert fits.nobs[t] == has_rows(X[rows], y[rows], own_w)
        if fits.nobs[t] < least:
            assert np.isnan(fits.params[t]).all()
        else:
            assert_is_fresh(fits, t, X[rows], y[rows], weights=own_w, tests=not window.halflife, **options)


@pytest.mark.parametrize(
    "window", [Window(300), Window(20_000, min_rows=9), Window(), Window(halflife=50_000)]
)
@pytest.mark.parametrize("flaw", ["outlier", "missing", "nearly"])
def test_long_series_at_any_thread_count(window, flaw):
    X, y = flawed(1, 200_000, 2, flaw)
    fits = fastreg.fit(X, y, window=window, missing="drop")
    assert_array_equal(fits.params, fastreg.fit(X, y, window=window, missing="drop", threads=1).params)
    for t in [*range(300, 200_000, 9973), 65_535, 65_536, 80_000, 199_999]:
        rows = slice(max(0, t + 1 - (window.size or 10**6)), t + 1)
        w = window.halflife and 0.5 ** (np.arange(t + 1)[::-1] / window.halflife)
        if fits.nobs[t] >= (window.min_rows or window.size or 4):
            assert_is_fresh(fits, t, X[rows], y[rows], weights=w, tests=not window.halflife)


@pytest.mark.parametrize(("groups", "p"), [(3, 2), (200_000, 2), (3, 25)])
def test_many_batches_at_any_thread_count(groups, p):
    n = 1_200_000 if p < 9 else 60_000
    (X, y), w = flawed(2, n, p, "missing"), weights_for(2, n, "mild")
    g = np.random.default_rng(0).integers(groups, size=n)
    fits, single = (fastreg.fit(X + 50, y, weights=w, by=g, missing="drop", threads=t) for t in (4, 1))
    assert_array_equal(fits.stderr, single.stderr)
    for i in np.flatnonzero(fits.nobs)[:: groups // 20 + 1]:
        own = g == fits.keys[i]
        fresh, one = assert_is_fresh(fits, i, X[own] + 50, y[own], weights=w[own]), fits[fits.keys[i]]
        assert one.moments.dropped == fresh.moments.dropped
        if fresh.df_residual:
            assert_allclose(one.aic, fresh.aic, rtol=1e-10)


@pytest.mark.parametrize("se", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("options", [{}, {"intercept": False}])
@pytest.mark.parametrize("weighting", [None, "mild"])
def test_robust_errors(se, options, weighting):
    g = np.repeat(np.arange(5), [40, 40, 40, 6, 40])
    (X, y), w = flawed(3, len(g), 3, "none", 2), weights_for(5, len(g), weighting)
    X[1, 0], X[40:80, 2], X[80:120, 1], X[130, 0] = 1e9, np.arange(40) == 3, 7.0, np.nan
    fits = fastreg.fit(X, y, weights=w, by=g, se=se, missing="drop", **options)
    for i in range(5):
        fresh = assert_is_fresh(
            fits, i, X[g == i], y[g == i], weights=w if w is None else w[g == i], se=se, **options
        )
        units = fresh.stderr[:, None] * fresh.stderr
        assert_allclose(fits[i].stderr, fresh.stderr, rtol=1e-7)
        assert_allclose(fits[i].cov / units, fresh.cov / units, atol=1e-6)


def shops(n=600):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "kind": rng.choice(list("abc"), n), "w": rng.uniform(1, 2, n)}
    )
    data["shop"], data["year"] = rng.choice(["north", "=1+1", "Zürich", "10"], n), rng.choice([9, 10], n)
    return data.assign(y=data.x * data.year + rng.normal(size=n))


@pytest.mark.parametrize("source", ["polars", "lazy", "csv", "parquet", "dask"])
def test_every_source_agrees(source, tmp_path):
    data, options = shops(), {"by": ["shop", "year"], "weights": "w", "se": "HC3"}
    data.loc[5, "shop"] = None
    data.to_csv(tmp_path / "csv.csv", index=False), data.to_parquet(tmp_path / "parquet.parquet")
    others = {
        "polars": pl.from_pandas(data),
        "lazy": pl.from_pandas(data).lazy(),
        "dask": dd.from_pandas(data, 7),
    }
    other = others.get(source, tmp_path / f"{source}.{source}")
    ours, theirs = (fastreg.lm("y ~ poly(x, 2) + kind", each, **options) for each in (data, other))
    assert list(theirs.keys) == list(ours.keys)
    assert list(ours.keys) == sorted(set(zip(data.dropna().shop, data.dropna().year, strict=True)))
    assert_allclose(theirs.stderr, ours.stderr, rtol=1e-10)
    assert_allclose(theirs.residuals(other), data.y - ours.predict(data), atol=1e-10)


@pytest.mark.parametrize(
    "labels",
    [
        [10, 9, -3],
        [2.5, -1.0, 10.0],
        [True, False],
        ["b", "10", "9", "B"],
        np.array(["2024-03-01", "2023-01-09"], "M8[D]"),
        [2**63 + 1, 2**63 + 2],
    ],
)
def test_keys_keep_their_type_and_sort_by_value(labels, tmp_path):
    labels, (X, y) = np.array(labels), flawed(0, 24, 1, "none")
    fits = fastreg.fit(X, y, by=np.resize(labels, 24))
    fits.save(tmp_path / "model.json")
    for each in (fits, fastreg.load(tmp_path / "model.json")):
        assert each.keys.tolist() == np.sort(labels).tolist()
        assert_allclose([each[key].params for key in each.keys], fits.params)
        assert_allclose([each[key].params for key in each.keys.tolist()], fits.params)


@pytest.mark.parametrize(
    ("formula", "blank"),
    [
        ("y ~ x + kind", {"(Intercept)", "kindb", "kindc"}),
        ("y ~ w + x * kind", {"(Intercept)", "x", "kindb", "kindc", "x:kindb", "x:kindc"}),
        ("y ~ x + x:kind", {"x", "x:kindb", "x:kindc"}),
        ("y ~ 0 + kind + x", {"kinda"}),
        ("y ~ 0 + factor(year) + kind + x", {"factor(year)9", "factor(year)10", "kindb", "kindc"}),
    ],
)
def test_an_absent_reference_level(formula, blank):
    data = shops().query("shop != 'north' or kind != 'a'")
    with pytest.warns(FitWarning, match="Of 4 groups, 1 has NaN estimates") as caught:
        fits = fastreg.lm(formula, data, by="shop")
    assert len(caught) == 1 and np.isnan(fits.stderr).any(axis=1).tolist() == [False, False, False, True]
    assert {name for name, value in zip(fits.names, fits.params[3], strict=True) if np.isnan(value)} == blank
    north = data.query("shop == 'north'")
    assert_allclose(fits.predict(north), fastreg.lm(formula, north).predict(north))
    with pytest.warns(FitWarning, match="Some rows are NaN"):
        assert np.isnan(fits.predict(north.assign(kind="a"))).all()
    rolling = fastreg.lm(formula, pd.concat([shops(), north]), window=60)
    assert np.isnan(rolling.params[-1]).tolist() == np.isnan(fits.params[3]).tolist()
    assert not np.isnan(rolling.params[599]).any()


def test_tables_predictions_and_saving(tmp_path):
    data = shops()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fits = fastreg.lm("cbind(y, w) ~ x + offset(x)", data, by="shop", se="HC1")
        fastreg.lm("y ~ x", data, window=30)
    fresh = fastreg.lm("cbind(y, w) ~ x + offset(x)", data[data.shop == "north"], se="HC1")
    table = (
        pd.DataFrame(fits.table(level=0.9))
        .query("shop == 'north'")
        .drop(columns="shop")
        .reset_index(drop=True)
    )
    pd.testing.assert_frame_equal(table, pd.DataFrame(fresh.table(level=0.9)), rtol=1e-9)
    assert pl.DataFrame(fits.table())["shop"].dtype == pl.String
    fits.save(tmp_path / "model.json")
    new = {"x": [1.0, 2.0, np.nan, 3.0], "shop": ["north", "mars", "north", None]}
    for back in (fastreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fits))):
        assert_array_equal(back.pvalues, fits.pvalues)
        assert back["north"].summary() == fresh.summary() and repr(back) == repr(fits)
        with pytest.warns(FitWarning, match="group has no fit"):
            assert_allclose(back.predict(new), [fresh.predict({"x": [1.0]})[0], *[[np.nan] * 2] * 3])
    arrays = fastreg.fit(data[["x"]], data.y, by=data[["shop", "year"]])
    assert list(arrays.table())[:3] == ["shop", "year", "term"]
    residuals = arrays.residuals(data[["x"]], data.y, by=data[["shop", "year"]])
    assert_allclose(residuals, data.y - arrays.predict(data, by=[data.shop, data.year]), atol=1e-12)


def test_windows_by_row():
    data = shops().astype({"shop": object})
    data.loc[7, "shop"] = None
    fits = fastreg.lm("y ~ x", data, window=20, by="shop")
    assert list(pl.DataFrame(fits.table()).columns[:3]) == ["shop", "row", "term"] and fits.nobs[7] == 0
    assert_allclose(fits.residuals(data), data.y - fits.params[:, 0] - fits.params[:, 1] * data.x, atol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(fits)).params, fits.params)
    through_0 = fastreg.lm("y ~ 0 + x", data, window=9)
    assert_allclose(through_0.residuals(data), data.y - through_0.params[:, 0] * data.x, atol=1e-12)
    with pytest.warns(FitWarning, match="none has 1,000 complete rows"):
        fastreg.lm("y ~ x", data, window=1000)
    fading = fastreg.lm("y ~ x", data, window=Window(halflife=9))
    assert np.isnan(fading.pvalues).all() and "not precision weights" in repr(fading)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: fastreg.lm("y ~ x", d, window=9, se="HC1"), 'se="HC1" cannot be used with window'),
        (lambda d: fastreg.lm("y ~ x", d, by="shop", cluster="year"), "cluster cannot be used with by"),
        (lambda d: fastreg.lm("y ~ x | year", d, by="shop"), "absorbed effects cannot be used with by"),
        (
            lambda d: fastreg.fit(d.x, d.y, by=d.shop, solver=fastreg.Optim()),
            r"Optim\(\) cannot be used with by",
        ),
        (lambda d: fastreg.lm("y ~ x", d, window=9).predict(d), "cannot predict"),
        (lambda d: fastreg.lm("y ~ x", d, window=9).save("never.json"), "cannot be saved"),
        (lambda d: fastreg.lm("y ~ x", pl.from_pandas(d).lazy(), window=9), "in memory"),
        (lambda d: fastreg.lm("y ~ x", d, window=2.5), "window is 2.5"),
        (lambda d: Window(5, min_rows=6), "only 5 rows"),
        (lambda d: fastreg.lm("y ~ x", d, by=d.shop), "pass the column's name"),
        (lambda d: fastreg.lm("y ~ x", d, by="shop")["mars"], "no group 'mars'"),
        (lambda d: fastreg.fit(d.x, d.y, by=d.shop).predict(d.x), "Pass by="),
        (lambda d: fastreg.fit(d.x, d.y.mask(d.index == 4), by=d.shop), "row 4"),
        (
            lambda d: fastreg.fit(d.x, d.y.mask(d.index == 4, np.inf), window=9, missing="drop"),
            "inf in row 4",
        ),
        (lambda d: fastreg.fit(d.x, d.y, weights=-d.w, by=d.shop), "negative"),
        (lambda d: fastreg.fit(d.x[:0], d.y[:0], by=d.year[:0]), "no rows"),
        (lambda d: fastreg.fit(np.ones((600, 3000)), d.y, by=d.index), "limit is 16"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call(shops())


def test_the_command_line(tmp_path, capsys):
    data, path, model = shops(), str(tmp_path / "shops.csv"), str(tmp_path / "model.json")
    data.to_csv(path, index=False)
    assert (
        main(["fit", path, "y ~ x", "--by", "shop", "--save", model, "--plot", str(tmp_path / "a.png")]) == 0
    )
    table, fits = pl.read_csv(capsys.readouterr().out.encode()), fastreg.lm("y ~ x", data, by="shop")
    assert table["shop"].to_list()[::2] == ["10", "'=1+1", "Zürich", "north"]
    assert_allclose(table["stderr"], fits.stderr.ravel())
    assert main(["predict", model, path]) == 0
    assert_allclose(pl.read_csv(capsys.readouterr().out.encode())["fit"], fits.predict(data))


def test_plots_show_the_estimates():
    from matplotlib.figure import Figure

    def drawn(fit, *term):
        ax = fastreg.plot.coefficients(fit, *term, ax=Figure().subplots())
        return ax.lines[0].get_ydata(), [tick.get_text() for tick in ax.get_xticklabels()]

    data = shops()
    fit, groups, rolling = (
        fastreg.lm("y ~ x + kind", data, **more) for more in ({}, {"by": "shop"}, {"window": 99})
    )
    assert_array_equal(drawn(fit, "kind")[0], fit.params[2:])
    assert drawn(fit, "kind")[1] == ["b", "c"] and drawn(groups)[1] == list(groups.keys)
    assert_array_equal(drawn(groups)[0], groups.params[:, 1])
    assert_array_equal(drawn(rolling, "kindc")[0], rolling.params[:, 3])


def test_groups_are_counted_before_they_take_much_memory(monkeypatch):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"2,300 groups .* the limit is 16 GiB"):
        fastreg.fit(rng.normal(size=(2300, 1000)), np.ones(2300), by=np.arange(2300))
    x, y, by = *rng.normal(size=(2, 500)), np.arange(500) % 100
    expected = fastreg.fit(x, y, by=by).stderr
    monkeypatch.setattr(stack, "MAX_VALUES", 5000)
    assert_array_equal(fastreg.fit(x, y, by=by).stderr, expected)
