"""The value of an expression on a run of rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np

from fastreg.data.columns import (
    FACTOR_KINDS,
    MISSING_CODE,
    TIME_KINDS,
    Column,
    Labels,
    as_numbers,
    decode,
    is_missing,
    kind_of,
    logical,
)
from fastreg.data.key import Key, as_labels, label_text
from fastreg.formula.functions import bind, class_of
from fastreg.formula.functions.base import Value
from fastreg.formula.syntax import Call, Chain, Literal, Name, Node, constant, deparse
from fastreg.kernels.blocks import READABLE
from fastreg.support.messages import warn

_Operator = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return x ** (exponent if exponent.ndim else float(exponent))  # NumPy has fast paths for a plain number


_ARITHMETIC: dict[str, _Operator] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": _power,
    "%%": np.mod, "%/%": np.floor_divide,
}  # fmt: skip
_COMPARISONS: dict[str, _Operator] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


class _Side(NamedTuple):
    """One side of a comparison."""

    node: Node
    value: Value


class Scope:
    """Columns, with each one's kind in the fitted data, and the constants that functions learned there.

    A method that takes a `value` converts that, to spare evaluating the node again.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        rows: int,
        kinds: Mapping[str, str],
        learned: Mapping[str, list[float]],
        *,
        warns: bool = True,
    ) -> None:
        self.warns = warns
        self.columns, self.rows, self.kinds, self.learned = columns, rows, kinds, learned

    def variable(self, node: Node) -> Column:
        """Labels or booleans for a factor, and otherwise numbers, in two dimensions for a basis."""
        value: Value
        if isinstance(node, Name):
            value = self.columns[node.name]
            if self.kinds.get(node.name) in FACTOR_KINDS:
                return as_labels(value)
            if isinstance(value, np.ndarray) and value.dtype in READABLE:
                return value
        elif isinstance(node, Call) and class_of(node).is_basis:
            with np.errstate(all="ignore"):
                return np.asarray(bind(node).apply(self))
        else:
            value = self.value(node)
        if type(value) is Labels:  # but not its subclass for long integers, which are numbers
            return value
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "b":
            return value
        return self.numbers(node, value)

    def value(self, node: Node, *, quietly: bool = False) -> Value:
        """A column, or one value that stands for every row. `quietly` is for one that may go unused."""
        if quietly and self.warns:
            return Scope(self.columns, self.rows, self.kinds, self.learned, warns=False).value(node)
        if isinstance(node, Name):
            return self.columns[node.name]
        if isinstance(node, Literal):
            return node.value
        invalid: list[str] = []
        with np.errstate(all="ignore", invalid="call", call=lambda problem, _: invalid.append(problem)):
            value = self._chain(node) if isinstance(node, Chain) else self._call(node)
        if invalid and self.warns and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            warn(f"{deparse(node)} is undefined in some rows, which count as missing.")
        return value

    def numbers(self, node: Node, value: Value | None = None) -> np.ndarray:
        """One number a row. A plain column is not copied."""
        numbers = self._array(node, self.value(node) if value is None else value)
        return numbers if numbers.ndim else np.broadcast_to(numbers, self.rows)

    def floats(self, node: Node, value: Value | None = None) -> np.ndarray:
        """In float64, for arithmetic. A constant stays one number."""
        return self._array(node, self.value(node) if value is None else value).astype(float, copy=False)

    def labels(self, node: Node, value: Value | None = None) -> Labels:
        """One label a row."""
        value = self.value(node) if value is None else value
        if isinstance(value, Labels) or (isinstance(value, np.ndarray) and value.ndim):
            return as_labels(value)
        return as_labels(self.numbers(node, value))

    def _array(self, node: Node, value: Value) -> np.ndarray:
        if isinstance(value, str):
            raise TypeError(
                f"formula has the text {value!r} where a number is needed. Put names in backquotes."
            )
        column = value if isinstance(value, Labels) else np.asarray(value)
        if isinstance(node, Name):
            return as_numbers(column, f"Column {node.name!r}", self.kinds.get(node.name))
        return as_numbers(column, deparse(node))

    def _kind(self, name: str) -> str | None:
        return self.kinds.get(name) or kind_of(self.columns[name])

    def _call(self, call: Call) -> Value:
        function = bind(call)
        if function.is_basis:
            raise ValueError(
                f"formula has {function.text} inside an expression. Use it as a term on the right."
            )
        return function.apply(self)

    def _chain(self, chain: Chain) -> Value:
        left, value = chain.first, self.value(chain.first)
        if chain.rest[0][0] in ("+", "-"):
            kinds = {self._kind(node.name) for node in chain.operands if isinstance(node, Name)}
            if len(kinds & set(TIME_KINDS)) > 1:
                raise TypeError(
                    f"formula has {deparse(chain)}, which mixes kinds of date and time. Convert one."
                )
        for sign, right in chain.rest:
            if sign in _ARITHMETIC:
                value = _ARITHMETIC[sign](self.floats(left, value), self.floats(right))
            elif sign == "%in%":
                listed = constant(right, chain)
                members = listed if isinstance(listed, list) else [listed]
                codes = Key([label_text(each) for each in members if each == each]).find(
                    self.labels(left, value)
                )
                value = (codes >= 0) | ((codes == MISSING_CODE) & any(each != each for each in members))
            elif sign in _COMPARISONS:
                value = self._compare(sign, _Side(left, value), _Side(right, self.value(right)))
            elif sign in ("&", "|"):
                value = _connect(sign, self.numbers(left, value), self.numbers(right))
            else:
                raise ValueError(f"formula has ':' inside {deparse(chain)}. For a product there, use *.")
            left = _SO_FAR
        return value

    def _compare(self, sign: str, *sides: _Side) -> Column:
        dtypes = [side.value.dtype for side in sides if isinstance(side.value, np.ndarray)]
        if any(isinstance(side.value, Labels) and not kind_of(side.value) for side in sides):
            a = b = np.full(self.rows, np.nan)
        elif any(dtype.kind == "M" for dtype in dtypes):
            a, b = _instants(sides, self.rows)
        elif not any(map(self._is_text, sides)):
            a, b = (self.numbers(*side) for side in sides)
            if dtypes == [np.float32]:  # so that a stored 0.1 equals a typed one
                a, b = a.astype(np.float32), b.astype(np.float32)
        elif sign in ("==", "!="):
            a, b = self._shared_codes(sides)
            return logical(_COMPARISONS[sign](a, b), (a == MISSING_CODE) | (b == MISSING_CODE))
        else:
            raise TypeError(f"formula compares text with {sign}. Use ==, != or %in% on labels.")
        return logical(_COMPARISONS[sign](a, b), is_missing(a) | is_missing(b))

    def _is_text(self, side: _Side) -> bool:
        if not isinstance(side.value, Labels):
            return isinstance(side.value, str)
        kind = self._kind(side.node.name) if isinstance(side.node, Name) else kind_of(side.value)
        return kind in FACTOR_KINDS

    def _shared_codes(self, sides: tuple[_Side, ...]) -> list[np.ndarray]:
        """Codes for both sides that are equal where their labels are."""
        columns = [
            Labels(np.zeros(self.rows, np.int8), [value])
            if isinstance(node, Literal) and isinstance(value, str | float | bool)
            else self.labels(node, value)
            for node, value in sides
        ]
        return list(map(Key().number, columns))


# Stands for the part of a chain that is already computed, which no longer has its first column's kind.
_SO_FAR = Literal(0.0)


def _connect(sign: str, a: np.ndarray, b: np.ndarray) -> Column:
    """a & b, or a | b. As in R, one side can settle the answer though the other is missing."""
    unknown = is_missing(a) | is_missing(b)
    if sign == "&":
        false = (a == 0) | (b == 0)
        return logical(~false, unknown & ~false)
    true = (abs(a) > 0) | (abs(b) > 0)
    return logical(true, unknown & ~true)


def _instants(sides: tuple[_Side, ...], rows: int) -> list[np.ndarray]:
    """The two sides of a comparison of dates or times. Either may be quoted text."""
    times = []
    for node, value in sides:
        if isinstance(value, str):
            with suppress(ValueError):
                value = decode(np.zeros(rows, np.int8), [datetime.fromisoformat(value)], "")
        if not isinstance(value, np.ndarray) or value.dtype.kind != "M":
            raise TypeError(f'formula compares a date with {deparse(node)}. Write dates as "2024-01-31".')
        times.append(value)
    if bool(times[0].dtype.metadata) != bool(times[1].dtype.metadata):
        raise TypeError(
            "formula compares a time that has a zone with one that has none. "
            'Give both one, as in "2024-01-31 00:00+09:00", or neither.'
        )
    return times
