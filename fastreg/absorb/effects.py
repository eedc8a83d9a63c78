"""The effects that were absorbed from each column, which a model keeps."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastreg.data.columns import Column, Labels
from fastreg.data.key import CombinedKey
from fastreg.kernels import buffers
from fastreg.kernels.levels import QUAD
from fastreg.support.records import Record, read_array, read_value, require

_PROBE_NOISE = 1e-4  # the probe's values are about 1 where they are not 0
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")


@dataclass(frozen=True)
class Effects:
    """Levels run on from one key to the next.

    table : (levels + 1, padded columns): each column's effects, about `shift`. The last row is NaN.
    components : by level, equal where a chain of rows connects them, and -1 for a level with no row left.
    probe : by level, random effects that add up to 0 in every fitted row, or nothing with under three keys.
    rank : of all the dummies. With more than two keys it is an upper bound.
    means : of the columns, before absorbing.
    """

    names: list[str]
    keys: list[CombinedKey]
    shift: np.ndarray
    table: np.ndarray
    components: np.ndarray
    probe: np.ndarray
    rank: int
    singletons: int
    means: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.keys)])

    @cached_property
    def _ties_all_levels(self) -> bool:
        """Whether every combination of known levels has an effect."""
        if not 0 <= self.components.min() == self.components.max():
            return False
        by_key = np.split(self.probe, self.firsts[1:-1]) if len(self.probe) else []
        return sum(map(np.min, by_key)) > -_PROBE_NOISE and sum(map(np.max, by_key)) < _PROBE_NOISE

    def level_counts(self) -> list[int]:
        return [
            int(np.count_nonzero(self.components[start:stop] >= 0)) for start, stop in pairwise(self.firsts)
        ]

    def of_columns(self, columns: list[int]) -> Effects:
        table = new_table(len(self.components), len(columns))
        table[:, : len(columns)] = self.table[:, columns]
        return replace(self, shift=self.shift[columns], table=table, means=self.means[columns])

    def codes(self, columns: tuple[Column, ...]) -> np.ndarray:
        """(keys, rows), from the keys' columns in order. The first is -1 where there is no effect."""
        given = iter(columns)
        codes = np.array(
            [key.find(*(next(given) for _ in range(key.columns))) for key in self.keys], np.int32
        )
        if self._ties_all_levels:
            codes[0, codes.min(axis=0) < 0] = -1
            return codes
        levels = np.maximum(codes, 0) + self.firsts[:-1, None]
        components = self.components[levels]
        known = (codes >= 0).all(axis=0) & (components[0] >= 0) & (components == components[0]).all(axis=0)
        if len(self.probe):
            known &= abs(self.probe[levels].sum(axis=0)) < _PROBE_NOISE
        codes[0, ~known] = -1
        return codes

    def by_level(self, slopes: np.ndarray) -> dict[str, tuple[list[int | str], np.ndarray]]:
        """For each key its sorted levels, and their effects (levels, k) in a model with these slopes.

        In each component, every key after the first has its first level at 0. An effect that still depends
        on an arbitrary choice is NaN.
        """
        p, m, firsts = len(slopes), len(self.shift), self.firsts
        values = self.table[:-1, p:m] - self.table[:-1, :p] @ slopes
        values[: firsts[1]] += self.shift[p:] - self.shift[:p] @ slopes
        values = np.column_stack([values, self.probe if len(self.probe) else np.zeros(len(values))])
        labels, orders = [key.labels() for key in self.keys], []
        for own, first in zip(labels, firsts, strict=False):
            order = first + np.array(sorted(range(len(own)), key=[*map(_sort_key, own)].__getitem__), int)
            orders.append(order[self.components[order] >= 0])
        for order in orders[1:]:
            components, places = np.unique(self.components[order], return_index=True)
            references = values[order[places]]
            values[order] -= references[np.searchsorted(components, self.components[order])]
            values[orders[0]] += references[np.searchsorted(components, self.components[orders[0]])]
        values[abs(values[:, -1]) > _PROBE_NOISE] = np.nan
        return {
            name: ([_level_name(own[code]) for code in (order - first).tolist()], values[order, :-1])
            for name, own, first, order in zip(self.names, labels, firsts, orders, strict=False)
        }

    def to_record(self) -> Record:
        return {
            "names": list(self.names),
            "levels": [[list(part) for part in zip(*key.labels(), strict=True)] for key in self.keys],
            "shift": self.shift,
            "means": self.means,
            "values": self.table[:-1, : len(self.shift)],
            "components": self.components,
            "probe": self.probe if len(self.probe) else None,
            "rank": self.rank,
            "singletons": self.singletons,
        }

    @classmethod
    def from_record(cls, record: Record, columns: int, widths: list[int]) -> Effects:
        """`widths` says how many of a table's columns make up each key."""
        keys = [CombinedKey(width) for width in widths]
        for key, parts in zip(keys, record["levels"], strict=True):
            require(all(type(label) in (int, str) for part in parts for label in part), "levels")
            key.number(*(Labels(np.arange(len(part)), part) for part in parts))
            require(0 < len(key) == len(parts[0]), "levels")
        levels, names = sum(map(len, keys)), read_value(record, "names", list)
        require(len(names) == len(keys) and all(type(name) is str for name in names), "names")
        table = new_table(levels, columns)
        table[:-1, :columns] = read_array(record, "values", levels, columns)
        components = read_array(record, "components", levels)
        require((abs(components) < 2**31).all(), "components")
        return cls(
            names,
            keys,
            read_array(record, "shift", columns),
            table,
            components.astype(np.int32),
            np.empty(0) if record["probe"] is None else read_array(record, "probe", levels),
            read_value(record, "rank", int),
            read_value(record, "singletons", int),
            read_array(record, "means", columns),
        )


def new_table(levels: int, columns: int) -> np.ndarray:
    table = buffers.aligned_zeros(levels + 1, -(-columns // QUAD) * QUAD)
    table[-1] = np.nan
    return table


def _sort_key(parts: tuple[int | str, ...]) -> list[tuple[float, str]]:
    """Numbers by value, and then text."""
    return [(part, "") if isinstance(part, int) else _text_sort_key(part) for part in parts]


def _text_sort_key(text: str) -> tuple[float, str]:
    return (float(text), text) if _NUMBER.fullmatch(text) else (math.inf, text.casefold() + text)


def _level_name(parts: tuple[int | str, ...]) -> int | str:
    return parts[0] if len(parts) == 1 else "_".join(map(str, parts))
