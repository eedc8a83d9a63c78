"""Functions that make a factor, or choose its reference level."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from fastreg.data.columns import LOGICAL_LEVELS, Labels
from fastreg.data.key import Key, label_text
from fastreg.formula.errors import TooFewValuesError
from fastreg.formula.functions.base import Function, Options, Value
from fastreg.formula.syntax import Call, Name, deparse
from fastreg.support.messages import listing

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope


_CODINGS = {"Sum", "Helmert", "Poly", "Diff", "sum", "helmert", "poly", "SAS"}


class AsFactor(Function):
    names: ClassVar[tuple[str, ...]] = ("as.factor",)
    makes_factor = True

    def apply(self, scope: Scope) -> Value:
        labels = scope.labels(self.x)
        # A copy of the levels makes booleans an ordinary factor, which has only the levels that occur.
        return labels._replace(levels=list(LOGICAL_LEVELS)) if labels.levels is LOGICAL_LEVELS else labels

    def _named_first(self, levels: list[str], reference: object) -> list[str]:
        if reference is None:
            return levels
        first = label_text(reference)
        if first not in levels:
            raise self._no_such_level(levels)
        return [first, *(level for level in levels if level != first)]

    def _nth_first(self, levels: list[str], position: object) -> list[str]:
        if not isinstance(position, float | bool) or position not in range(1, len(levels) + 1):
            raise self._no_such_level(levels)
        return self._named_first(levels, levels[int(position) - 1])

    def _no_such_level(self, levels: list[str]) -> TooFewValuesError:
        return TooFewValuesError(
            f"{self.text} names a reference level that is not in the data. "
            f"Choose from {listing(levels)}, in quotes."
        )


class FactorOf(AsFactor):
    names = ("factor",)
    options: ClassVar[Options] = {"levels": None, "ref": None}

    def apply(self, scope: Scope) -> Value:
        levels = self.chosen["levels"]
        if levels is None:
            return super().apply(scope)
        if not isinstance(levels, list):
            raise ValueError(f'formula has {self.text}. Write levels = c("a", "b"), or ref = "b".')
        # As in R, a label that is not listed is missing: its code is negative.
        distinct = {label_text(level): level for level in levels}
        return Labels(Key(list(distinct)).find(scope.labels(self.x)), list(distinct.values()), declared=True)

    def reorder(self, levels: list[str]) -> list[str]:
        return self._named_first(levels, self.chosen["ref"])


class Relevel(AsFactor):
    names = ("relevel",)
    options: ClassVar[Options] = {"ref": ...}

    def reorder(self, levels: list[str]) -> list[str]:
        reference = self.chosen["ref"]
        if isinstance(reference, float):  # R takes a number here as a position
            return self._nth_first(levels, reference)
        return self._named_first(levels, reference)


class Contrasts(AsFactor):
    names = ("C",)
    options: ClassVar[Options] = {"ref": None, "base": None}

    def __init__(self, call: Call) -> None:
        for node in call.arguments[1:]:
            coding = node.name if isinstance(node, Name) else node.function if isinstance(node, Call) else ""
            if coding in _CODINGS or coding.startswith("contr."):
                raise ValueError(
                    f"formula has {deparse(call)}, but factors have treatment contrasts only, and "
                    f"{coding} would be another model. Use factor(), and Fit.contrast for other comparisons."
                )
        super().__init__(call)

    def reorder(self, levels: list[str]) -> list[str]:
        if self.chosen["base"] is not None:
            return self._nth_first(levels, self.chosen["base"])
        return self._named_first(levels, self.chosen["ref"])
