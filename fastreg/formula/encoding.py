"""From a chunk of a table to a Batch of the model's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastreg.data.batch import Batch, with_keys
from fastreg.data.columns import (
    MISSING_CODE,
    Chunk,
    Column,
    Labels,
    as_numbers,
    is_missing,
    may_have_gaps,
    rounding_of,
    take,
)
from fastreg.data.key import as_labels, level_values, number_text
from fastreg.data.sparse import NO_COLUMN, Block, Blocks, Sparse
from fastreg.formula.errors import UnseenLevelError
from fastreg.formula.levels import label_in_row
from fastreg.formula.terms import Term
from fastreg.kernels.keys import UNSEEN
from fastreg.support.messages import listing

if TYPE_CHECKING:
    from fastreg.formula.design import Design

_FLOAT32_ROUNDING = 2.0**-24


def encode_chunk(design: Design, chunk: Chunk, *, observed: bool, drop: bool) -> Batch:
    """The chunk's predictors and, if `observed`, its responses, weights and keys."""
    scope, terms = design.scope(chunk), design.terms
    values = [scope.variable(node) for node in terms.variables]
    Y, weights = design.observations(scope) if observed else ((), None)
    key_names = tuple(design.key_columns(observed))
    keys = tuple(chunk.columns[name] for name in key_names)
    offsets = [scope.numbers(node) for node in terms.offsets]
    needed = [*values, *Y, *offsets, weights, *keys]
    coded = [
        _codes(design, name, value, needed, chunk)
        if name in design.levels
        else as_numbers(value, name, "number")
        for name, value in zip(terms.variable_names, values, strict=True)
    ]
    X = tuple(
        _block(design, term, full, coded)
        for term, full in zip(terms.terms, design.coding.full_dummies, strict=True)
    )
    offset = np.sum(offsets, axis=0, dtype=float) if offsets else None
    if offset is not None:
        Y = tuple(y - offset for y in Y)
    batch = Batch(
        design.schema, chunk.rows, X, Y, weights, drop, chunk.start, chunk.locate, offset,
        rounding=_rounding(design, chunk, X), unscaled=_unscaled(design, chunk),
        levels=tuple(coded[place] for place in design.coding.factor_places),
    )  # fmt: skip
    return with_keys(batch, keys, tuple(map(repr, key_names))) if keys else batch


def complete_rows(columns: Sequence[Column | None], rows: int) -> np.ndarray:
    complete = np.ones(rows, bool)
    for column in columns:
        if column is not None and may_have_gaps(column):
            complete &= ~is_missing(column)
    return complete


def _codes(design: Design, name: str, value: Column, needed: list[Column | None], chunk: Chunk) -> np.ndarray:
    """A factor's codes. An unknown level is an error, unless its row misses something else that is needed."""
    if design.held and design.held[0] == name:
        return np.full(chunk.rows, design.held[1], np.int32)
    codes = design.level_keys[name].find(value)
    if codes.min(initial=0) < 0 and (unseen := codes == UNSEEN).any():
        codes[unseen] = design.level_keys[name].find(_to_15_digits(take(value, unseen)))
        unseen = codes == UNSEEN
        if design.unseen_is_missing:
            return np.where(unseen, MISSING_CODE, codes)
        codes[unseen] = 0  # harmless in a row that is dropped anyway
        unseen &= complete_rows(needed, chunk.rows)
        if unseen.any():
            row = int(unseen.argmax())
            raise UnseenLevelError(
                f"{name!r} has the level {label_in_row(value, row)!r} in "
                f"{chunk.locate(chunk.start + row)}, which the fit never saw. "
                f"Use one of {listing(design.levels[name])}, fit again on data that has it, "
                'or predict with unseen="nan".'
            )
    return codes


def _to_15_digits(column: Column) -> Labels:
    """Models saved in format 1 name a level that is a float past 2^53 by so many digits."""
    labels = as_labels(column)
    places, codes = np.unique(labels.codes, return_inverse=True)
    values = level_values(labels.levels, places)
    return Labels(codes, [number_text(value) if isinstance(value, float) else value for value in values])


def _block(design: Design, term: Term, full: set[int], coded: list[np.ndarray]) -> Block:
    """A term's columns. `full` has the factors that keep their first level."""
    names, levels = design.terms.variable_names, design.levels
    if len(term) == 1 and names[term[0]] not in levels:
        return coded[term[0]]
    # A row has an entry for each choice of numeric columns. As in R, earlier variables change fastest.
    values, offsets, width = None, np.zeros(1, np.int32), 1
    factors: list[tuple[np.ndarray, int, int]] = []  # codes, the first that has a column, and the stride
    for place in term:
        if names[place] in levels:
            first = 0 if place in full else 1
            factors.append((coded[place], first, width))
            width *= len(levels[names[place]]) - first
        else:
            columns = np.atleast_2d(coded[place].T).T
            values = columns if values is None else _products(values, columns)
            offsets = (width * np.arange(columns.shape[1], dtype=np.int32)[:, None] + offsets).ravel()
            width *= columns.shape[1]
    if values is not None and not factors:
        return values
    return _dummies(width, factors, offsets, None if values is None else values.astype(float, copy=False))


@np.errstate(all="ignore")
def _products(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Of every pair of their columns."""
    products = np.multiply(later.T[:, None], earlier.T, dtype=float)
    return products.reshape(later.shape[1] * earlier.shape[1], len(earlier)).T


def _dummies(
    width: int, factors: list[tuple[np.ndarray, int, int]], offsets: np.ndarray, values: np.ndarray | None
) -> Sparse:
    """Each row's values, in the columns at these offsets from the one that its levels pick."""
    index = sum((codes - first) * stride if stride > 1 else codes - first for codes, first, stride in factors)
    index = np.asarray(index)[:, None] + offsets if len(offsets) > 1 else np.asarray(index)[:, None]
    for codes, first, stride in factors:
        has_gaps = codes.min(initial=0) < 0
        # For one factor alone, the reference's index is NO_COLUMN already.
        if has_gaps or len(factors) > 1 or stride > 1 or len(offsets) > 1:
            index[codes < first] = NO_COLUMN
        if has_gaps:
            values = np.where(codes[:, None] < 0, np.nan, 1.0 if values is None else values)
    return Sparse.regular(width, index, values)


def _rounding(design: Design, chunk: Chunk, X: Blocks) -> np.ndarray | None:
    """For each predictor, the rounding of the column that it comes from, where its own block is wider."""
    by_term = {}
    for term, name, _ in design.coding.multiples:
        column = chunk.columns[name]
        is_narrow = isinstance(column, np.ndarray) and column.dtype.kind == "f" and column.itemsize < 8
        if is_narrow and X[term] is not column:
            by_term[term] = rounding_of(np.asarray(column).dtype) or _FLOAT32_ROUNDING
    if not by_term:
        return None
    return np.repeat([by_term.get(term, 0.0) for term in range(len(X))], design.coding.widths)


def _unscaled(design: Design, chunk: Chunk) -> tuple[np.ndarray | None, ...]:
    """For each block, the column of numbers that it is a multiple of, unless it is that column."""
    by_term = {}
    for term, name, is_plain in design.coding.multiples:
        if (
            not is_plain
            and isinstance(column := chunk.columns[name], np.ndarray)
            and column.dtype.kind in "fiu"
        ):
            by_term[term] = as_numbers(column, name)
    return tuple(by_term.get(term) for term in range(len(design.coding.widths))) if by_term else ()
