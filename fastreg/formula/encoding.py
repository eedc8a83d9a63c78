"""From a chunk of a table to a Batch of the model's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastreg.data.batch import Batch, Blocks, dense, with_keys
from fastreg.data.columns import Chunk, Column, Labels, as_numbers, is_missing, rounding_of, take
from fastreg.data.key import as_labels, level_values, number_text
from fastreg.formula.errors import UnseenLevelError
from fastreg.formula.levels import label_in_row
from fastreg.formula.terms import Term
from fastreg.kernels.blocks import indicators
from fastreg.kernels.keys import UNSEEN
from fastreg.support.messages import listing

if TYPE_CHECKING:
    from fastreg.formula.design import Design

_FLOAT32_ROUNDING = 2.0**-24


def encode_chunk(design: Design, chunk: Chunk, *, observed: bool, drop: bool) -> Batch:
    """The chunk's predictors and, if `observed`, its responses, weights and clusters."""
    scope, terms = design.scope(chunk), design.terms
    values = [scope.variable(node) for node in terms.variables]
    Y, weights, cluster = design.observations(scope) if observed else ((), None, None)
    offsets = [scope.numbers(node) for node in terms.offsets]
    needed = [*values, *Y, *offsets, weights, cluster]
    coded = [
        _codes(design, name, value, needed, chunk)
        if name in design.levels
        else as_numbers(value, name, "number")
        for name, value in zip(terms.variable_names, values, strict=True)
    ]
    X = tuple(
        _block(design, term, full, coded) for term, full in zip(terms.terms, design.full_dummies, strict=True)
    )
    offset = np.sum(offsets, axis=0, dtype=float) if offsets else None
    if offset is not None:
        Y = tuple(y - offset for y in Y)
    batch = Batch(
        design.schema, chunk.rows, X, Y, weights, drop, chunk.start, chunk.locate, offset,
        rounding=_rounding(design, chunk, X), unscaled=_unscaled(design, chunk),
    )  # fmt: skip
    return batch if cluster is None else with_keys(batch, (cluster,), ("cluster",))


def complete_rows(columns: Sequence[Column | None], rows: int) -> np.ndarray:
    complete = np.ones(rows, bool)
    for column in columns:
        if column is not None:
            complete &= ~is_missing(column)
    return complete


def _codes(design: Design, name: str, value: Column, needed: list[Column | None], chunk: Chunk) -> np.ndarray:
    """A factor's codes. An unknown level is an error, unless its row misses something else that is needed."""
    codes = design.keys[name].find(value)
    if codes.min(initial=0) < 0 and (unseen := codes == UNSEEN).any():
        codes[unseen] = design.keys[name].find(_to_15_digits(take(value, unseen)))
        unseen = codes == UNSEEN
        codes[unseen] = 0  # harmless in a row that is dropped anyway
        unseen &= complete_rows(needed, chunk.rows)
        if unseen.any():
            row = int(unseen.argmax())
            raise UnseenLevelError(
                f"{name!r} has the level {label_in_row(value, row)!r} in "
                f"{chunk.locate(chunk.start + row)}, which the fit never saw. "
                f"Use one of {listing(design.levels[name])}, or fit again on data that has it."
            )
    return codes


def _to_15_digits(column: Column) -> Labels:
    """Models saved in format 1 name a level that is a float past 2^53 by so many digits."""
    labels = as_labels(column)
    places, codes = np.unique(labels.codes, return_inverse=True)
    values = level_values(labels.levels, places)
    return Labels(codes, [number_text(value) if isinstance(value, float) else value for value in values])


def _block(design: Design, term: Term, full: set[int], coded: list[np.ndarray]) -> np.ndarray:
    """A term's columns. `full` has the factors that keep their first level."""

    def columns(place: int) -> np.ndarray:
        values, levels = coded[place], design.levels.get(design.terms.variable_names[place])
        if levels is None:
            return values
        if place in full:
            return indicators(values, len(levels))
        # The first level's code becomes -1, which has no column. The code for a missing value stays.
        return indicators(values - (values >= 0), len(levels) - 1)

    if len(term) == 1:
        return columns(term[0])
    product = dense((columns(term[0]),)).T
    with np.errstate(all="ignore"):
        for place in term[1:]:  # as in R, the earlier variable changes fastest
            later = dense((columns(place),)).T
            product = (later[:, None] * product).reshape(len(later) * len(product), -1)
    return product.T


def _rounding(design: Design, chunk: Chunk, X: Blocks) -> np.ndarray | None:
    """For each predictor, the rounding of the column that it comes from, where its own block is wider."""
    by_term = {}
    for term, name, _ in design.multiples:
        column = chunk.columns[name]
        if isinstance(column, np.ndarray) and column.dtype.kind == "f" and column.itemsize < X[term].itemsize:
            by_term[term] = rounding_of(column.dtype) or _FLOAT32_ROUNDING
    if not by_term:
        return None
    return np.repeat([by_term.get(term, 0.0) for term in range(len(X))], design.widths)


def _unscaled(design: Design, chunk: Chunk) -> tuple[np.ndarray | None, ...]:
    """For each block, the column of numbers that it is a multiple of, unless it is that column."""
    by_term = {}
    for term, name, is_plain in design.multiples:
        if (
            not is_plain
            and isinstance(column := chunk.columns[name], np.ndarray)
            and column.dtype.kind in "fiu"
        ):
            by_term[term] = as_numbers(column, name)
    return tuple(by_term.get(term) for term in range(len(design.widths))) if by_term else ()
