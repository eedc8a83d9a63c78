"""The first pass: number the keys, and keep which of their levels meet."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, Grouping, dense, incomplete_rows
from fastreg.data.columns import Column
from fastreg.data.key import CombinedKey
from fastreg.data.source import Slices, Source
from fastreg.kernels import buffers, meetings
from fastreg.kernels.meetings import Span
from fastreg.support.threads import checkpoint, for_each

ONES = np.empty(0)
_SPAN = 1 << 22  # cells or levels in one kernel call
_LEAST_TABLED, _LEAST_HASHED = 1 << 20, 1 << 22  # cells; fewer are not worth merging


class Piece(NamedTuple):
    """What a batch says of its rows' levels."""

    keys: tuple[Column, ...]
    left_out: np.ndarray | None
    weights: np.ndarray
    rows: int
    incomplete: int
    sample: np.ndarray | None  # a few of the rows that count


class Cells:
    """A cell is a row or, from a stream, any number of rows with the same levels. See kernels/meetings.py.

    codes : (keys, cells).
    """

    def __init__(self, pieces: list[Piece], groupings: list[Grouping]) -> None:
        self.keys = [CombinedKey(len(grouping)) for grouping in groupings]
        self.incomplete = sum(piece.incomplete for piece in pieces)
        self.sample = next((piece.sample for piece in pieces if piece.sample is not None), None)
        self.weights, self.counts = np.concatenate([piece.weights for piece in pieces]), ONES
        self.codes = buffers.empty((len(groupings), sum(piece.rows for piece in pieces)), np.int32)
        self.waiting: list[Cells] = []
        for_each(range(len(groupings)), partial(self._number, pieces, groupings))

    def _number(self, pieces: list[Piece], groupings: list[Grouping], key: int) -> None:
        top = 0
        for piece in pieces:
            own = self.codes[key, top : (top := top + piece.rows)]
            own[:] = self.keys[key].number(*(piece.keys[place] for place in groupings[key]))
            if key == 0 and piece.left_out is not None:
                own[piece.left_out] = -1
            checkpoint()

    def absorb(self, other: Cells) -> Cells:
        """Cells wait until they are as many as the merged ones, so merging takes linear time in all."""
        maps = [
            np.append(ours.absorb(theirs), [-1, -1])
            for ours, theirs in zip(self.keys, other.keys, strict=True)
        ]
        for part in (other, *other.waiting):
            renumbered = copy.copy(part)
            renumbered.codes = np.array(
                [own[codes] for own, codes in zip(maps, part.codes, strict=True)], np.int32
            )
            renumbered.keys, renumbered.waiting = [], []
            self.waiting.append(renumbered)
        self.incomplete += other.incomplete
        self.sample = other.sample if self.sample is None else self.sample
        least = _LEAST_TABLED if math.prod(map(len, self.keys)) <= 4 * _LEAST_TABLED else _LEAST_HASHED
        if sum(part.codes.shape[1] for part in self.waiting) > max(least, self.codes.shape[1]):
            self.merge(may_hash=True)
        return self

    def merge(self, *, may_hash: bool) -> Cells:
        """Take in the cells that wait. Equal ones become one if that is quick, or if `may_hash`."""
        parts, self.waiting = [self, *self.waiting], []
        codes = np.hstack([part.codes for part in parts])
        counts = np.concatenate(
            [part.counts if len(part.counts) else np.ones(part.codes.shape[1]) for part in parts]
        )
        weights, kept = np.concatenate([part.weights for part in parts]), codes[0] >= 0
        sizes = list(map(len, self.keys))
        is_quick = 0 < math.prod(sizes) <= 4 * len(kept)
        if not (is_quick or may_hash):
            self.codes, self.counts, self.weights = buffers.for_kernels(codes, np.int32), counts, weights
            return self
        codes = codes.compress(kept, axis=1)
        cells, distinct = _by_table(codes, sizes) if is_quick else _by_hashing(codes)
        self.codes = buffers.for_kernels(distinct, np.int32)
        self.counts = np.bincount(cells, counts[kept], distinct.shape[1]).astype(float)
        self.weights = (
            np.bincount(cells, weights[kept], distinct.shape[1]).astype(float) if len(weights) else ONES
        )
        return self

    @property
    def masses(self) -> np.ndarray:
        """Each cell's total weight, or ONES."""
        return self.weights if len(self.weights) else self.counts

    def tally(self, key: int, amounts: np.ndarray) -> np.ndarray:
        totals = buffers.zeros(len(self.keys[key]))
        for span in spans(self.codes.shape[1]):
            meetings.tally(self.codes, span, key, amounts, totals)
        return totals

    def drop_singletons(self, firsts: np.ndarray, rows: np.ndarray) -> int:
        """Rows alone in a level, over and over. `rows` counts each level's, and is kept up to date."""
        alone = np.flatnonzero(rows == 1)
        if not len(alone):
            return 0
        marks, waiting = buffers.zeros(len(rows), np.int64), buffers.empty(len(rows) + 1, np.int64)
        for span in spans(self.codes.shape[1]):
            meetings.mark_cells(self.codes, span, firsts, marks)
        waiting[: len(alone)] = alone
        return meetings.drop_singletons(self.codes, firsts, rows, marks, waiting, len(alone))

    def is_nested(self, inner: int, outer: int) -> bool:
        owners = np.full(len(self.keys[inner]), -1, np.int32)
        return all(
            meetings.is_nested(self.codes, span, inner, outer, owners) for span in spans(self.codes.shape[1])
        )


def _by_table(codes: np.ndarray, sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the distinct ones, and those. The keys have so many levels."""
    flat, seen = np.ravel_multi_index(tuple(codes), sizes), np.zeros(math.prod(sizes), bool)
    seen[flat] = True
    return (seen.cumsum() - 1).take(flat), np.array(np.unravel_index(np.flatnonzero(seen), sizes))


def _by_hashing(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    key = CombinedKey(len(codes))
    places = key.number(*codes)
    return places, np.array([key.tokens(column).take(own) for column, own in enumerate(key.codes())])


def find_cells(source: Source, groupings: list[Grouping]) -> Cells:
    if isinstance(source, Slices):
        return Cells(source.fold(_pieces, list.__iadd__), groupings)
    return source.fold(partial(_cells_of, groupings), Cells.absorb).merge(may_hash=False)


def spans(count: int) -> Iterator[Span]:
    for start in range(0, count, _SPAN):
        checkpoint()
        yield start, min(start + _SPAN, count)


def _cells_of(groupings: list[Grouping], batch: Batch) -> Cells:
    return Cells(_pieces(batch), groupings)


def _pieces(batch: Batch) -> list[Piece]:
    left_out, weights = incomplete_rows(batch), ONES
    incomplete = 0 if left_out is None else int(left_out.sum())
    if batch.weights is not None:
        weights = batch.dense_weights()
        left_out = ~(weights > 0) if left_out is None else left_out | ~(weights > 0)
    some = np.arange(0, batch.rows, batch.rows // 16 + 1) if left_out is None else np.flatnonzero(~left_out)
    picked = batch.take(some[:: len(some) // 16 + 1])
    sample = dense(picked.X + picked.Y) if picked.rows else None
    return [Piece(batch.keys, left_out, weights, batch.rows, incomplete, sample)]
