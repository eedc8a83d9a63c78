"""Where a column's labels meet a formula's levels. Two labels are the same if their text is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastreg.data.columns import LOGICAL_LEVELS, Column, as_labels
from fastreg.formula.syntax import value_text
from fastreg.kernels.blocks import MISSING_CODE

ABSENT_CODE = -1


class Found(NamedTuple):
    """The levels of a column, by their text."""

    present: dict[str, str | float | bool]  # each with its value, by which numbers sort
    declared: dict[str, None]  # every level in its chosen order, or nothing if none was chosen


def find_levels(column: Column, levels: list[str]) -> np.ndarray:
    """Each row's place in `levels`, as int32: ABSENT_CODE for any other label, and MISSING_CODE for none."""
    labels, places = as_labels(column), {level: place for place, level in enumerate(levels)}
    codes = [places.get(value_text(label), ABSENT_CODE) for label in labels.levels]
    return labels.lookup(codes, MISSING_CODE, np.int32)


def present_levels(column: Column, rows: np.ndarray) -> Found:
    """The levels in the rows of a mask, which must leave out missing ones. Booleans always have both."""
    labels = as_labels(column)
    if labels.levels is LOGICAL_LEVELS:
        present = LOGICAL_LEVELS
    else:
        present = [labels.levels[code] for code in np.flatnonzero(np.bincount(labels.codes[rows]))]
    declared = dict.fromkeys(map(value_text, labels.levels)) if labels.declared else {}
    return Found({value_text(label): label for label in present}, declared)


def label_in_row(column: Column, row: int) -> str:
    """For messages."""
    labels = as_labels(column)
    return value_text(labels.levels[labels.codes[row]])
