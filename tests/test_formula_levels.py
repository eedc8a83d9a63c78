"""Which text becomes a factor, and the order of its levels."""

import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import lm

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
