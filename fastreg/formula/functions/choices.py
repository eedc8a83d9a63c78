"""Functions that choose among values, row by row."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastreg.data.columns import MISSING_CODE, Labels, is_missing, kind_of, logical
from fastreg.data.key import Key
from fastreg.formula.functions.base import Function, Options, Value
from fastreg.formula.syntax import Node

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope


class IsMissing(Function):
    names = ("is.na",)

    def apply(self, scope: Scope) -> Value:
        value = scope.value(self.x)
        is_column = isinstance(value, Labels) or (isinstance(value, np.ndarray) and value.ndim)
        return is_missing(value if is_column else scope.numbers(self.x, value))  # type: ignore[arg-type]


class Extreme(Function):
    names = ("pmin", "pmax")
    options: ClassVar[Options] = {"na.rm": False}
    is_variadic = True

    def apply(self, scope: Scope) -> Value:
        least, most = (np.fmin, np.fmax) if self.chosen["na.rm"] else (np.minimum, np.maximum)
        return reduce(least if self.call.function == "pmin" else most, map(scope.floats, self.operands))


class IfElse(Function):
    """The result is text if either branch is, and booleans if both are."""

    names = ("ifelse",)
    expressions = ("test", "yes", "no")

    def apply(self, scope: Scope) -> Value:
        test = scope.numbers(self.x)
        branches = [(node, scope.value(node, quietly=True)) for node in self.operands[1:]]
        kinds = {_kind(value) for _, value in branches} - {None}
        if "label" in kinds:
            key = Key()
            yes, no = (key.number(_as_labels(scope, *branch)) for branch in branches)
            codes = np.where(is_missing(test), MISSING_CODE, np.where(test != 0, yes, no))
            return Labels(codes, list(map(str, key.labels())))
        yes, no = (scope.floats(*branch) for branch in branches)
        values = np.where(is_missing(test), np.nan, np.where(test != 0, yes, no))
        return logical(values != 0, np.isnan(values)) if kinds == {"logical"} else values


def _kind(value: Value) -> str | None:
    if isinstance(value, str | bool | float):
        return {str: "label", bool: "logical"}.get(type(value), "number" if value == value else None)
    if isinstance(value, Labels):
        return kind_of(value)
    return "logical" if value.dtype.kind == "b" else "number"


def _as_labels(scope: Scope, node: Node, value: Value) -> Labels:
    return (
        Labels(np.zeros(scope.rows, np.int8), [value])
        if isinstance(value, str)
        else scope.labels(node, value)
    )
