"""What every formula function provides."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from fastreg.data.columns import Chunk, Column
from fastreg.formula.syntax import Call, Constant, Node, Scalar, constant, deparse

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope

Value = Column | Scalar
Options = dict[str, Constant | EllipsisType | None]
Total = TypeVar("Total")


class Pass(NamedTuple):
    """A fold over all the rows. `measure` gets the numbers of a function's first operand, and their chunk."""

    measure: Callable[[np.ndarray, Chunk], object]
    merge: Callable[..., object]


# Learning yields its passes instead of running them, so that all of a formula's calls share each one.
Learning = Generator[Pass, object, Total]


def one_pass(
    measure: Callable[[np.ndarray, Chunk], Total], merge: Callable[[Total, Total], Total]
) -> Learning[Total]:
    """For `learn`: `total = yield from one_pass(measure, merge)`."""
    return cast(Total, (yield Pass(measure, merge)))


class Function:
    """One call in a formula. A subclass declares its signature, and overrides what it needs."""

    names: ClassVar[tuple[str, ...]] = ()
    # The signature is `expressions` and then `options`, which are constants. An ellipsis is "no default".
    expressions: ClassVar[tuple[str, ...]] = ("x",)
    options: ClassVar[Options] = {}

    is_variadic: ClassVar[bool] = False  # it takes any number of expressions, and its options by name
    is_basis: ClassVar[bool] = False  # it gives a matrix, so it cannot be part of an expression
    makes_factor: ClassVar[bool] = False  # its operand may be text, and is meant as labels
    can_learn: ClassVar[bool] = False  # its values may depend on all the rows

    def __init__(self, call: Call) -> None:
        self.call = call
        expressions = (
            tuple(map(str, range(len(call.arguments) or 1))) if self.is_variadic else self.expressions
        )
        parameters = (*expressions, *self.options)
        given = dict(zip(parameters, call.arguments, strict=False)) | dict(call.keywords)
        required = {*expressions, *(name for name, default in self.options.items() if default is ...)}
        all_matched = len(given) == len(call.arguments) + len(call.keywords)
        if not (all_matched and required <= given.keys() <= set(parameters)):
            shown = ", ".join(("...", *self.options) if self.is_variadic else parameters)
            raise ValueError(f"formula has {self.text}, but the arguments are {call.function}({shown}).")
        self.operands: list[Node] = [given.pop(name) for name in expressions]
        self.x = self.operands[0]
        self.chosen = self.options | {name: constant(node, call) for name, node in given.items()}

    @cached_property
    def text(self) -> str:
        """The call as R prints it, under which its constants are stored."""
        return deparse(self.call)

    def whole(self, option: str, least: int, most: int) -> int:
        value = self.chosen[option]
        if not (isinstance(value, float) and value.is_integer() and least <= value <= most):
            raise ValueError(f"formula has {self.text}. Give a whole {option} from {least} to {most}.")
        return int(value)

    def numbers_of(self, option: str) -> list[float] | None:
        """In rising order."""
        value = self.chosen[option]
        given = value if isinstance(value, list) else [value]
        numbers = [each for each in given if isinstance(each, float) and each == each]
        if value is not None and len(numbers) < len(given):
            raise ValueError(f"formula has {self.text}. Give {option} as numbers, as in c(1, 2.5).")
        return None if value is None else sorted(numbers)

    def apply(self, scope: Scope) -> Value:
        """The values in the scope's rows. What `learn` gave is in `scope.learned[self.text]`."""
        raise NotImplementedError

    def suffixes(self) -> list[str] | None:
        """What follows the call in each column's name, if it has several columns."""
        return None

    def learns(self) -> bool:
        """Whether this call, with its options, has constants to learn."""
        return self.can_learn

    def learn(self) -> Learning[list[float]]:
        """The constants that `apply` needs. Saved models hold them, so their meaning can never change."""
        raise NotImplementedError

    def accepts(self, constants: list[float]) -> bool:
        """Whether `learn` could have given these, which come from a file."""
        raise NotImplementedError

    def reorder(self, levels: list[str]) -> list[str]:
        """A factor's levels, with the reference that the call asks for first."""
        return levels

    def only_changes_units(self) -> bool:
        """Whether the values are those of `x` in other units, and so as coarsely rounded."""
        return False
