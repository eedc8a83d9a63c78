"""Splines, choices, calendars, subsets and weights as expressions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.data.batch import dense
from fastreg.formula.functions import quantiles
from fastreg.results.fit import model_of
from tests.reference import DATA, needs_data, read_json

CASES = read_json("r_panel/expected.json").get("formulas", {})


def table(n=300):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.gamma(2, size=n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    return data.assign(y=np.sin(data.x) + rng.normal(size=n), year=rng.integers(1995, 2005, n))


def columns(fit, new):
    return (
        model_of(fit)
        .encoder.predictors(new)
        .fold(lambda batch: dense(batch.X), lambda *parts: np.vstack(parts))
    )


@needs_data
@pytest.mark.parametrize("source", [pd.read_csv, str])
@pytest.mark.parametrize("name", CASES)
def test_r_agrees(name, source):
    case = CASES[name]
    fit = fastreg.lm(case["formula"], data := source(DATA / "r_panel" / case["csv"]))
    assert (list(fit.names), fit.nobs) == (case["names"], case["nobs"])
    assert_allclose([fit.params, fit.stderr], [case["estimate"], case["stderr"]], rtol=1e-9)
    fitted = fit.predict(data)[case["rows"]]
    if "mean(wt)" in case["formula"]:  # R's predict takes the mean of the new rows, where ours is stored
        wt = pd.read_csv(DATA / "r_panel" / case["csv"]).wt
        fitted += fit.params[-1] * (wt.mean() - wt[case["rows"]].mean())
    assert_allclose(fitted, case["fitted"], rtol=1e-9)


@settings(max_examples=40)
@given(
    st.integers(0, 99), st.sampled_from([0, 1e6, -3]), st.sampled_from([1, 15]), st.sampled_from([2, 1 << 15])
)
def test_knots_are_exact_quantiles(seed, offset, digits, most):
    x = np.random.default_rng(seed).normal(size=400).round(digits) + offset
    data = dd.from_pandas(pd.DataFrame({"x": x, "y": np.where(x > offset + 1, np.nan, x * x)}), 3)
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(quantiles, "_MOST_DISTINCT", most)
        fit = fastreg.lm("y ~ ns(x, 3)", data)
    (learned,) = model_of(fit).encoder.design.learned.values()
    assert_allclose(learned, np.quantile(x, [0, 1, 1 / 3, 2 / 3]), rtol=1e-13, atol=1e-13)


def test_splines_span_what_they_should(tmp_path):
    data, new = table(), {"x": [-5.0, 2.0, 30.0]}
    powers = "y ~ x + I(x^2) + I(x^3) + I(pmax(x - 1, 0)^3) + I(pmax(x - 3, 0)^3)"
    assert_allclose(
        fastreg.lm("y ~ bs(x, knots = c(3, 1))", data).predict(new), fastreg.lm(powers, data).predict(new)
    )
    fastreg.lm("y ~ ns(x, df = 4)", data).save(tmp_path / "model.json")
    natural = fastreg.load(tmp_path / "model.json")
    assert_allclose(natural.predict(data[:3]), natural.predict(data)[:3])
    for ends in ([-3, -2, -1, data.x.min()], [data.x.max(), 20, 21, 40]):
        assert_allclose(np.ptp(np.diff(natural.predict({"x": ends})) / np.diff(ends)), 0, atol=1e-12)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize(
    "term", ["ns(x, 5)", "bs(x, 6)", "bs(x, knots = c(2, 3))", "ns(x, knots = c(2, 2.5, 3))"]
)
def test_a_knot_on_the_boundary(term):
    data = table().assign(x=lambda d: d.x.clip(2, 3))
    fit = fastreg.lm(f"y ~ {term}", data)
    assert np.isfinite(columns(fit, {"x": [1, 2, 2.5, 3, 4]})).all() and np.isfinite(fit.predict(data)).all()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("ifelse(z > 0, log(z), NA)", lambda d: np.log(d.z.where(d.z > 0))),
        ("pmin(x, z, 1)", lambda d: np.minimum(d.x, d.z).clip(None, 1)),
        ("round(x, 1)", lambda d: d.x.round(1)),
        ("I(ifelse(z > 0, NA, year) %in% c(1999, NA))", lambda d: (d.z > 0) | (d.year == 1999)),
        ("sign(z)", lambda d: np.sign(d.z)),
        ("I((x - mean(x)) / sd(x) * pi)", lambda d: (d.x - d.x.mean()) / d.x.std() * np.pi),
        ("ifelse(g == 'a', 'yes', 'no')", lambda d: d.g == "a"),
        ("ifelse(z > 0, TRUE, x > 2)", lambda d: (d.z > 0) | (d.x > 2)),
        ("cut(year, c(-Inf, 1999, Inf))", lambda d: d.year > 1999),
        ("cut(year, c(1995, 1999, 2004), right = FALSE, include.lowest = TRUE)", lambda d: d.year >= 1999),
        ("cut(year, 3, labels = FALSE)", lambda d: pd.cut(d.year, 3, labels=False) + 1),
    ],
)
def test_values(term, expected):
    data = table()
    assert_allclose(columns(fastreg.lm(f"y ~ {term}", data), data)[:, 0], expected(data), atol=1e-14)


def test_names_are_rs():
    data = table()
    assert fastreg.lm("y ~ 0 + cut(year, 2, dig.lab = 5)", data).names[0].endswith(")(1995,1999.5]")
    crossed = fastreg.lm("y ~ interaction(g, year > 2000)", data).names
    assert [name.partition(")")[2] for name in crossed[1:]] == [
        "b.FALSE",
        "c.FALSE",
        "a.TRUE",
        "b.TRUE",
        "c.TRUE",
    ]
    with pytest.warns(fastreg.FitWarning, match="response"):
        assert fastreg.lm("y ~ g * y", data).names == ("(Intercept)", "gb", "gc", "y:gb", "y:gc")
    kept = fastreg.lm("y ~ x + offset(z) - offset(z)", data)
    assert_array_equal(kept.params, fastreg.lm("y ~ x + offset(z)", data).params)
    assert_allclose(
        fastreg.lm("y ~ I(2 * pi)", data.assign(pi=data.x / 2)).coef, fastreg.lm("y ~ x", data).coef
    )


@pytest.mark.parametrize("source", ["pandas", "polars", "arrow", "parquet", "csv"])
def test_the_calendar_is_the_columns_own(source, tmp_path):
    at = pd.Series(pd.date_range("2023-12-30", periods=4000, freq="37min", tz="America/New_York"))
    data = pd.DataFrame({"at": at.mask(at.index == 5), "y": np.sin(np.arange(4000))})
    data.to_parquet(tmp_path / "a.parquet"), data.to_csv(tmp_path / "a.csv", index=False)
    others = {"pandas": data, "polars": pl.from_pandas(data), "arrow": pa.table(data)}
    other, clock = others.get(source, tmp_path / f"a.{source}"), data["at"].dt
    fit = fastreg.lm("y ~ year(at) + month(at) + weekday(at) + hour(at)", other)
    assert_array_equal(columns(fit, other), np.c_[clock.year, clock.month, clock.day_of_week + 1, clock.hour])


@pytest.mark.parametrize("source", ["frame", "csv", "dask"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ log(z) + g", {"se": "HC3"}),
        ("y ~ x | g", {"cluster": "year"}),
        ("y ~ x", {"by": "g"}),
        ("y ~ x", {"folds": 3}),
    ],
)
def test_a_subset_is_a_smaller_table(source, formula, options, tmp_path):
    data = table()
    data.loc[data.z < -1, "g"], data.loc[3, "z"] = "unused", np.nan
    data.to_csv(tmp_path / "a.csv", index=False)
    other = {"frame": data, "csv": tmp_path / "a.csv", "dask": dd.from_pandas(data, 4)}[source]
    small = data[data.z > 0].assign(w=lambda d: 1 / d.x)
    fit = fastreg.lm(formula, other, subset="z > 0", weights="1/x", missing="raise", **options)
    expected = fastreg.lm(formula, small, weights="w", **options)
    fit.save(tmp_path / "model.json")
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(
        fastreg.load(tmp_path / "model.json").residuals(other), expected.residuals(small), atol=1e-9
    )
    if "folds" in options:
        assert_allclose(fit.cv.by_fold, expected.cv.by_fold)


def test_constants_come_before_the_subset_and_a_columns_name_wins():
    data = table().assign(**{"1/x": 2.0})
    fit = fastreg.lm("y ~ I(x - mean(x))", data, subset="x > mean(x)", weights="1/x")
    assert (
        fit.moments.weight == 2 * (data.x > data.x.mean()).sum() and "subset = x > mean(x)" in fit.summary()
    )
    assert_allclose(fit.predict({"x": [data.x.mean()]}), fit.intercept)
    assert fit.update(data).nobs == 2 * fit.nobs


def test_unseen_levels_can_be_nan():
    fit, new = fastreg.lm("y ~ x * g", table()), {"x": [1, 1], "g": ["new", "b"]}
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [True, False]
    assert np.isnan(fit.predict_interval(new, unseen="nan").upper).tolist() == [True, False]
    with pytest.raises(ValueError, match='unseen="nan"'):
        fit.predict(new)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, r"lag\(\), which formulas do not have. Compute"),
        ("y ~ np.log(x)", {}, "Did you mean 'log'"),
        ("y ~ C(g, Sum)", {}, "treatment contrasts only"),
        ("y ~ ns(x, df = 0)", {}, "whole df from 1"),
        ("y ~ bs(x, knots = 99)", {}, "knot outside"),
        ("y ~ hour(x)", {}, "dates or times"),
        ("y ~ cut(x, c(1, 1))", {}, "distinct breaks"),
        ("y ~ x", {"subset": "year"}, "not TRUE or FALSE"),
        ("y ~ x", {"subset": "year > 3000"}, "true in no row"),
        ("y ~ x", {"subset": "year = 2000"}, "subset='year = 2000' names no column"),
        ("y ~ x", {"weights": "1/hours"}, "no column 'hours'"),
        ("y ~ I(1/(year - 2000))", {"subset": "year >= 2000"}, f"in row {table().year.eq(2000).argmax()},"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastreg.lm(formula, table(), **options)


def test_plots_of_levels_and_of_descents():
    from matplotlib.figure import Figure

    data = table()
    fit = fastreg.lm("y ~ x * g", data, subset="z > -1")
    ax = fastreg.plot.line(fit, data, ax=Figure().subplots())
    for line, level in zip(ax.lines, "abc", strict=True):
        assert_allclose(line.get_ydata(), fit.predict({"x": line.get_xdata(), "g": [level] * 200}))
    with pytest.raises(fastreg.DivergenceError) as caught:
        fastreg.fit(data.x, data.y, solver=fastreg.GradientDescent(1.0, 50))
    slow, ax = fastreg.fit(data.x, data.y, solver=fastreg.GradientDescent(1e-3, 50)), Figure().subplots()
    fastreg.plot.descent(caught.value, label="$1", axes=ax), fastreg.plot.descent(slow, label="slow", axes=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$1", "slow", "minimum"]
    assert (np.diff(ax.lines[0].get_ydata())[1:] > 0).all()
    assert_allclose(ax.lines[1].get_ydata(), fastreg.fit(data.x, data.y).rss / 600)


@pytest.mark.parametrize("unit", [1e-305, 1e-155, 1e162, 1e307])
@pytest.mark.parametrize("term", ["ns(x, 3)", "bs(x, 5)"])
def test_splines_do_not_depend_on_the_unit(term, unit):
    x, new = np.arange(-9.0, 11), np.array([-12, 0.5, 13])
    plain, scaled = (fastreg.lm(f"y ~ {term}", {"x": x * each, "y": np.sin(x / 3)}) for each in (1, unit))
    assert_allclose(scaled.params, plain.params, rtol=1e-10)
    assert_allclose(scaled.predict({"x": new * unit}), plain.predict({"x": new}), rtol=1e-10)
