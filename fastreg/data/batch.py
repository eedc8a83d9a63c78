"""A run of rows in the form that kernels read, and the errors that point into it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastreg.data.columns import Column, is_missing, may_have_gaps, take
from fastreg.data.schema import Schema
from fastreg.data.sparse import Block, Blocks, Sparse, width_of

_SLAB_VALUES = 1 << 17


def row_number(row: int) -> str:
    return f"row {row}"


Grouping = tuple[int, ...]  # the places in a batch's keys of the columns that make up one key


class Batch(NamedTuple):
    """Predictor blocks, response blocks and weights, with equally many rows. See kernels/blocks.py."""

    schema: Schema
    rows: int
    X: Blocks
    Y: tuple[np.ndarray, ...] = ()
    weights: np.ndarray | None = None
    drop: bool = False  # whether rows with a missing value are left out, or are an error
    start: int = 0  # the first row's place in its source
    locate: Callable[[int], str] = row_number  # names such a place, in errors
    offset: np.ndarray | None = None  # (rows,) or (k, rows), added to predictions and already taken from Y
    keys: tuple[Column, ...] = ()  # labels, such as clusters. Y is NaN where one is missing.
    rounding: np.ndarray | None = None  # for predictors whose storage was coarser than their block's
    # For each block of X, None or the column that it is a multiple of, whose digits tell how it was rounded.
    unscaled: tuple[np.ndarray | None, ...] = ()
    levels: tuple[np.ndarray, ...] = ()  # each factor's codes, in which the reference level is 0

    @property
    def blocks(self) -> Blocks:
        return self.X + self.Y if self.weights is None else (*self.X, *self.Y, self.weights)

    def dense_weights(self) -> np.ndarray:
        return (
            np.ones(self.rows) if self.weights is None else self.weights.reshape(-1).astype(float, copy=False)
        )

    def take(self, rows: slice | np.ndarray) -> Batch:
        """Some of the rows. Only a run of them keeps its place in the source."""
        span = range(self.rows)[rows] if isinstance(rows, slice) else range(len(rows))
        return self._replace(
            rows=len(span),
            start=self.start + span.start,
            X=tuple(block[rows] for block in self.X),
            Y=tuple(block[rows] for block in self.Y),
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[..., rows],
            keys=tuple(take(key, rows) for key in self.keys),
            unscaled=tuple(None if column is None else column[rows] for column in self.unscaled),
            levels=tuple(codes[rows] for codes in self.levels),
        )

    def slabs(self, values_a_row: int) -> Iterator[Batch]:
        """The rows in one run or more, each small enough that a copy of it stays in cache."""
        step = max(64, _SLAB_VALUES // values_a_row)
        if self.rows <= step:
            return iter((self,))
        return (self.take(slice(top, top + step)) for top in range(0, self.rows, step))


def with_keys(batch: Batch, keys: tuple[Column, ...], names: tuple[str, ...]) -> Batch:
    """A row with no label for one of the keys is incomplete, like any other."""
    Y = batch.Y
    for name, key in zip(names, keys, strict=True):
        if may_have_gaps(key) and (missing := is_missing(key)).any():
            if not batch.drop:
                where = batch.locate(batch.start + int(missing.argmax()))
                raise ValueError(
                    f'{name} is missing in {where}. Fill it in, or leave such rows out with missing="drop".'
                )
            Y = (np.where(missing[:, None], np.nan, dense(Y)),) if Y else ()
    return batch._replace(Y=Y, keys=keys)


def dense(blocks: Blocks) -> np.ndarray:
    """Blocks side by side, as one new float64 matrix."""
    return np.vstack(
        [(block.to_dense() if isinstance(block, Sparse) else block).T for block in blocks], dtype=float
    ).T


def exact_values(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """`dense`, and what it rounds away from 64-bit integers."""

    def lost(block: Block) -> np.ndarray:
        if isinstance(block, Sparse) or block.dtype.kind not in "iu" or block.itemsize < 8:
            return np.zeros(block.shape)
        last_bits = block % 2048  # the rest fits a float64
        return ((block - last_bits).astype(float) - block.astype(float)) + last_bits

    return dense(blocks), dense(tuple(map(lost, blocks)))


def column_of(blocks: Blocks, index: int) -> np.ndarray:
    for block in blocks:
        if index >= width_of(block):
            index -= width_of(block)
        elif isinstance(block, Sparse):
            own = block.index == index
            return np.bincount(
                block.rows_with(own), None if block.values is None else block.values[own], block.shape[0]
            )
        else:
            return np.atleast_2d(block.T)[index]
    raise IndexError(index)


def raise_on_bad_value(batch: Batch) -> None:
    """Name the first value that cannot be fitted, if there is one. Kernels only tell that there may be."""
    is_bad = np.isinf if batch.drop else _is_not_finite
    for slab in batch.slabs(
        sum(1 if isinstance(block, Sparse) else width_of(block) for block in batch.blocks) + 1
    ):
        bad = _rows_where(is_bad, slab)
        if (negative := slab.dense_weights() < 0).any():
            bad |= negative & ~_rows_where(np.isnan, slab)
        if bad.any():
            row = int(bad.argmax())
            values = dense(slab.take(slice(row, row + 1)).blocks)[0]
            column = int(is_bad(values).argmax()) if is_bad(values).any() else len(values) - 1
            raise ValueError(_complaint(batch, slab.start + row, column, values[column]))


def incomplete_rows(batch: Batch) -> np.ndarray | None:
    """A mask, or None if there are none. A value that cannot be fitted is an error, as in the Gram pass."""
    with np.errstate(all="ignore"):
        values = (block.values if isinstance(block, Sparse) else block for block in batch.blocks)
        finite = all(own is None or own.dtype.kind != "f" or np.isfinite(own.sum()) for own in values)
    if finite and (batch.weights is None or batch.weights.min(initial=0) >= 0):
        return None
    raise_on_bad_value(batch)
    return _rows_where(np.isnan, batch)


def _is_not_finite(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values)


def _rows_where(test: Callable[[np.ndarray], np.ndarray], batch: Batch) -> np.ndarray:
    """A mask of the rows in which some value passes the test."""
    found = np.zeros(batch.rows, bool)
    for block in batch.blocks:
        if not isinstance(block, Sparse):
            found |= test(block) if block.ndim == 1 else test(block).any(axis=1)
        elif block.values is not None:
            found[block.rows_with(test(block.values))] = True
    return found


def _complaint(batch: Batch, row: int, column: int, value: float) -> str:
    schema = batch.schema
    if column >= schema.p + schema.k:
        argument, names, index = "weights", None, f"{row}"
    elif column >= schema.p:
        column -= schema.p
        argument, names, index = "y", schema.responses, f"{row}" if schema.vector else f"{row}, {column}"
    else:
        argument, names, index = "X", schema.names, f"{row}, {column}" if schema.p > 1 else f"{row}"
    if schema.terms is not None:
        subject = repr(
            schema.terms[column] if argument == "X" else names[column] if names else schema.weights
        )
    else:
        subject = f"column {names[column]!r} of {argument}" if names else f"{argument}[{index}]"
    where = batch.locate(row)
    if np.isnan(value):
        return (
            f'{subject} is missing (NaN) in {where}. Fill it in, or leave such rows out with missing="drop".'
        )
    if np.isinf(value):
        return f"{subject} is {value} in {where}, but values must be finite. Correct it, or remove the row."
    return f"{subject} is {value:g} in {where}, but weights cannot be negative. Use 0 to leave a row out."
