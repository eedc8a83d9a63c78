"""Columns that are mostly zeros: a factor's dummies, their products with other terms, and CSR matrices.

All are rows of a few entries, each an index and a value, so the same kernels serve them.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastreg.kernels import buffers
from fastreg.kernels.buffers import for_kernels
from fastreg.kernels.sparse import Entries, interleave

NO_COLUMN = -1  # the index of an entry that has no column, such as a reference level's
_ONES = np.empty(0)


class Sparse:
    """A block whose row r has the entries starts[r] to starts[r + 1], by rising index.

    values : None if they are all 1. A NaN makes its row incomplete, whatever its index.
    per_row : the entries in every row, or 0 if that varies.
    """

    __slots__ = ("index", "per_row", "shape", "starts", "values")
    ndim = 2

    def __init__(
        self, width: int, starts: np.ndarray, index: np.ndarray, values: np.ndarray | None, per_row: int = 0
    ) -> None:
        self.shape, self.per_row = (len(starts) - 1, width), per_row
        self.starts, self.index, self.values = starts, index, values

    @classmethod
    def regular(cls, width: int, index: np.ndarray, values: np.ndarray | None) -> Sparse:
        """From arrays of (rows, entries in each)."""
        rows, per_row = index.shape
        return cls(
            width,
            np.arange(0, (rows + 1) * per_row, per_row),
            index.ravel(),
            None if values is None else values.ravel(),
            per_row,
        )

    def __getitem__(self, rows: slice | np.ndarray) -> Sparse:
        picked: slice | np.ndarray
        if isinstance(rows, slice) and rows.step is None:
            top, bottom, _ = rows.indices(self.shape[0])
            starts, picked = (
                self.starts[top : bottom + 1] - self.starts[top],
                slice(self.starts[top], self.starts[bottom]),
            )
        else:
            firsts = self.starts[:-1][rows]
            counts = self.starts[1:][rows] - firsts
            starts = np.append(0, np.cumsum(counts))
            picked = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
        values = None if self.values is None else self.values[picked]
        return Sparse(self.shape[1], starts, self.index[picked], values, self.per_row)

    @property
    def entries(self) -> Entries:
        """Empty values stand for ones."""
        values = _ONES if self.values is None else for_kernels(self.values, np.float64)
        return for_kernels(self.starts, np.int64), for_kernels(self.index, np.int32), values

    def row_of_each(self) -> np.ndarray:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.starts))

    def rows_with(self, flagged: np.ndarray) -> np.ndarray:
        """The rows of some entries, given as a mask."""
        return np.searchsorted(self.starts, np.flatnonzero(flagged), side="right") - 1

    def to_dense(self) -> np.ndarray:
        """For a few rows. An entry with no column shows only if it is not finite, and then in the first."""
        values = np.ones(len(self.index)) if self.values is None else self.values
        shown, matrix = (self.index != NO_COLUMN) | ~np.isfinite(values), np.zeros(self.shape)
        matrix[self.row_of_each()[shown], np.maximum(self.index[shown], 0)] = values[shown]
        return matrix


Block = np.ndarray | Sparse
Blocks = tuple[Block, ...]


def width_of(block: Block) -> int:
    return block.shape[1] if block.ndim == 2 else 1


def has_sparse(blocks: Blocks) -> bool:
    return Sparse in map(type, blocks)


class Layout:
    """Where the dense and the sparse columns stand among all, and which sparse ones can meet in a row.

    reach : sparse column j can meet the first reach[j] of them. Those pairs start at bases[j] in a table.
    """

    def __init__(self, blocks: tuple[tuple[int, int | None], ...]) -> None:
        """Each block is given as its width and, if it is sparse, its `per_row`."""
        is_sparse = np.repeat([per_row is not None for _, per_row in blocks], [width for width, _ in blocks])
        self.dense, self.sparse = np.flatnonzero(~is_sparse), np.flatnonzero(is_sparse)
        sparse_blocks = [(width, per_row) for width, per_row in blocks if per_row is not None]
        self.firsts = list(accumulate((width for width, _ in sparse_blocks), initial=0))
        self.reach = np.arange(len(self.sparse))
        for first, (width, per_row) in zip(self.firsts, sparse_blocks, strict=False):
            if per_row == 1:
                self.reach[first : first + width] = first
        self.bases = np.append(0, np.cumsum(self.reach))
        self.pairs = int(self.bases[-1])
        self.description = blocks

    def __reduce__(self) -> tuple[object, ...]:
        return layout_of, (self.description,)


@lru_cache(16)
def layout_of(blocks: tuple[tuple[int, int | None], ...]) -> Layout:
    return Layout(blocks)


class Split(NamedTuple):
    """Blocks sorted by kind, with the sparse ones joined into one."""

    layout: Layout
    dense: tuple[np.ndarray, ...]
    sparse: Sparse


def split(blocks: Blocks) -> Split:
    layout = layout_of(
        tuple((width_of(block), block.per_row if isinstance(block, Sparse) else None) for block in blocks)
    )
    parts = [block for block in blocks if isinstance(block, Sparse)]
    dense = tuple(block for block in blocks if not isinstance(block, Sparse))
    return Split(layout, dense, parts[0] if len(parts) == 1 else _joined(parts, layout.firsts))


def _joined(parts: list[Sparse], firsts: list[int]) -> Sparse:
    """Several blocks come only from a formula, whose blocks are regular."""
    rows, places = parts[0].shape[0], list(accumulate((part.per_row for part in parts), initial=0))
    index, has_values = (
        buffers.empty((rows, places[-1]), np.int32),
        any(part.values is not None for part in parts),
    )
    values = buffers.empty((rows if has_values else 0, places[-1]))
    for part, first, place in zip(parts, firsts, places, strict=False):
        interleave(part.entries, first, place, index, values)
    return Sparse.regular(firsts[-1], index, values if has_values else None)


def cut(blocks: Blocks, columns: int) -> tuple[Blocks, Blocks]:
    """The first so many columns, and the rest. A sparse block is a whole term, so none is cut."""
    for place, (block, first) in enumerate(
        zip(blocks, accumulate(map(width_of, blocks), initial=0), strict=False)
    ):
        if first == columns:
            return blocks[:place], blocks[place:]
        if first + width_of(block) > columns and not isinstance(block, Sparse):
            return (*blocks[:place], block[:, : columns - first]), (
                block[:, columns - first :],
                *blocks[place + 1 :],
            )
    return blocks, ()
