"""Absorbed effects, against explicit dummies."""

import pickle

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg import FitWarning, lm
from fastreg.absorb import solve
from tests.panels import Textbook, panel

each = pytest.mark.parametrize
DATA = panel()


@each("weights", [None, "w"])
@each("keys", ["a", "ab", "ba", "abc", "cab"])
@each("levels", [(60, 12, 5), (250, 150, 3), (200, 40, 30)])
def test_random_panels_match_dummies(levels, keys, weights):
    data = panel(len(keys), levels=levels)
    fit, right = (
        lm(f"y ~ x + u | {' + '.join(keys)}", data, weights=weights),
        Textbook(data, ["x", "u"], list(keys), weights),
    )
    assert_allclose(fit.params, right.coef, rtol=1e-10)
    assert (fit.nobs, fit.singletons, fit.df_residual) == (right.n, len(data) - right.n, right.df)
    assert_allclose(fit.cov, right.classical(), rtol=1e-8)
    assert_allclose(fit.within_r2, right.within_r2, rtol=1e-10)
    assert_allclose(fit.residuals(right.data), right.residuals, atol=1e-7)
    assert_allclose(fit.predict(right.data), right.data.y - right.residuals, atol=1e-7)


@each("terms", ["x + u", "x * g", "poly(x, 2) + offset(u)", "0 + g", "1"])
def test_it_is_the_fit_with_factors(terms):
    fit = lm(f"cbind(y, y2) ~ {terms} | a + b", DATA, weights="w")
    plain = lm(f"cbind(y, y2) ~ {terms} + 1 + factor(a) + factor(b)", DATA, weights="w")
    for name in fit.names:
        assert_allclose(fit[name], plain[name], rtol=1e-8)
    for statistic in ("r2", "adj_r2", "sigma", "loglik", "aic", "bic"):
        assert_allclose(getattr(fit, statistic), getattr(plain, statistic), rtol=1e-9)
    assert_allclose(fit.predict(DATA), plain.predict(DATA), atol=1e-8)
    assert_allclose(
        fit.effects["b"]["effect"][:12],
        [0, *(plain.by_name[f"factor(b){b}"][0] for b in range(1, 12))],
        atol=1e-8,
    )
    assert "a (60 levels), b (12 levels)" in fit.summary()


def test_singletons_go_one_after_another():
    chain = DATA[:3].assign(a=[100, 100, 101], b=[0, 50, 50])
    fit = lm("y ~ x | a + b", pd.concat([chain, DATA]))
    assert (fit.singletons, fit.nobs, fit.moments.dropped) == (3, 600, 0) and "3 singletons" in fit.summary()
    assert_allclose(fit["x"], lm("y ~ x | a + b", DATA)["x"], rtol=1e-9)
    with pytest.raises(ValueError, match="All 600 rows are alone"):
        lm("y ~ x | t", DATA)


def test_missing_values_and_zero_weights_count_before_singletons():
    data = panel(3, levels=(200, 12)).astype({"a": float})
    data.loc[:30, "x"], data.loc[31:50, "a"], data.loc[51:70, "w"], data.loc[71:80, "site"] = (
        np.nan,
        np.nan,
        0,
        np.nan,
    )
    fit, clean = (lm("y ~ x | a + b", rows, weights="w", cluster="site") for rows in (data, data[81:]))
    assert (fit.nobs, fit.singletons) == (clean.nobs, clean.singletons)
    assert_allclose(fit["x"], clean["x"], rtol=1e-8)
    with pytest.raises(ValueError, match=r"'x' is missing .* row 0"):
        lm("y ~ x | b", data, missing="raise")


@each("unit", [1e-150, 1e-9, 1, 1e12])
@each("dtype", ["f8", "f4"])
def test_what_the_effects_explain_is_aliased(unit, dtype):
    unit = max(unit, 1e-20) if dtype == "f4" else unit
    data = DATA.assign(
        fixed=(np.sin(DATA.a) * unit).astype(dtype),
        both=((np.sin(DATA.a) + np.cos(DATA.b) + 5) * unit).astype(dtype),
    )
    with pytest.warns(FitWarning, match="absorbed effects.*'fixed', 'both'"):
        fit = lm("y ~ fixed + x + both | a + b", data)
    assert_array_equal(fit.aliased, [True, False, True])
    assert_allclose(fit["x"], lm("y ~ x | a + b", data)["x"], rtol=1e-9)
    assert np.isfinite(fit.predict(data)).all()


@each(("term", "options"), [("I((a == 3) * (b > 5))", {"cluster": "a"}), ("I(1 * (t == 3))", {"se": "HC0"})])
def test_an_error_that_rests_on_one_cluster_or_row_is_nan(term, options):
    options = {"se": "HC0"} | options
    fit, plain = (
        lm(f"y ~ x + {term} {keys}", DATA, **options) for keys in ("| a + b", "+ factor(a) + factor(b)")
    )
    assert np.isnan(fit.stderr[1]) and "Some are NaN" in fit.summary()
    assert_allclose(fit.stderr, plain.stderr[1:3], rtol=1e-7)
    two_stages = lm(f"y ~ x + {term} | a + b | price ~ z1", DATA, **options)
    assert_array_equal(np.isnan(two_stages.stderr), [False, True, False])


def test_a_dummy_for_one_cluster_that_the_effects_explain_hides_no_error():
    with pytest.warns(FitWarning, match="Aliased"):
        fit = lm("y ~ I(a == 3) + x | a + b", DATA, cluster="a")
    assert_allclose(fit["x"], lm("y ~ x | a + b", DATA, cluster="a")["x"], rtol=1e-7)


def test_an_exact_fit_is_called_one():
    fit = lm("I(2 * x + a + sin(b)) ~ x | a + b", DATA, cluster="a")
    assert fit.sigma == 0 and "The fit is exact" in fit.summary()
    assert_allclose(fit.params, [2], rtol=1e-12)


def chain(workers):
    """Each worker links only two neighbouring firms, so the effects follow from one long path."""
    rng, a = np.random.default_rng(0), np.repeat(np.arange(workers), 4)
    b = a + np.tile([0, 0, 1, 1], workers)
    x = rng.normal(size=len(a)) + np.sqrt(b)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "c": rng.integers(0, 3, len(a)),
            "x": x,
            "y": np.round((x + b / 9 + rng.normal(size=len(a))) * 1024) / 1024,
        }
    )


@each("shift", [0, 1e9])
def test_a_poorly_connected_panel(shift):
    data = chain(30_000)
    fit = lm("y ~ x | a + b", data.assign(y=data.y + shift).sample(frac=1, random_state=0))
    x, y = (
        np.diff(data[name].to_numpy().reshape(-1, 2))[:, 0] for name in "xy"
    )  # on a path, each cell has its own mean
    assert_allclose(fit.params, [x @ y / (x @ x)], rtol=1e-10)
    assert_allclose(fit.rss, ((y - x * fit.params) ** 2).sum() / 2, rtol=1e-9)


def test_a_poorly_connected_panel_with_three_keys():
    data = chain(300)
    right = Textbook(data, ["x"], list("abc"))
    fit = lm("y ~ x | a + b + c", data, se="HC0")
    assert_allclose(fit.params, right.coef, rtol=1e-10)
    assert_allclose(fit.cov, right.paired(np.eye(right.n)), rtol=1e-7)
    assert "upper bound" in fit.summary()


def test_a_solver_that_stops_short_is_an_error(monkeypatch):
    monkeypatch.setattr(solve, "_PATIENCE", -1)
    with pytest.raises(ValueError, match="did not converge"):
        lm("y ~ x | a + b + c", DATA)


def test_rows_with_no_effect_are_nan():
    apart = pd.concat([DATA, DATA.assign(a=DATA.a + 100, b=DATA.b + 100), DATA[:1].assign(a=999)])
    fit = lm("y ~ x | a + b", apart)
    with pytest.warns(FitWarning, match="never saw") as caught:
        fitted = fit.predict({"x": [1.0] * 5, "a": [0, 100, 0, 999, -5], "b": [3, 103, 103, 0, 0]})
    assert_array_equal(np.isnan(fitted), [False, False, True, True, True])
    assert len(caught) == 1 and fit.df_residual == 1200 - 1 - (120 + 24 - 2)
    effects = dict(zip(*fit.effects["b"].values(), strict=True))
    assert effects[0] == effects[100] == 0


def test_nested_and_combined_keys():
    data = DATA.assign(region=DATA.a // 10, cell=DATA.g + DATA.b.astype(str))
    assert_allclose(lm("y ~ x | region + a + b", data)["x"], lm("y ~ x | a + b", data)["x"], rtol=1e-9)
    combined = lm("y ~ x | a + g^b", data)
    assert_allclose(combined["x"], lm("y ~ x | a + cell", data)["x"], rtol=1e-9)
    assert combined.effects["g^b"]["level"][:3] == ["p_0", "p_1", "p_2"]


def in_files(data, folder, suffix):
    for start in range(0, len(data), 250):
        getattr(data[start : start + 250], f"to_{suffix}")(folder / f"{start:04}.{suffix}", index=False)
    return folder


SOURCES = {
    "polars": lambda data, _: pl.from_pandas(data),
    "lazy": lambda data, _: pl.from_pandas(data).lazy(),
    "csv": lambda data, folder: in_files(data, folder, "csv"),
    "parquet": lambda data, folder: in_files(data, folder, "parquet"),
    "dask": lambda data, _: dd.from_pandas(data, npartitions=5),
    "categories": lambda data, _: data.astype({"a": "category", "b": "category"}),
    "shuffled": lambda data, _: data.sample(frac=1, random_state=1),
}


@each("kind", SOURCES)
@each(
    "options",
    [
        {"cluster": ["a", "site"]},
        {"se": fastreg.DriscollKraay(3, "site")},
        {"se": fastreg.NeweyWest(40, "t", "g")},
    ],
)
@each("formula", ["y ~ x + g | a", "y ~ x | a + b + c^g | price ~ z1 + z2"])
def test_every_source_agrees(formula, options, kind, tmp_path):
    data = panel(5, levels=(200, 12, 3)).assign(b=lambda d: "firm " + d.b.astype(str))
    data.loc[7, "x"] = np.nan
    fit, right = (lm(formula, rows, weights="w", **options) for rows in (SOURCES[kind](data, tmp_path), data))
    assert_allclose(fit.params, right.params, rtol=1e-10)
    assert_allclose(fit.stderr, right.stderr, rtol=1e-7)
    assert (fit.nobs, fit.singletons, fit.df_residual, fit.moments.dropped) == (
        right.nobs,
        right.singletons,
        right.df_residual,
        1,
    )
    assert fit.effects["a"]["level"] == right.effects["a"]["level"]


@each("rows", [DATA, panel(1, 200_000, (30_000, 900, 7))], ids=["small", "large"])
def test_threads_change_nothing(rows):
    one, many = (lm("y ~ x | a + b + c", rows, cluster="a", threads=threads) for threads in (1, 4))
    assert one["x"] == many["x"]


def test_saved_and_pickled(tmp_path):
    fit = lm("y ~ x | a + g^c + b | price ~ z1", DATA, cluster="a")
    fit.save(tmp_path / "m.json")
    for back in (fastreg.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
        assert back.summary() == fit.summary()
        assert_array_equal(back.predict(DATA.drop(columns=["y", "z1"])), fit.predict(DATA))
        assert_array_equal(back.effects["g^c"]["effect"], fit.effects["g^c"]["effect"])


def test_anova_between_absorbed_fits():
    small, large = lm("y ~ x | a", DATA), lm("y ~ x + u | a", DATA)
    assert_allclose(large.anova(small)["f"][1], large["u"].t ** 2, rtol=1e-9)
    plain = [lm(f"y ~ x + {keys}", DATA) for keys in ("factor(a) + factor(b)", "factor(a)")]
    assert_allclose(
        lm("y ~ x | a + b", DATA).anova(small)["f"][1], plain[0].anova(plain[1])["f"][1], rtol=1e-9
    )


@each(
    ("call", "message"),
    [
        (lambda fit: fit.influence(DATA), "leverage"),
        (lambda fit: fit.predict_interval(DATA), "absorbed"),
        (lambda fit: fastreg.solve(fit.moments), "absorbed"),
        (lambda fit: lm("y ~ x", DATA).moments + fit.moments, "absorbed"),
        (lambda _: lm("y ~ x | a", DATA, se="HC3"), "HC3.*leverage"),
        (lambda _: lm("y ~ x | factor(a)", DATA), "need no factor"),
        (lambda _: lm("y ~ x | a | b", DATA), "too many"),
        (lambda _: lm("y ~ x | firm", DATA), "firm"),
        (lambda _: lm("y ~ x | a", DATA[:0]), "row"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(lm("y ~ x | a", DATA))


def test_plots_show_what_the_effects_leave():
    fit, within = lm("y ~ x | a", DATA), DATA[["x", "y"]] - DATA.groupby("a")[["x", "y"]].transform("mean")
    axes = fastreg.plot.line(fit, DATA)
    assert_allclose(axes.collections[0].get_offsets(), within, atol=1e-9)
    assert_allclose(axes.lines[0].get_ydata(), axes.lines[0].get_xdata() * fit.params, atol=1e-9)
    points = fastreg.plot.diagnostics(fit, DATA)[0, 0].collections[0].get_offsets()
    assert_allclose(points, np.c_[fit.predict(DATA), fit.residuals(DATA)], atol=1e-9)
    plt.close("all")


@pytest.mark.parametrize("rows", [30, 200_000])
@pytest.mark.parametrize("left", ["y", "cbind(y, z)"])
def test_predictions_beside_a_column_that_the_effects_explain(rows, left):
    rng, g = np.random.default_rng(0), np.arange(rows) % 3
    data = {name: rng.normal(size=rows) for name in "xyz"} | {"g": g, "k": g * 2.0}
    new = data | {"x": np.where(g == 1, np.nan, data["x"]), "k": data["k"] + (np.arange(rows) == 5)}
    expected = lm(f"{left} ~ x | g", data).predict(new)
    expected[5] = np.nan
    with pytest.warns(FitWarning, match="Aliased"):
        fit = lm(f"{left} ~ x + k | g", data)
    with pytest.warns(FitWarning, match="does not determine"):
        assert_allclose(fit.predict(new), expected, atol=1e-12)
