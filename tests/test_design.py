"""The Design as an interface: its record, and the batches that it encodes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastreg import FitWarning, lm
from fastreg.data.batch import dense, row_number
from fastreg.data.columns import Chunk, Labels
from fastreg.formula.design import Design

ROW = np.arange(50)
GROUP = Labels(ROW % 3, ["a", "b", "c"])


def design_of(terms, **fields):
    record = {
        "formula": f"y ~ {terms}",
        "dot": [],
        "weights": None,
        "kinds": {"total": "number", "x": "number", "g": "label"},
        "learned": {"scale(total)": [1.0, 2.0]},
        "levels": {"g": ["a", "b", "c"], "factor(total > 1)": ["FALSE", "TRUE"]},
    }
    return Design.from_record(Design("", []).to_record() | record | fields)


def encoded(design, total):
    chunk = Chunk({"total": total, "x": np.cos(ROW), "g": GROUP}, len(ROW), 0, row_number)
    return design.encode(chunk, observed=False, drop=True)


MULTIPLES = [
    "I(total*2.54)", "I(total/1000)", "I(-total)", "I(2 * (total/3) * sqrt(2) / 10^3)", "scale(total)",
    "total:g", "g:I(-total/2)", "as.numeric(total)",
]  # fmt: skip
OTHERS = [
    "I(total^2)", "log(total)", "total:x", "I(total*x)", "I(total*total)", "I(1/total)", "I(total + x)",
    "I(total %/% 2)", "poly(total, 2, raw = TRUE)", "total:x:g", "factor(total > 1)", "g",
]  # fmt: skip


@pytest.mark.parametrize("term", MULTIPLES)
@pytest.mark.parametrize(("dtype", "rounding"), [("f8", None), ("f4", 2.0**-24), ("f2", 2.0**-11)])
def test_a_multiple_carries_its_column_and_that_columns_rounding(term, dtype, rounding):
    total = (2 + np.sin(ROW)).astype(dtype)
    batch = encoded(design_of(f"x + {term}"), total)
    assert batch.unscaled[0] is None
    assert_array_equal(batch.unscaled[1], total)
    if rounding is None:
        assert batch.rounding is None
    else:
        assert_array_equal(batch.rounding, [0] + [rounding] * (batch.schema.p - 1))


@pytest.mark.parametrize("term", [*OTHERS, "total"])
def test_other_terms_carry_nothing(term):
    batch = encoded(design_of(f"x + {term}"), (2 + np.sin(ROW)).astype("f4"))
    assert (batch.unscaled, batch.rounding) == ((), None)


@pytest.mark.parametrize("term", ["`a share`", "I(100 * `a share`)", "scale(`a share`, center = F)"])
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_coarse_shares_are_aliased_in_any_units(term, dtype):
    a, b = 0.3 + np.sin(ROW) / 9, 0.3 + np.cos(ROW) / 9
    data = {"y": np.sin(ROW * ROW), "a": a, "b": b, "a share": (1 - a - b).astype(dtype)}
    with pytest.warns(FitWarning, match="Aliased"):
        assert lm(f"y ~ a + b + {term}", data).rank == 3


def test_a_record_survives_json_and_keeps_its_order_of_levels():
    design = design_of("g + scale(total)", levels={"g": ["c", "b", "a"]})
    back = Design.from_record(json.loads(json.dumps(design.to_record())))
    assert back == design
    assert back.schema.names == ("gb", "ga", "scale(total)")
    assert_array_equal(dense(encoded(back, ROW * 1.0).X).T, [ROW % 3 == 1, ROW % 3 == 0, (ROW - 1) / 2])


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": None}, {"formula": "y ~ ("}, {"formula": "y ~ poly(x, 2)"}, {"dot": "x"}, {"weights": 0},
        {"keys": [1]}, {"kinds": {"x": []}}, {"kinds": {"x": "colour"}}, {"learned": []},
        {"learned": {"scale(total)": [1.0]}}, {"learned": {"scale(total)": [1.0, "2"]}},
        {"levels": {"g": ["a"]}}, {"levels": {"g": ["a", "a"]}}, {"levels": {"g": [[], []]}}, {"other": 1},
    ],
    ids=str,
)  # fmt: skip
def test_a_bad_record_is_a_value_error(fields):
    with pytest.raises(ValueError, match=r"design|formula"):
        design_of("scale(total)", **fields)
