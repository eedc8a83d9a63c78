"""A Design says what a model's columns are, so that every later use of a formula makes the same ones."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import KINDS, Chunk, kind_of
from fastreg.data.key import Key
from fastreg.data.schema import Schema
from fastreg.formula.coding import Coding, coding_of
from fastreg.formula.encoding import encode_chunk
from fastreg.formula.evaluate import Scope
from fastreg.formula.functions import SWITCHES
from fastreg.formula.functions.base import Function
from fastreg.formula.syntax import (
    CONSTANTS,
    Name,
    Node,
    check_formula,
    deparse,
    names_in,
    parse_expression,
)
from fastreg.formula.terms import Terms, expand
from fastreg.support.messages import warn

# For each kind that a column had in the fit, the others that it may have later.
_STAND_INS = {
    "number": {"logical", "code"},
    "logical": {"code"},
    "date": {"time"},
    "time": {"date"},
    "label": {"number", "code"},  # numbers may name levels that were text
    "code": {"number", "logical", "label"},
}


@dataclass
class Design:
    """A formula and all that it learned from the data. It is plain data, so it can be saved."""

    formula: str
    dot: list[str]  # the columns that "." stood for
    weights: str | None = None
    keys: list[str] = field(default_factory=list)  # the columns that the standard errors need
    kinds: dict[str, str] = field(default_factory=dict)  # by column
    learned: dict[str, list[float]] = field(default_factory=dict)  # by the text of a function's call
    levels: dict[str, list[str]] = field(default_factory=dict)  # by factor, the reference first
    cautions: tuple[str, ...] = field(default=(), compare=False)  # for whoever fits it, so never saved
    with_instruments: bool = False  # only while it is fitted, as the last of the predictors
    by: list[str] = field(default_factory=list)  # the columns that make groups
    subset: str | None = None
    expressions: list[str] = field(
        default_factory=list
    )  # of `weights` and `subset`, those that name no column
    constants: list[str] = field(default_factory=list)  # the names, such as pi, that are not columns
    as_in_format_2: bool = False  # see Terms
    unseen_is_missing: bool = field(default=False, compare=False)  # for one call of `predict`
    held: tuple[str, int] | None = field(
        default=None, compare=False
    )  # for a plot: a factor, and all rows' level
    folds: str | None = field(default=None, compare=False)  # the last of the keys, only while it is fitted

    def to_record(self) -> dict[str, object]:
        """The fields under the names that saved models use, as JSON's types."""
        return {
            "formula": self.formula,
            "dot": list(self.dot),
            "weights": self.weights,
            "keys": list(self.keys),
            "by": list(self.by),
            "subset": self.subset,
            "expressions": list(self.expressions),
            "constants": list(self.constants),
            "as_in_format_2": self.as_in_format_2,
            "kinds": dict(self.kinds),
            "learned": {call: list(constants) for call, constants in self.learned.items()},
            "levels": {factor: list(levels) for factor, levels in self.levels.items()},
        }

    @classmethod
    def from_record(cls, record: object) -> Design:
        """The inverse of `to_record`. A file may hold anything, so a bad record is a ValueError."""
        if not isinstance(record, dict) or record.keys() != _RECORD_CHECKS.keys():
            raise ValueError("wrong design")
        for name, is_sound in _RECORD_CHECKS.items():
            if not is_sound(record[name]):
                raise ValueError(f"wrong {name} in the design")
        design = cls(**record)
        for call, function in design.learners().items():
            if call not in design.learned or not function.accepts(design.learned[call]):
                raise ValueError(f"wrong constants for {call} in the design")
        return design

    def for_columns(self, names: list[str]) -> Design:
        """A copy that has learned nothing, in which a dot stands for the table's other columns."""
        known = set(names)
        expressions = [text for text in (self.weights, self.subset) if text is not None and text not in known]
        constants = [name for name in self.possible_columns() if name in CONSTANTS and name not in known]
        others = [name for name in names if name not in (*self.by, self.folds)] if self.terms.dotted else []
        dot = self._terms_with(others, constants).dot
        return replace(self, dot=list(dot), learned={}, expressions=expressions, constants=constants)

    def completed(self, kinds: dict[str, str], levels: dict[str, list[str]], cautions: list[str]) -> Design:
        """A copy with what a survey of the data found."""
        return replace(self, kinds=kinds, levels=levels, cautions=tuple(cautions))

    def without_instruments(self) -> Design:
        terms = replace(self, with_instruments=False).terms
        levels = {name: levels for name, levels in self.levels.items() if name in terms.variable_names}
        return replace(self, levels=levels, with_instruments=False)

    def key_columns(self, observed: bool) -> list[str]:
        """Those of a batch's keys: the standard errors' if `observed`, then the groups' or absorbed ones."""
        return [*(self.keys if observed else ()), *self.by, *self.terms.key_columns]

    def warn_of_slips(self) -> None:
        """Call this once in a fit, which may have tried several designs."""
        for caution in self.cautions:
            warn(caution)

    @cached_property
    def terms(self) -> Terms:
        return self._terms_with(self.dot, self.constants)

    def _terms_with(self, others: list[str], constants: list[str]) -> Terms:
        check_formula(self.formula)
        return expand(
            self.formula,
            tuple(others),
            with_instruments=self.with_instruments,
            constants=tuple(constants),
            as_in_format_2=self.as_in_format_2,
        )

    def _node(self, argument: str, text: str) -> Node:
        if text not in self.expressions:
            return Name(text)
        try:
            return parse_expression(text, SWITCHES, self.constants)
        except ValueError as error:
            problem = str(error).removeprefix("formula")
            raise ValueError(
                f"{argument}={text!r} names no column, and as an expression it{problem}"
            ) from None

    @cached_property
    def extras(self) -> dict[str, Node]:
        """The weights and the subset, if they were given."""
        given = {"weights": self.weights, "subset": self.subset}
        return {name: self._node(name, text) for name, text in given.items() if text is not None}

    @property
    def subset_columns(self) -> list[str]:
        return names_in(self.extras["subset"]) if self.subset is not None else []

    def possible_columns(self) -> list[str]:
        """All the names that may be columns, before the table is known."""
        names = [*self.terms.mentioned, *self.keys, *self.by]
        for text in filter(None, (self.weights, self.subset)):
            names.append(text)
            with suppress(ValueError):
                names += names_in(parse_expression(text, SWITCHES))
        return list(dict.fromkeys(names))

    def learners(self) -> dict[str, Function]:
        return self.terms.learners(*self.extras.values())

    def kept_rows(self, chunk: Chunk) -> np.ndarray:
        """Those where the subset is true. As in R, it is not where it is missing."""
        scope, node = self.scope(chunk), self.extras["subset"]
        value = scope.variable(node)
        if kind_of(value) not in ("logical", None):
            raise TypeError(
                f'subset={self.subset!r} is not TRUE or FALSE. Compare it with a value, as in "year >= 2000".'
            )
        return np.flatnonzero(scope.numbers(node, value) == 1)

    @property
    def offsets(self) -> list[str]:
        return sorted(map(deparse, self.terms.offsets))

    def columns(self, observed: bool) -> list[str]:
        """The columns that predictions read or, if `observed`, that fitting reads."""
        terms = self.terms
        observations = [*terms.response_columns, *names_in(*self.extras.values())] if observed else []
        return list(dict.fromkeys([*terms.predictor_columns, *observations, *self.key_columns(observed)]))

    def encodes_like(self, other: Design) -> bool:
        shared = self.kinds.keys() & other.kinds.keys()
        same_units = all((self.kinds[name] == "date") == (other.kinds[name] == "date") for name in shared)
        return same_units and (self.learned, self.levels) == (other.learned, other.levels)

    @cached_property
    def coding(self) -> Coding:
        return coding_of(
            self.terms, tuple((name, tuple(own)) for name, own in self.levels.items()), self.weights
        )

    @property
    def schema(self) -> Schema:
        return self.coding.schema

    @cached_property
    def level_keys(self) -> dict[str, Key]:
        """By factor. A level's code is its place in `levels`."""
        return {name: Key(levels) for name, levels in self.levels.items()}

    def scope(self, chunk: Chunk) -> Scope:
        """The chunk's columns, once they are known to be of the kinds that were fitted."""
        for name, column in chunk.columns.items():
            fitted = self.kinds.get(name)
            found = fitted and kind_of(column)
            if fitted and found and found != fitted and found not in _STAND_INS.get(fitted, ()):
                raise TypeError(
                    f"Column {name!r} holds {KINDS[found]} from {chunk.locate(chunk.start)} on, "
                    f"but the model was made with {KINDS[fitted]} there. Convert it to match."
                )
        return Scope(chunk.columns, chunk.rows, self.kinds, self.learned)

    def observations(self, scope: Scope) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
        """The responses and the weights."""
        weights = None if self.weights is None else scope.numbers(self.extras["weights"])
        return tuple(map(scope.numbers, self.terms.responses)), weights

    def encode(self, chunk: Chunk, observed: bool, drop: bool) -> Batch:
        """The chunk's predictors and, if `observed`, its responses, weights and keys."""
        return encode_chunk(self, chunk, observed=observed, drop=drop)


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)


def _is_dict_of(is_sound: Callable[[object], bool], value: object) -> bool:
    return isinstance(value, dict) and all(type(key) is str and is_sound(value[key]) for key in value)


def _are_levels(value: object) -> bool:
    return isinstance(value, list) and _is_list_of(str, value) and len(set(value)) == len(value) > 1


_RECORD_CHECKS: dict[str, Callable[[object], bool]] = {
    "formula": lambda value: isinstance(value, str),
    "dot": lambda value: _is_list_of(str, value),
    "weights": lambda value: isinstance(value, str | None),
    "keys": lambda value: _is_list_of(str, value),
    "by": lambda value: _is_list_of(str, value),
    "subset": lambda value: isinstance(value, str | None),
    "expressions": lambda value: _is_list_of(str, value),
    "constants": lambda value: isinstance(value, list) and all(name in tuple(CONSTANTS) for name in value),
    "as_in_format_2": lambda value: isinstance(value, bool),
    "kinds": lambda value: _is_dict_of(lambda kind: isinstance(kind, str) and kind in KINDS, value),
    "learned": lambda value: _is_dict_of(lambda constants: _is_list_of(float, constants), value),
    "levels": lambda value: _is_dict_of(_are_levels, value),
}
