"""Functions of one row at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastreg.data.columns import is_missing, logical
from fastreg.formula.functions.base import Function, Options, Value

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope

_UFUNCS: dict[str, np.ufunc] = {
    "-": np.negative, "+": np.positive, "as.numeric": np.positive, "offset": np.positive, "abs": np.abs,
    "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "floor": np.floor, "ceiling": np.ceil,
    "asinh": np.arcsinh, "sign": np.sign,
}  # fmt: skip


class Elementwise(Function):
    names = tuple(_UFUNCS)

    def apply(self, scope: Scope) -> Value:
        return _UFUNCS[self.call.function](scope.floats(self.x))

    def only_changes_units(self) -> bool:
        return _UFUNCS[self.call.function] in (np.negative, np.positive)


class Identity(Function):
    """Labels and booleans pass through, but times become numbers."""

    names = ("I", "(")

    def apply(self, scope: Scope) -> Value:
        value = scope.value(self.x)
        is_time = isinstance(value, np.ndarray) and value.dtype.kind in "Mm"
        return scope.numbers(self.x, value) if is_time else value

    def only_changes_units(self) -> bool:
        return True


class Not(Function):
    names = ("!",)

    def apply(self, scope: Scope) -> Value:
        numbers = scope.numbers(self.x)
        return logical(numbers == 0, is_missing(numbers))


class Log(Function):
    names = ("log",)
    options: ClassVar[Options] = {"base": None}

    def apply(self, scope: Scope) -> Value:
        base = self.chosen["base"]
        if base is None:
            return np.log(scope.floats(self.x))
        if not (isinstance(base, float) and base > 0):
            raise ValueError(f"formula has {self.text}. Give a positive number as the base.")
        return np.log(scope.floats(self.x)) / np.log(base)


class Round(Function):
    """To the nearer of the two candidates as floats, and to the even one in a tie, as in R."""

    names = ("round",)
    options: ClassVar[Options] = {"digits": 0.0}

    def apply(self, scope: Scope) -> Value:
        x, unit = scope.floats(self.x), 10.0 ** self.whole("digits", -300, 300)
        steps = np.floor(x * unit)
        down, up = steps / unit, np.ceil(x * unit) / unit
        rounded = np.where((x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0)), down, up)
        return np.where(abs(x * unit) < 2**52, rounded, x)
