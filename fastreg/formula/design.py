"""A Design turns a table's rows into the model's columns, the same way at every later use."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch, Schema, dense, with_keys
from fastreg.data.columns import KINDS, Chunk, Column, as_labels, as_numbers, is_missing, kind_of, rounding_of
from fastreg.formula.evaluate import Scope, bind, degree_of
from fastreg.formula.syntax import Call, Name, deparse, names_in, value_text, walk
from fastreg.formula.terms import MAX_DESIGN_COLUMNS, Terms
from fastreg.kernels.blocks import MISSING_CODE, indicators
from fastreg.support.messages import listing

_UNSEEN = -3
# Kinds that can be read as each other. A new column of numbers may also name levels that were text.
_ALIKE = [{"date", "time"}, {"number", "logical", "code"}, {"label", "code"}]


class UnseenLevelError(ValueError):
    """A factor has a level that the design does not know."""


@dataclass
class Design:
    """A formula and all that it learned from the data. It is plain data, so it can be saved."""

    formula: str
    dot: list[str]  # the columns that "." stood for
    weights: str | None = None
    cluster: str | None = None
    kinds: dict[str, str] = field(default_factory=dict)  # by column
    learned: dict[str, list[float]] = field(default_factory=dict)  # by call of poly() or scale()
    levels: dict[str, list[str]] = field(default_factory=dict)  # by factor, the reference first

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.formula, self.dot)

    @property
    def offsets(self) -> list[str]:
        return sorted(map(deparse, self.terms.offsets))

    def columns(self, observed: bool) -> list[str]:
        """The columns that predictions read or, if `observed`, that fitting reads."""
        names = names_in(
            *self.terms.variables, *self.terms.offsets, *(self.terms.responses if observed else ())
        )
        extra = [name for name in (self.weights, self.cluster) if name is not None and observed]
        return list(dict.fromkeys(names + extra))

    def check(self) -> None:
        """Raise a ValueError unless the fields suit each other, as those read from a file may not."""
        texts = [
            *self.dot,
            *self.kinds,
            *itertools.chain(*self.levels.values()),
            self.weights or "",
            self.cluster or "",
        ]
        sound = all(type(text) is str for text in texts) and set(self.kinds.values()) <= set(KINDS)
        sound &= all(type(levels) is list and len(levels) > 1 for levels in self.levels.values())
        for text, call in learning_calls(self.terms).items():
            constants = self.learned[text]
            size = 2 if call.function == "scale" else 3 + 2 * degree_of(call)
            sound &= len(constants) == size and all(type(constant) is float for constant in constants)
        if not sound:
            raise ValueError("wrong design")

    def encodes_like(self, other: Design) -> bool:
        shared = self.kinds.keys() & other.kinds.keys()
        same_units = all((self.kinds[name] == "date") == (other.kinds[name] == "date") for name in shared)
        return same_units and (self.learned, self.levels) == (other.learned, other.levels)

    @cached_property
    def _full(self) -> list[set[int]]:
        factors = {place for place, name in enumerate(self.terms.variable_names) if name in self.levels}
        return self.terms.full_dummies(factors)

    def _suffixes(self, place: int, full: bool) -> list[str]:
        node, name = self.terms.variables[place], self.terms.variable_names[place]
        if name in self.levels:
            return self.levels[name][not full :]
        degree = degree_of(node) if isinstance(node, Call) and node.function == "poly" else 1
        return [str(power) for power in range(1, degree + 1)] if degree > 1 else [""]

    @cached_property
    def widths(self) -> list[int]:
        """How many columns each term has."""
        coded = zip(self.terms.terms, self._full, strict=True)
        return [
            math.prod(len(self._suffixes(place, place in full)) for place in term) for term, full in coded
        ]

    @cached_property
    def schema(self) -> Schema:
        terms = self.terms
        if sum(self.widths) > MAX_DESIGN_COLUMNS:
            widest = max(self.widths)
            raise too_wide(terms.label(terms.terms[self.widths.index(widest)]))
        names = []
        for term, full in zip(terms.terms, self._full, strict=True):
            parts = [
                [terms.variable_names[i] + suffix for suffix in self._suffixes(i, i in full)] for i in term
            ]
            names += [":".join(reversed(choice)) for choice in itertools.product(*reversed(parts))]
        return Schema(
            len(names), len(terms.responses), terms.vector, tuple(names), tuple(terms.response_names), self
        )

    def term_of(self, column: int) -> str:
        return self.terms.label(
            self.terms.terms[np.searchsorted(np.cumsum(self.widths), column, side="right")]
        )

    def scope(self, chunk: Chunk) -> Scope:
        for name, column in chunk.columns.items():
            fitted, found = self.kinds.get(name), kind_of(column)
            if not fitted or not found or found == fitted or (found, fitted) == ("number", "label"):
                continue
            if not any({found, fitted} <= kinds for kinds in _ALIKE) or (found, fitted) == (
                "number",
                "logical",
            ):
                raise TypeError(
                    f"Column {name!r} holds {KINDS[found]} from {chunk.locate(chunk.start)} on, "
                    f"but the model was made with {KINDS[fitted]} there. Convert it to match."
                )
        return Scope(chunk.columns, chunk.rows, self.kinds, self.learned)

    def observed(self, scope: Scope) -> tuple[tuple[np.ndarray, ...], np.ndarray | None, Column | None]:
        """The responses, weights and clusters."""
        weights = None if self.weights is None else scope.numbers(Name(self.weights))
        cluster = None if self.cluster is None else scope.columns[self.cluster]
        return tuple(map(scope.numbers, self.terms.responses)), weights, cluster

    def encode(self, chunk: Chunk, observed: bool, drop: bool) -> Batch:
        """The chunk's predictors and, if `observed`, its responses, weights and clusters."""
        scope, terms = self.scope(chunk), self.terms
        values = [scope.variable(node) for node in terms.variables]
        Y, weights, cluster = self.observed(scope) if observed else ((), None, None)
        offsets = [scope.numbers(node) for node in terms.offsets]
        coded = []
        for name, value in zip(terms.variable_names, values, strict=True):
            if name in self.levels:
                coded.append(self._codes(name, value, [*values, *Y, *offsets, weights, cluster], chunk))
            else:
                coded.append(as_numbers(value, name, "number"))
        X = tuple(self._block(term, full, coded) for term, full in zip(terms.terms, self._full, strict=True))
        offset = np.sum(offsets, axis=0, dtype=float) if offsets else None
        if offset is not None:
            Y = tuple(y - offset for y in Y)
        coarse = {
            name: rounding_of(column.dtype)
            for name, column in chunk.columns.items()
            if type(column) is np.ndarray
        }
        rounding = None
        if any(coarse.values()):
            rounding = np.repeat([coarse.get(terms.label(term), 0.0) for term in terms.terms], self.widths)
        batch = Batch(
            self.schema, chunk.rows, X, Y, weights, drop, chunk.start, chunk.locate, offset, rounding=rounding
        )
        return batch if cluster is None else with_keys(batch, (cluster,), ("cluster",))

    def _codes(self, name: str, value: Column, others: list[Column | None], chunk: Chunk) -> np.ndarray:
        labels, place = as_labels(value), self._places[name]
        numbers = [place.get(value_text(level), _UNSEEN) for level in labels.levels]
        codes = labels.lookup(numbers, MISSING_CODE, np.int32)
        if _UNSEEN in numbers and (unseen := codes == _UNSEEN).any():
            codes[unseen] = 0  # harmless in a row that is dropped anyway
            unseen &= complete_rows(others, chunk.rows)
            if unseen.any():
                row = int(unseen.argmax())
                raise UnseenLevelError(
                    f"{name!r} has the level {value_text(labels.levels[labels.codes[row]])!r} in "
                    f"{chunk.locate(chunk.start + row)}, which the fit never saw. "
                    f"Use one of {listing(self.levels[name])}, or fit again on data that has it."
                )
        return codes

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        return {name: {level: i for i, level in enumerate(levels)} for name, levels in self.levels.items()}

    def _block(self, term: tuple[int, ...], full: set[int], coded: list[np.ndarray]) -> np.ndarray:
        def columns(place: int) -> np.ndarray:
            values, levels = coded[place], self.levels.get(self.terms.variable_names[place])
            if levels is None:
                return values
            return (
                indicators(values, len(levels))
                if place in full
                else indicators(values - (values >= 0), len(levels) - 1)
            )

        if len(term) == 1:
            return columns(term[0])
        product = dense((columns(term[0]),)).T
        with np.errstate(all="ignore"):
            for place in term[1:]:  # as in R, the earlier variable changes fastest
                factor = dense((columns(place),)).T
                product = (factor[:, None] * product).reshape(len(factor) * len(product), -1)
        return product.T


def learning_calls(terms: Terms) -> dict[str, Call]:
    """The calls whose values depend on all the rows, by their text."""
    nodes = (node for root in (*terms.variables, *terms.offsets, *terms.responses) for node in walk(root))
    calls = {
        deparse(node): node for node in nodes if isinstance(node, Call) and node.function in ("scale", "poly")
    }
    return {text: call for text, call in calls.items() if not bind(call).get("raw")}


def complete_rows(columns: list[Column | None], rows: int) -> np.ndarray:
    complete = np.ones(rows, bool)
    for column in columns:
        if column is not None:
            complete &= ~is_missing(column)
    return complete


def too_wide(term: str) -> ValueError:
    return ValueError(
        f"{term!r} takes the model past the limit of {MAX_DESIGN_COLUMNS:,} columns. "
        "If it is an ID, leave it out "
        "or pass it as cluster=. If it holds numbers as text, convert it."
    )
