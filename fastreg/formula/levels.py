"""The levels that a factor is found to have, in one run of rows or in many."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastreg.data.columns import LOGICAL_LEVELS, Column, Labels, Levels, take
from fastreg.data.key import Key, as_labels, label_text, level_values


class Found(NamedTuple):
    present: dict[str, object]  # by text, each with its value, by which numbers sort
    # Each list of levels whose order was chosen, with the places in it of those that are present.
    declared: list[tuple[Levels, dict[str, int]]]

    def absorb(self, other: Found) -> None:
        self.present.update(other.present)
        for levels, places in other.declared:
            known = next((each for each in self.declared if _same_levels(each[0], levels)), None)
            if known is None:
                self.declared.append((levels, places))
            else:
                known[1].update(places)

    def in_declared_order(self) -> list[str]:
        """Where parts of the data declare different lists, the first to list a level places it."""
        texts = list(self.present)
        if len(self.declared) == 1 and len(places := self.declared[0][1]) == len(texts):
            return sorted(texts, key=places.__getitem__)
        key = Key(texts)
        codes = np.concatenate(
            [key.find(Labels(np.arange(len(levels)), levels)) for levels, _ in self.declared]
        )
        return list(dict.fromkeys([*(texts[code] for code in codes[codes >= 0]), *texts]))


def present_levels(column: Column, rows: np.ndarray) -> Found:
    """The levels in the rows of a mask, which must leave out missing ones. Booleans always have both."""
    labels, key = as_labels(column if rows.all() else take(column, rows)), Key()
    if labels.levels is LOGICAL_LEVELS:
        return Found({label_text(level): level for level in LOGICAL_LEVELS}, [])
    codes = key.number(labels)
    places = np.empty(len(key), labels.codes.dtype)
    places[codes] = labels.codes
    values = level_values(labels.levels, places)
    texts = [value if type(value) is str else label_text(value) for value in values]
    declared = [(labels.levels, dict(zip(texts, places.tolist(), strict=True)))] if labels.declared else []
    return Found(dict(zip(texts, values, strict=True)), declared)


def look_alikes(levels: Iterable[str]) -> tuple[str, str] | None:
    """The first two that a reader would take for one. In short codes, such as Aa and aa, case is meant."""
    seen: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level)
        if (first := seen.setdefault(plain.casefold() if len(plain) > 4 else plain, level)) != level:
            return first, level
    return None


def label_in_row(column: Column, row: int) -> str:
    """For messages."""
    labels = as_labels(take(column, slice(row, row + 1)))
    return label_text(level_values(labels.levels, labels.codes)[0])


def _same_levels(a: Levels, b: Levels) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return a is b or (type(a) is type(b) and np.array_equal(a, b))  # type: ignore[arg-type]
    return a is b or a == b
