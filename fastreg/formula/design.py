"""A Design says what a model's columns are, so that every later use of a formula makes the same ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import KINDS, Chunk, kind_of
from fastreg.data.key import Key
from fastreg.data.schema import MAX_COLUMNS, Schema
from fastreg.data.source import Sparsity
from fastreg.data.sparse import layout_of
from fastreg.formula.encoding import encode_chunk
from fastreg.formula.errors import too_wide
from fastreg.formula.evaluate import Scope
from fastreg.formula.functions import SWITCHES, bind, class_of
from fastreg.formula.functions.base import Function
from fastreg.formula.multiples import Multiple, find_multiples
from fastreg.formula.naming import Variable, column_names, distinct
from fastreg.formula.syntax import CONSTANTS, Call, Name, Node, deparse, names_in, parse_expression
from fastreg.formula.terms import Terms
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
        known, terms = set(names), self.terms
        expressions = [text for text in (self.weights, self.subset) if text is not None and text not in known]
        constants = [name for name in self.possible_columns() if name in CONSTANTS and name not in known]
        design = replace(self, learned={}, expressions=expressions, constants=constants)
        if terms.dotted or constants:
            terms = design.terms_with([name for name in names if name not in (*self.by, self.folds)])
        design.dot, design.terms = terms.dot, terms  # spares parsing the formula again
        return design

    def completed(self, kinds: dict[str, str], levels: dict[str, list[str]], cautions: list[str]) -> Design:
        """A copy with what a survey of the data found."""
        design = replace(self, kinds=kinds, levels=levels, cautions=tuple(cautions))
        design.terms = self.terms  # spares parsing the formula again
        return design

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
        return self.terms_with(self.dot)

    def terms_with(self, others: list[str]) -> Terms:
        """`others` are the columns that a dot may stand for."""
        return Terms(
            self.formula,
            others,
            with_instruments=self.with_instruments,
            constants=self.constants,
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
        observations = (*terms.responses, *self.extras.values()) if observed else ()
        return names_in(
            *terms.variables, *terms.offsets, *observations, *map(Name, self.key_columns(observed))
        )

    def encodes_like(self, other: Design) -> bool:
        shared = self.kinds.keys() & other.kinds.keys()
        same_units = all((self.kinds[name] == "date") == (other.kinds[name] == "date") for name in shared)
        return same_units and (self.learned, self.levels) == (other.learned, other.levels)

    @cached_property
    def full_dummies(self) -> list[set[int]]:
        """For each term, the places of the factors that keep their first level."""
        return self.terms.full_dummies(set(self.factor_places))

    @cached_property
    def factor_places(self) -> list[int]:
        """Among the variables."""
        return [place for place, name in enumerate(self.terms.variable_names) if name in self.levels]

    def rest_on_references(self) -> np.ndarray:
        """(factors, 1 + p): the parameters that are measured at or from its reference level.

        Those are its contrasts, and the terms that they are added to.
        """
        terms = [set(term) for term in self.terms.terms]
        # With no intercept, the first factor has all its levels, which serve as one.
        constant = next(
            (n for n, term in enumerate(terms, 1) if len(term) == 1 and self.full_dummies[n - 1]), 0
        )
        resting = np.zeros((len(self.factor_places), 1 + len(terms)), bool)
        for row, factor in zip(resting, self.factor_places, strict=True):
            for n, (term, full) in enumerate(zip(terms, self.full_dummies, strict=True), 1):
                if factor in term - full:
                    row[n] = True
                    row[constant] |= term == {factor}
                    row[1:] |= [other == term - {factor} for other in terms]
        return resting.repeat([1, *self.widths], axis=1)

    @cached_property
    def level_keys(self) -> dict[str, Key]:
        """By factor. A level's code is its place in `levels`."""
        return {name: Key(levels) for name, levels in self.levels.items()}

    @cached_property
    def multiples(self) -> list[Multiple]:
        return find_multiples(self.terms, self.levels)

    @cached_property
    def _coded_terms(self) -> list[list[Variable]]:
        return [
            [self._coded(place, full=place in full) for place in term]
            for term, full in zip(self.terms.terms, self.full_dummies, strict=True)
        ]

    def places_in(self, wider: Design) -> list[int]:
        """Of these columns, among those of a design whose factors have more levels after these."""
        places, first = [], 0
        for own, theirs, width in zip(self._coded_terms, wider._coded_terms, wider.widths, strict=True):
            sizes = [len(suffixes or [""]) for _, suffixes in reversed(theirs)]
            corner = tuple(slice(len(suffixes or [""])) for _, suffixes in reversed(own))
            places += np.arange(first, first + width).reshape(sizes)[corner].ravel().tolist()
            first += width
        return places

    def _coded(self, place: int, *, full: bool) -> Variable:
        node, name = self.terms.variables[place], self.terms.variable_names[place]
        if name in self.levels:
            return name, self.levels[name] if full else self.levels[name][1:]
        if isinstance(node, Call) and class_of(node).is_basis:
            return name, bind(node).suffixes()
        return name, None

    @cached_property
    def widths(self) -> list[int]:
        """How many columns each term has."""
        return [math.prod([len(suffixes) for _, suffixes in term if suffixes]) for term in self._coded_terms]

    @cached_property
    def sparsity(self) -> Sparsity | None:
        """Of the terms that have a factor, if any does."""
        if not self.levels:
            return None
        blocks = []
        for term, width in zip(self._coded_terms, self.widths, strict=True):
            dummies = [len(suffixes or ()) for name, suffixes in term if name in self.levels]
            blocks.append((width, width // math.prod(dummies) if dummies else None))
        layout = layout_of(tuple(blocks))
        return Sparsity(len(layout.dense), sum(per_row or 0 for _, per_row in blocks), layout.pairs)

    @cached_property
    def schema(self) -> Schema:
        terms = self.terms
        if sum(self.widths) > MAX_COLUMNS:
            widest = max(self.widths)
            raise too_wide(terms.label(terms.terms[self.widths.index(widest)]))
        names, responses = column_names(self._coded_terms), distinct(terms.response_names)
        labels = [terms.label(term) for term in terms.terms]
        by_column = tuple(
            label for label, width in zip(labels, self.widths, strict=True) for _ in range(width)
        )
        return Schema(len(names), len(responses), terms.vector, names, responses, by_column, self.weights)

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
