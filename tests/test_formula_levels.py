"""Which text becomes a factor, and the order of its levels."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastreg import FitWarning, lm

# Each is as R sorts it with ICU's English collation.
ORDERS = [
    ["Étain", "Zinc"],
    ["etain", "Etain", "étain", "Étain", "Eu"],
    ["cote", "coté", "côte", "côté"],
    ["é", "è", "ê", "ë"],
    ["Ad", "Æble", "Af", "Đa", "Dz", "Łódź", "Lz", "od", "œuf", "of", "Ore", "Øre", "Oz"],
    ["Strasse", "Straße", "Strast"],
    ["_x", "-1", "(a)", "+1", "<5", ">5", "$5", "1", "10+", "5-10", "a"],
    ["a b", "a c", "a_b", "a-b", "a.b", "a1", "aa"],
]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("order", ORDERS, ids=lambda order: ascii(order[0]))
@pytest.mark.filterwarnings("ignore:.*differ only in case")
def test_text_sorts_as_in_r(order, form):
    levels = [unicodedata.normalize(form, level) for level in order]
    fit = lm("y ~ 0 + g", {"g": levels[::-1] * 2, "y": np.arange(2.0 * len(levels))})
    assert list(fit.names) == [f"g{level}" for level in levels]


def test_labels_compare_with_text_and_with_each_other():
    data = {"a": ["p", "q", "r", None, "p", "s"], "b": ["p", "p", "r", "r", None, "t"], "y": range(6)}
    for expression, truth in {
        "a == b": [1, 0, 1, np.nan, np.nan, 0],
        "'p' != a": [0, 1, 1, np.nan, 0, 1],
        "a %in% c('q', 's', 'z')": [0, 1, 0, 0, 0, 1],
    }.items():
        fit = lm(f"y ~ I({expression})", data)
        assert_allclose(fit.predict(data), fit.intercept + fit.coef[0] * np.array(truth))


POWERS = [str(46 + 2 * step) for step in range(89)]


def text_column(values, repeats=3):
    return pd.DataFrame({"hp": list(values) * repeats, "y": np.sin(np.arange(len(values) * repeats))})


STRAY = text_column([*POWERS[:32], "?", *POWERS[32:]])


@pytest.mark.parametrize("formula", ["y ~ hp", "y ~ .", "y ~ I(hp)"])
@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: pl.from_pandas(frame).lazy()]
)
def test_a_word_among_many_numbers_is_named(formula, convert):
    with pytest.raises(ValueError, match=r"89 different numbers, but also '\?' in row 32\..*factor\("):
        lm(formula, convert(STRAY))


def test_a_stray_is_found_in_any_row_and_among_any_number_of_values(tmp_path):
    data = text_column(POWERS, 4000)
    data.loc[[200_001, 300_000], "hp"] = ["n/a", "?"]
    with pytest.raises(ValueError, match=r"'n/a' in row 200001\."):
        lm("y ~ hp", data)
    with pytest.raises(ValueError, match=r"'\?' in row 1\."):
        lm("y ~ hp", text_column(["0.5", "?", *map(str, np.arange(6000) / 7)], 1))
    STRAY.to_parquet(tmp_path / "cars.parquet")
    with pytest.raises(ValueError, match=r"'\?' in .*cars\.parquet"):
        lm("y ~ hp", tmp_path / "cars.parquet")


@pytest.mark.filterwarnings("error")
def test_asking_for_a_factor_overrides_the_check():
    declared = STRAY.astype({"hp": "category"}), pl.from_pandas(STRAY).cast({"hp": pl.Enum(["?", *POWERS])})
    fits = [lm(f"y ~ {call}(hp)", STRAY) for call in ("factor", "as.factor", "C")]
    assert [fit.rank for fit in [*fits, *(lm("y ~ hp", data) for data in declared)]] == [90] * 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "3+"],
        ["0.5", "1", "2"],
        ["K", *map(str, range(1, 13))],
        [str(year) for year in range(1980, 2020)],
        [f"{7 * code:05}" for code in range(40)],
        [*POWERS[:20], *(f"model {number}" for number in range(20))],
    ],
    ids=lambda labels: labels[-1],
)
def test_ordinary_labels_are_a_factor(labels):
    assert lm("y ~ hp", text_column(labels)).rank == len(labels)


@pytest.mark.parametrize("values", [POWERS, [f"${price},200.50" for price in POWERS]])
def test_many_numbers_as_text_are_a_factor_with_a_warning(values):
    with pytest.warns(FitWarning, match=r"numbers as text.*89 levels.*factor\(hp\)") as caught:
        fit = lm("y ~ hp", text_column(values))
    assert (fit.rank, len(caught)) == (89, 1)
