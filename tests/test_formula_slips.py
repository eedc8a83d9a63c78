"""Formulas and data that cannot be what was meant say so."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastreg import lm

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
