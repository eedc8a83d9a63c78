"""Factors that are made from numbers, or from other factors."""

from __future__ import annotations

from functools import total_ordering
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastreg.data.columns import MISSING_CODE, Labels
from fastreg.data.key import CombinedKey, label_text, level_values
from fastreg.data.schema import MAX_COLUMNS
from fastreg.formula.collation import alphabetical
from fastreg.formula.errors import too_wide
from fastreg.formula.functions.base import Function, Learning, Options, Value
from fastreg.formula.functions.quantiles import learn_quantiles
from fastreg.formula.syntax import Call

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope


class Cut(Function):
    """A value outside the breaks is missing. Given their number of intervals, it learns the data's range."""

    names = ("cut",)
    options: ClassVar[Options] = {
        "breaks": ...,
        "labels": None,
        "include.lowest": False,
        "right": True,
        "dig.lab": 3.0,
    }
    can_learn = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.breaks, labels = self.numbers_of("breaks") or [0.0], self.chosen["labels"]
        self.count = len(self.breaks) - 1 or self.breaks[0]
        if len(set(self.breaks)) < len(self.breaks) or self.count not in range(
            2 if self.learns() else 1, MAX_COLUMNS
        ):
            raise ValueError(
                f"formula has {self.text}. "
                f"Give distinct breaks, or a number of intervals from 2 to {MAX_COLUMNS - 1:,}."
            )
        if labels not in (None, False) and not (isinstance(labels, list) and len(labels) == self.count):
            raise ValueError(
                f"formula has {self.text}. Give one label for each of the {self.count:g} intervals."
            )
        self.digits = self.whole("dig.lab", 1, 15)

    def learns(self) -> bool:
        return len(self.breaks) == 1

    def learn(self) -> Learning[list[float]]:
        least, most = yield from learn_quantiles(self.text, [0, 1])
        if least == most:
            raise ValueError(f"{self.text} needs two different values. Leave it out.")
        return [least, most]

    def accepts(self, constants: list[float]) -> bool:
        return len(constants) == 2 and constants[0] < constants[1]

    def apply(self, scope: Scope) -> Value:
        breaks, x, right = np.array(self.breaks), scope.numbers(self.x), self.chosen["right"]
        if self.learns():
            least, most = scope.learned[self.text]
            breaks = np.linspace(least, most, int(self.count) + 1)
            breaks[[0, -1]] += np.array([-1, 1]) * (most - least) / 1000
        edges = (
            breaks.astype(np.float32) if x.dtype == np.float32 else breaks
        )  # a stored 0.1 equals a typed one
        codes = edges.searchsorted(x, "left" if right else "right") - 1
        if self.chosen["include.lowest"]:
            codes[x == edges[0 if right else -1]] = 0 if right else self.count - 1
        codes[(codes < 0) | (codes >= self.count)] = MISSING_CODE
        if (labels := self.chosen["labels"]) is False:
            return np.where(codes < 0, np.nan, codes + 1.0)
        levels = (
            list(map(label_text, labels)) if isinstance(labels, list) else self._intervals(breaks.tolist())
        )
        return Labels(codes, levels, declared=True)

    def _intervals(self, breaks: list[float]) -> list[str]:
        """With as many digits as tell the breaks apart."""
        for digits in range(self.digits, 18):
            texts = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in breaks]
            if len(set(texts)) == len(texts):
                break
        opening, closing = "(]" if self.chosen["right"] else "[)"
        names = [f"{opening}{low},{high}{closing}" for low, high in pairwise(texts)]
        if self.chosen["include.lowest"]:
            names[0] = f"[{names[0][1:]}"
            names[-1] = f"{names[-1][:-1]}]"
        return names


@total_ordering
class _Crossed:
    """A level of an interaction. These sort with their first part changing fastest."""

    def __init__(self, text: str, parts: list[Any]) -> None:
        self.text, self.parts = text, parts

    def __str__(self) -> str:
        return self.text

    def _rank(self) -> list[Any]:
        return [alphabetical(part) if isinstance(part, str) else part for part in reversed(self.parts)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Crossed) and self.parts == other.parts

    def __lt__(self, other: _Crossed) -> bool:
        return self._rank() < other._rank()


class Interaction(Function):
    names = ("interaction",)
    options: ClassVar[Options] = {"sep": ".", "drop": False}  # a fit drops unused levels either way
    is_variadic = True
    makes_factor = True

    def apply(self, scope: Scope) -> Value:
        columns, key = [scope.labels(node) for node in self.operands], CombinedKey(len(self.operands))
        codes = key.number(*columns)
        if len(key) > MAX_COLUMNS + 1:
            raise too_wide(self.text)
        rows = np.empty(len(key) + 2, np.intp)
        rows[codes] = np.arange(len(codes))
        texts, ranks = [], []
        for column in columns:
            places = column.codes[rows[:-2]]
            values = level_values(column.levels, places)
            texts.append(list(map(label_text, values)))
            ranks.append(places.tolist() if column.declared else values)
        names = map(str(self.chosen["sep"]).join, zip(*texts, strict=True))
        return Labels(codes, [_Crossed(name, parts) for name, *parts in zip(names, *ranks, strict=True)])
