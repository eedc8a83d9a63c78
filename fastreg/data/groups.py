"""The groups that `by` makes: their labels as the user had them, in sorted order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastreg.data.columns import KINDS, TIME_KINDS, Column, Labels, from_objects, kind_of
from fastreg.data.key import CombinedKey
from fastreg.support.records import Record, read_names, read_value, require

NO_GROUP = -1


class Numbered(NamedTuple):
    """The groups of some of the rows, in order of arrival."""

    key: CombinedKey
    kinds: list[str | None]  # of each column

    @classmethod
    def of(cls, columns: Sequence[Column]) -> tuple[Numbered, np.ndarray]:
        """Also gives each row's code."""
        key = CombinedKey(len(columns))
        return cls(key, list(map(kind_of, columns))), key.number(*columns)

    def absorb(self, other: Numbered) -> np.ndarray:
        """Add the other's groups, and return the code that each of them has here."""
        for place, kind in enumerate(other.kinds):
            if self.kinds[place] is None or kind == "label":
                self.kinds[place] = kind
        return self.key.absorb(other.key)


class Groups:
    """A group's place is its position in sorted order: by value, and for text by code point."""

    def __init__(self, names: Sequence[str], numbered: Numbered) -> None:
        self.names, self.key = tuple(names), numbered.key
        self.kinds = [kind or "label" for kind in numbered.kinds]
        self._values, ranks = zip(*map(self._column, range(len(names))), strict=True)
        own_codes = self.key.codes()
        by_column = [rank[codes] for rank, codes in zip(ranks, own_codes, strict=True)]
        self.codes = np.lexsort(by_column[::-1]) if len(names) > 1 else _inverse(by_column[0])  # by place
        self._own_codes = [codes[self.codes] for codes in own_codes]

    def _column(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """By its own codes, one column's values and their ranks."""
        values = _values(self.key, column, self.kinds[column])
        if values.dtype != object:
            return values, _inverse(np.argsort(values, kind="stable"))
        return values, _inverse(np.array(sorted(range(len(values)), key=values.tolist().__getitem__), int))

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def places(self) -> np.ndarray:
        """By code. A negative code gives NO_GROUP."""
        return np.append(_inverse(self.codes), [NO_GROUP, NO_GROUP]).astype(np.int32)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Each key's labels, by place."""
        return {
            name: values[codes]
            for name, values, codes in zip(self.names, self._values, self._own_codes, strict=True)
        }

    def find(self, columns: Sequence[Column]) -> np.ndarray:
        """Each row's place."""
        return self.places.take(self.key.find(*columns))

    def place_of(self, labels: Sequence[object]) -> int:
        def column(label: object) -> Column:
            if isinstance(label, int | str):
                return Labels(np.zeros(1, np.int32), [label])
            if isinstance(label, np.generic):
                return np.array([label])
            return from_objects(np.fromiter([label], object), "A group's label")

        return int(self.find(list(map(column, labels)))[0])

    def to_record(self) -> Record:
        labels = [
            np.array(self.key.column_labels(column), object)[codes].tolist()
            for column, codes in enumerate(self._own_codes)
        ]
        return {"names": list(self.names), "kinds": self.kinds, "labels": labels}

    @classmethod
    def from_record(cls, record: Record) -> Groups:
        labels = read_value(record, "labels", list)
        names, kinds = read_names(record, "names", len(labels)), read_names(record, "kinds", len(labels))
        require(names and kinds and set(kinds) <= set(KINDS), "keys")
        require(all(type(each) is list and len(each) == len(labels[0]) for each in labels), "labels")
        require(all(set(map(type, each)) <= {int, str} for each in labels), "labels")
        key = CombinedKey(len(labels))
        key.number(*(Labels(np.arange(len(each)), each) for each in labels))
        groups = cls(names or (), Numbered(key, list(kinds or ())))
        require(np.array_equal(groups.codes, np.arange(len(labels[0]))), "order of groups")
        return groups


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(permutation), np.int64)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def _values(key: CombinedKey, column: int, kind: str) -> np.ndarray:
    """From the labels' spellings back to values of their kind."""
    if kind in ("number", "code") and key.is_whole(column):
        return key.tokens(column).copy()
    texts = list(map(str, key.column_labels(column)))
    if kind in TIME_KINDS:
        return np.array(texts, "M8")
    if kind == "label":
        return np.array(texts, object)
    if kind == "logical":
        return np.array(texts, object) == "TRUE"
    numbers = np.array(texts, float)
    if len(np.unique(numbers)) == len(numbers) and not all(text.lstrip("-").isdecimal() for text in texts):
        return numbers
    return np.array([int(text) if text.lstrip("-").isdecimal() else float(text) for text in texts], object)
