"""One rule says when two labels are the same."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg
from fastreg.data.columns import Labels, Texts
from fastreg.data.key import CombinedKey, Key, label_text
from fastreg.readers.series import read_array

integers = st.one_of(
    st.integers(-3, 40), st.integers(-(2**63), 2**63 - 1), st.integers(0, 9).map(lambda n: n << 40)
)
texts = st.one_of(
    st.text("07-a\0é", max_size=3),
    st.text("ab", min_size=7, max_size=20),
    integers.map(str),
    st.sampled_from([2**63, -(2**63), -(2**63) - 1, 10**19, 10**19 + 1]).map(str),
)
floats = st.one_of(
    st.floats(allow_nan=False), st.integers(-3, 40).map(float), st.sampled_from([0.3, 0.1 + 0.2, 2.0**60])
)


@st.composite
def columns(draw):
    kind = draw(st.sampled_from(["int64", "uint64", "float", "texts", "levels"]))
    values = draw(
        st.lists(
            {"int64": integers, "uint64": integers.map(lambda n: n % 2**64), "float": floats}.get(kind, texts)
        )
    )
    if kind in ("texts", "levels"):
        return values, Labels(np.arange(len(values)), Texts.of(values) if kind == "texts" else values)
    return values, np.array(values, kind)


@given(st.lists(columns(), max_size=5))
def test_codes_are_equal_just_where_the_labels_texts_are(parts):
    whole, merged = Key(), Key()
    for values, column in parts:
        own, expected = Key(), list(map(label_text, values))
        local = own.number(column)
        absorbed = merged.absorb(pickle.loads(pickle.dumps(own)))[local]
        for key, codes in ((whole, whole.number(column)), (merged, absorbed), (merged, merged.find(column))):
            labels = list(map(str, key.labels()))
            assert [labels[code] for code in codes] == expected
            assert len(set(labels)) == len(key)


def test_missing_and_unseen_labels():
    key = Key(["7", "a"])
    assert key.find(np.array([7, np.nan, 8])).tolist() == [0, -2, -1]
    assert key.find(Labels(np.array([1, -1, 0]), ["b", "a"])).tolist() == [1, -2, -1]
    assert len(key) == 2


@pytest.mark.parametrize("spread", [1, 1 << 20, 1_000_003])
def test_many_levels(spread):
    values = np.random.default_rng(0).integers(0, 300_000, 700_000) * spread
    key, codes = Key(), pd.factorize(values)[0]
    assert (key.number(values) == codes).all()
    assert (key.find(Labels(np.arange(len(values)), Texts.of(list(map(str, values))))) == codes).all()


def test_combined_labels_across_parts():
    first, second = CombinedKey(3), CombinedKey(3)
    words = Labels(np.array([0, 1, 0, -1]), ["a", "b"])
    assert first.number(words, np.array([1, 1, 1, 1]), np.array([5, 5, 5, 5])).tolist() == [0, 1, 0, -2]
    local = second.number(words, np.array([2.0, 1, 1, 1]), np.array([5, 5, 6, 5]))
    assert first.absorb(second)[local[:3]].tolist() == [2, 1, 3]
    assert first.labels() == [("a", 1, 5), ("b", 1, 5), ("a", 2, 5), ("a", 1, 6)]


@pytest.mark.parametrize(
    ("labels", "count"),
    [([0.3, 0.1 + 0.2, 1, 2], 3), ([2.0**60, 2.0**60 + 256, 1, 1], 3), (["7", "7.0", "a", "a"], 3)],
)
def test_factors_and_clusters_agree(labels, count):
    data = {"y": np.sin(np.arange(12) ** 2), "g": labels * 3}
    assert fastreg.lm("y ~ factor(g)", data).rank == count
    assert f"in {count} groups" in fastreg.lm("y ~ 1", data, cluster="g").summary()


@pytest.mark.parametrize("odd", ["é", None, np.nan, b"a", "\ud800"], ids=repr)
def test_many_objects_are_the_labels_that_few_are(odd):
    few = np.array(["a", "7", odd, "a", ""], object)
    expected, found = (Key().number(read_array(each, "g")) for each in (few, np.tile(few, 20_000)))
    assert found.tolist() == expected.tolist() * 20_000
