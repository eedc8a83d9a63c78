"""Formulas and data that cannot be what was meant say so."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastreg
from fastreg import FitWarning, lm

ROW = np.arange(50)
DATA = pd.DataFrame(
    {
        "y": np.sin(ROW * ROW),
        "a": np.sin(ROW),
        "b": np.cos(ROW),
        "w": 1.0 + ROW,
        "g": np.where(ROW % 3, "u", "v"),
    }
)


def without(**rows):
    return DATA.assign(**{name: DATA[name].mask(hidden) for name, hidden in rows.items()})


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: pl.from_pandas(frame).lazy()])
@pytest.mark.parametrize(
    ("formula", "options", "data", "message"),
    [
        ("y ~ a", {}, DATA[:0], "no rows"),
        ("y ~ g", {}, DATA[:0], "no rows"),
        ("y ~ a + g", {}, without(a=ROW >= 0), r"Column 'a' is missing in every row \(of 50\)"),
        ("y ~ a + g", {}, without(g=ROW >= 0), "Column 'g' is missing in every row"),
        ("y ~ a", {}, without(a=ROW >= 0, y=ROW >= 0), "Columns 'a', 'y' are missing in every row"),
        ("y ~ 1", {}, without(y=ROW >= 0), "Column 'y' is missing in every row"),
        ("y ~ a + b", {}, without(a=ROW < 20, b=ROW >= 20), r"'b' is missing in 30, 'a' is missing in 20\."),
        ("y ~ a + g", {}, without(y=ROW < 20, g=ROW >= 20), r"'g' is missing in 30, 'y' is missing in 20\."),
        ("y ~ poly(a, 2)", {}, without(a=ROW < 40, y=ROW >= 40), r"'poly\(a, 2\)' is missing in 40, 'y'"),
        ("y ~ a", {"weights": "w"}, without(a=ROW < 20, w=ROW >= 20), "'w' is missing in 30, 'a'"),
        ("y ~ a", {"cluster": "g"}, without(a=ROW < 20, g=ROW >= 20), "'g' is missing in 30, 'a'"),
        ("y ~ factor(g, levels = c('U', 'V'))", {}, DATA, r"'factor\(g, .*' is missing in 50"),
    ],
)
def test_no_complete_row_says_what_is_missing(formula, options, data, message, convert):
    with pytest.raises(ValueError, match=message):
        lm(formula, convert(data), **options)


def test_gaps_are_counted_over_every_batch_and_a_few_complete_rows_are_found():
    x = np.arange(600_000.0)
    data = {"y": np.where(x < 400_000, np.nan, 2 * x), "x": np.where(x < 400_000, x, np.nan)}
    with pytest.raises(ValueError, match=r"of 600,000.*'y' is missing in 400,000, 'x' is missing in 200,000"):
        lm("y ~ x", data)
    data["x"][-3:] = x[-3:]
    assert lm("y ~ x", data).nobs == 3


@pytest.mark.parametrize(
    ("formula", "same", "message"),
    [
        ("y ~ y + a", "y ~ a", "response y on the right"),
        ("exp(y) ~ a + exp(y)", "exp(y) ~ a", r"response exp\(y\) on the right"),
        ("y ~ a + a^2", "y ~ a", r"'a\^2'.*I\(a\^2\)"),
        ("y ~ a**2 + log(w)^3", "y ~ a + log(w)", r"'a\^2', 'log\(w\)\^3'.*I\(a\^2\)"),
        ("y ~ (a - 1)^2", "y ~ a - 1", r"I\(\(a - 1\)\^2\)"),
        ("y ~ (a:b)^2", "y ~ a:b", r"I\(\(a \* b\)\^2\)"),
        ("y ~ a + a:a", "y ~ a", r"'a:a'.*I\(a\^2\)"),
        ("y ~ b*a*a", "y ~ b*a", r"I\(a\^2\)"),
    ],
)
def test_a_term_that_vanishes_gives_one_warning_when_fitted(formula, same, message, tmp_path):
    with pytest.warns(FitWarning, match=message) as caught:
        fit = lm(formula, DATA, se="HC1")
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.save(tmp_path / "model.json")
        expected = lm(same, DATA).predict(DATA)
        later = (
            fastreg.load(tmp_path / "model.json"),
            pickle.loads(pickle.dumps(fit)),
            fastreg.solve(fit.moments),
        )
        for each in (fit, *later):
            assert each.predict(DATA) == pytest.approx(expected)


def test_a_second_survey_does_not_warn_again():
    x = np.arange(100_000.0)
    data = {"y": np.sin(x), "x": x, "g": np.where(x == 50_001, "rare", np.where(x % 2, "u", "v"))}
    with pytest.warns(FitWarning) as caught:
        assert lm("y ~ g + x^2", data).names[1:] == ("gu", "gv", "x")
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("formula", "slopes"),
    [("y ~ (a + b)^2", 3), ("y ~ (a + b)^3", 3), ("y ~ (a + b)*(a + b)", 3), ("y ~ a^1", 1), ("y ~ a - y", 1),
     ("y ~ a + I(a^2) + I(a*a*a)", 3), ("y ~ a*b + a*w", 5)],
)  # fmt: skip
def test_sound_formulas_are_silent(formula, slopes):
    assert len(lm(formula, DATA).coef) == slopes
    assert lm("y ~ .^2", DATA[["y", "a"]]).names[1:] == ("a",)
