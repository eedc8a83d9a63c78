"""The value of an expression on a run of rows. Only the functions named here exist."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from fastreg.data.columns import (
    FACTOR_KINDS,
    TIME_KINDS,
    Column,
    Labels,
    as_labels,
    as_numbers,
    decode,
    is_missing,
    kind_of,
    logical,
)
from fastreg.formula.syntax import Call, Chain, Literal, Name, Node, deparse, value_text
from fastreg.support.messages import suggestion, warn

MAX_DEGREE = 25


def _power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return x ** (exponent if exponent.ndim else float(exponent))  # NumPy has fast paths for a plain number


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": _power,
    "%%": np.mod, "%/%": np.floor_divide,
}  # fmt: skip
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_MATH: dict[str, Callable[..., Any]] = {
    "-": np.negative, "+": np.positive, "as.numeric": np.positive, "offset": np.positive, "abs": np.abs,
    "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "floor": np.floor, "ceiling": np.ceil,
}  # fmt: skip
# Each function's parameters in order, with their defaults. An ellipsis marks one that is required.
_PARAMETERS: dict[str, dict[str, Any]] = {
    **{name: {"x": ...} for name in (*_MATH, "I", "(", "!")},
    "log": {"x": ..., "base": None},
    "poly": {"x": ..., "degree": 1.0, "raw": False},
    "scale": {"x": ..., "center": True, "scale": True},
    "factor": {"x": ..., "levels": None, "ref": None},
    "as.factor": {"x": ...},
    "relevel": {"x": ..., "ref": ...},
    "C": {"x": ..., "ref": None, "base": None},
}
FACTOR_FUNCTIONS = ("factor", "as.factor", "relevel", "C")


def bind(call: Call) -> dict[str, Any]:
    """The call's arguments by parameter: `x` as a tree, and the others as constants."""
    parameters = _PARAMETERS.get(call.function)
    if parameters is None:
        known = [name for name in _PARAMETERS if name[0].isalpha()]
        name = call.function.rpartition(".")[2] if call.function.startswith("np.") else call.function
        raise ValueError(
            f"formula calls {call.function}(), which formulas do not have. Compute such a column beforehand. "
            f"{suggestion(name, known)}"
        )
    given = [*zip(parameters, call.arguments, strict=False), *call.keywords]
    bound = parameters | dict(given)
    repeated = len(dict(given)) < len(call.arguments) + len(call.keywords)
    if repeated or len(bound) > len(parameters) or any(value is ... for value in bound.values()):
        raise ValueError(
            f"formula has {deparse(call)}, but the arguments are {call.function}({', '.join(parameters)})."
        )
    return bound | {key: constant(value, call) for key, value in given if key != "x"}


def constant(node: Node, within: Node) -> Any:
    """A number, text or boolean, or a list of them from c()."""
    if isinstance(node, Literal):
        return node.value
    if isinstance(node, Call) and node.function == "c" and not node.keywords:
        values = [constant(argument, within) for argument in node.arguments]
        if not any(isinstance(value, list) for value in values):
            return values
    if (
        isinstance(node, Call)
        and node.function == "-"
        and isinstance(size := constant(node.arguments[0], within), float)
    ):
        return -size
    if isinstance(node, Call) and node.function == "Treatment" and len(node.arguments + node.keywords) == 1:
        return constant(
            (*node.arguments, *dict(node.keywords).values())[0], within
        )  # as statsmodels spells it
    raise ValueError(f"formula has {deparse(within)}, where {deparse(node)} must be a number or quoted text.")


def degree_of(call: Call) -> int:
    degree = bind(call)["degree"]
    if not isinstance(degree, float) or not degree.is_integer() or not 1 <= degree <= MAX_DEGREE:
        raise ValueError(f"formula has {deparse(call)}. Give a whole degree from 1 to {MAX_DEGREE}.")
    return int(degree)


class Scope:
    """Columns, with each one's kind in the fitted data and what poly() and scale() learned from it."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        rows: int,
        kinds: Mapping[str, str],
        learned: Mapping[str, list[float]],
    ) -> None:
        self.columns, self.rows, self.kinds, self.learned = columns, rows, kinds, learned

    def variable(self, node: Node) -> Column:
        """Labels or booleans for a factor, and otherwise numbers, in two dimensions for poly()."""
        if isinstance(node, Name):
            value = self.columns[node.name]
            if self.kinds.get(node.name) in FACTOR_KINDS:
                return as_labels(value)
        elif isinstance(node, Call) and node.function == "poly":
            return self._poly(node)
        else:
            value = self._value(node)
        if type(value) is Labels or (
            isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "b"
        ):
            return value
        return self.numbers(node, value)

    def numbers(self, node: Node, value: Any = None) -> np.ndarray:
        """One number a row. A plain column is not copied."""
        numbers = self._numbers(node, self._value(node) if value is None else value)
        return numbers if numbers.ndim else np.broadcast_to(numbers, self.rows)

    def _numbers(self, node: Node, value: Any) -> np.ndarray:
        if isinstance(value, str):
            raise TypeError(
                f"formula has the text {value!r} where a number is needed. Put names in backquotes."
            )
        if isinstance(node, Name):
            return as_numbers(value, f"Column {node.name!r}", self.kinds.get(node.name))
        return as_numbers(value if isinstance(value, Labels) else np.asarray(value), deparse(node))

    def _floats(self, node: Node, value: Any = None) -> np.ndarray:
        return self._numbers(node, self._value(node) if value is None else value).astype(float, copy=False)

    def _value(self, node: Node) -> Any:
        if isinstance(node, Name):
            return self.columns[node.name]
        if isinstance(node, Literal):
            return node.value
        flagged: list[bool] = []
        with np.errstate(all="ignore", invalid="call", call=lambda *_: flagged.append(True)):
            value = self._chain(node) if isinstance(node, Chain) else self._call(node)
        if flagged and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            warn(f"{deparse(node)} is undefined in some rows, which count as missing.")
        return value

    def _chain(self, chain: Chain) -> Any:
        source, value = chain.first, self._value(chain.first)
        if chain.rest[0][0] in ("+", "-"):
            operands = (chain.first, *(operand for _, operand in chain.rest))
            kinds = {self._kind(node.name) for node in operands if isinstance(node, Name)}
            if len(kinds & set(TIME_KINDS)) > 1:
                raise TypeError(
                    f"formula has {deparse(chain)}, which mixes kinds of date and time. Convert one."
                )
        for sign, operand in chain.rest:
            if sign in _ARITHMETIC:
                value = _ARITHMETIC[sign](self._floats(source, value), self._floats(operand))
            elif sign == "%in%":
                wanted = constant(operand, chain)
                texts = set(map(value_text, wanted if isinstance(wanted, list) else [wanted]))
                labels = self._labels(source, value)
                value = labels.lookup([value_text(level) in texts for level in labels.levels], False, bool)
            elif sign in _COMPARISONS:
                value = self._compare(sign, (source, value), (operand, self._value(operand)))
            elif sign in ("&", "|"):
                a, b = np.broadcast_arrays(self.numbers(source, value), self.numbers(operand))
                # As in R, one side can settle the answer though the other is missing.
                settled = (a == 0) | (b == 0) if sign == "&" else (abs(a) > 0) | (abs(b) > 0)
                value = logical(settled == (sign == "|"), ~settled & (is_missing(a) | is_missing(b)))
            else:
                raise ValueError(f"formula has ':' inside {deparse(chain)}. For a product there, use *.")
            source = Literal(0.0)
        return value

    def _kind(self, name: str) -> str | None:
        return self.kinds.get(name) or kind_of(self.columns[name])

    def _labels(self, node: Node, value: Any) -> Labels:
        return as_labels(value if isinstance(value, Labels) or np.ndim(value) else self.numbers(node, value))

    def _compare(self, sign: str, *sides: tuple[Node, Any]) -> Column:
        def is_text(node: Node, value: Any) -> bool:
            if isinstance(value, Labels):
                return (self._kind(node.name) if isinstance(node, Name) else kind_of(value)) in FACTOR_KINDS
            return isinstance(value, str)

        compare, values = _COMPARISONS[sign], [value for _, value in sides]
        dtypes = [value.dtype for value in values if isinstance(value, np.ndarray)]
        if any(isinstance(value, Labels) and not kind_of(value) for value in values):
            a = b = np.full(self.rows, np.nan)
        elif any(dtype.kind == "M" for dtype in dtypes):
            a, b = _instants(sides, self.rows)
        elif not any(is_text(*side) for side in sides):
            a, b = (self.numbers(*side) for side in sides)
            if dtypes == [np.float32]:  # so that a stored 0.1 equals a typed one
                a, b = a.astype(np.float32), b.astype(np.float32)
        elif sign in ("==", "!="):
            numbering: dict[str, int] = {}

            def numbered(node: Node, value: Any) -> np.ndarray:
                if isinstance(node, Literal) and not isinstance(value, np.ndarray | Labels):
                    return np.full(self.rows, numbering.setdefault(value_text(value), len(numbering)))
                labels = self._labels(node, value)
                numbers = [numbering.setdefault(value_text(level), len(numbering)) for level in labels.levels]
                return labels.lookup(numbers, np.nan, float)

            a, b = (numbered(*side) for side in sides)
        else:
            raise TypeError(f"formula compares text with {sign}. Use ==, != or %in% on labels.")
        return logical(compare(a, b), is_missing(a) | is_missing(b))

    def _call(self, call: Call) -> Any:
        function, arguments = call.function, bind(call)
        x = arguments["x"]
        if function in ("I", "("):
            value = self._value(x)
            return (
                self._numbers(x, value)
                if isinstance(value, np.ndarray) and value.dtype.kind in "Mm"
                else value
            )
        if function in FACTOR_FUNCTIONS:
            return self._factor(call, x, arguments.get("levels"))
        if function == "poly":
            raise ValueError(
                f"formula has {deparse(call)} inside an expression. Use it as a term on the right."
            )
        if function == "!":
            numbers = self.numbers(x)
            return logical(numbers == 0, is_missing(numbers))
        if function == "scale":
            centre, scale = self.learned[deparse(call)]
            return (self._floats(x) - centre) / scale
        if function != "log":
            return _MATH[function](self._floats(x))
        base = arguments["base"]
        if base is not None and not (isinstance(base, float) and base > 0):
            raise ValueError(f"formula has {deparse(call)}. Give a positive number as the base.")
        return np.log(self._floats(x)) if base is None else np.log(self._floats(x)) / np.log(base)

    def _factor(self, call: Call, x: Node, levels: Any) -> Labels:
        labels = self._labels(x, self._value(x))
        if levels is None:
            return Labels(labels.codes, list(labels.levels), labels.declared)
        if not isinstance(levels, list):
            raise ValueError(f'formula has {deparse(call)}. Write levels = c("a", "b"), or ref = "b".')
        place = {value_text(level): index for index, level in enumerate(levels)}
        return Labels(
            labels.lookup([place.get(value_text(level), -1) for level in labels.levels], -1, np.intp),
            levels,
            True,
        )

    def _poly(self, call: Call) -> np.ndarray:
        """Powers, or orthonormal polynomials by their three-term recurrence."""
        arguments, degree = bind(call), degree_of(call)
        x = self.numbers(arguments["x"]).astype(float, copy=False)
        with np.errstate(all="ignore"):
            if arguments["raw"]:
                return np.array([x**power for power in range(1, degree + 1)]).T
            centre, scale, first, *steps = self.learned[deparse(call)]
            z, basis = (x - centre) / scale, np.empty((degree, self.rows))
            earlier, current, length = 0.0, first, 0.0
            for j in range(degree):
                basis[j] = ((z - steps[2 * j]) * current - length * earlier) / steps[2 * j + 1]
                earlier, current, length = current, basis[j], steps[2 * j + 1]
        return basis.T


def _instants(sides: tuple[tuple[Node, Any], ...], rows: int) -> list[np.ndarray]:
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
