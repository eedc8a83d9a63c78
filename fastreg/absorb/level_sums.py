"""The second pass: each column's weighted sum in each level."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.absorb.cells import ONES
from fastreg.absorb.effects import new_table
from fastreg.absorb.rows import Codes, panel_room, plain_blocks
from fastreg.data.batch import Batch, incomplete_rows
from fastreg.data.combine import add_rows
from fastreg.data.key import Key
from fastreg.data.source import COPIES, Slices, Source, split_rows
from fastreg.kernels import buffers, levels
from fastreg.sums.rounding import storage_rounding
from fastreg.support.threads import checkpoint, fold_all

_MOST_TABLES = 8
_ROWS_FOR_EACH_LEVEL = 8  # so that adding up the threads' tables costs less than filling them


class LevelSums:
    """table : a row for each level or, if `levels` is given, for each of those. Its last row is waste.

    squares : each column's weighted sum of squares.
    rounding : how coarsely each predictor was stored, over its size.
    """

    def __init__(self, size: int, width: int, m: int, levels: np.ndarray | None = None) -> None:
        self.size, self.levels = size, levels
        self.table = new_table(size if levels is None else len(levels), width)
        self.squares, self.rounding = buffers.zeros(m), np.zeros(1)

    def add(self, batch: Batch, origin: np.ndarray, codes: np.ndarray, at: int, firsts: np.ndarray) -> None:
        blocks = plain_blocks(batch.X) + batch.Y
        weights = ONES if batch.weights is None else buffers.for_kernels(batch.dense_weights(), np.float64)
        height, work, places, lines = panel_room(batch.rows, self.table.shape[1])
        span = batch.rows, at, height
        levels.add_levels(
            id(blocks), span, origin, codes, firsts, weights, work, places, lines, self.table, self.squares
        )

    def merged(self, other: LevelSums) -> LevelSums:
        total = self.whole()
        if other.levels is None:
            total.table += other.table
        else:
            add_rows(total.table, buffers.for_kernels(other.levels, np.int32), other.table[:-1])
        total.squares, total.rounding = (
            total.squares + other.squares,
            np.maximum(total.rounding, other.rounding),
        )
        return total

    def whole(self) -> LevelSums:
        """With a row for every level, in an array of its own."""
        if self.levels is None:
            self.table = buffers.for_kernels(self.table, np.float64)
            return self
        return LevelSums(self.size, self.table.shape[1], len(self.squares)).merged(self)


def sum_levels(source: Source, codes: Codes, scales: np.ndarray, width: int) -> LevelSums:
    """Of the columns less the effects' shift, times `scales`. The table has at least `width` columns."""
    origin = np.array([codes.effects.shift, scales])
    if not isinstance(source, Slices):
        return source.fold(partial(_of_batch, codes, origin, width), LevelSums.merged).whole()
    firsts, (p, k) = codes.effects.firsts, source.schema[:2]
    parts = split_rows(source.rows, p, k, COPIES if source.sparsity else source.sizes)
    wanted = min(
        len(parts), max(2, min(_MOST_TABLES, source.rows // (_ROWS_FOR_EACH_LEVEL * int(firsts[-1]))))
    )
    count = 2 ** (wanted.bit_length() - 1)

    def of_share(share: int) -> LevelSums:
        sums = LevelSums(firsts[-1], width, p + k)
        for rows in parts[len(parts) * share // count : len(parts) * (share + 1) // count]:
            checkpoint()
            batch = source.batch(rows)
            own, at = codes(batch)
            sums.add(batch, origin, own, at, firsts)
        sums.rounding = storage_rounding(batch)
        return sums

    return fold_all(range(count), of_share, LevelSums.merged)


def _of_batch(codes: Codes, origin: np.ndarray, width: int, batch: Batch) -> LevelSums:
    own, firsts, m = codes(batch)[0], codes.effects.firsts, origin.shape[1]
    usable = (own[0] >= 0) & (batch.dense_weights() > 0)
    if (incomplete := incomplete_rows(batch)) is not None:
        usable &= ~incomplete
    if firsts[-1] <= batch.rows:
        sums = LevelSums(firsts[-1], width, m)
        own[0, ~usable] = -1
    else:  # the batch holds few of the levels, so it numbers those anew
        present, places = Key(), own[:, usable] + firsts[:-1, None]
        own, firsts, size = np.full(own.shape, -1, np.int32), np.zeros_like(firsts), firsts[-1]
        own[:, usable] = present.number(places.ravel()).reshape(len(own), -1)
        sums = LevelSums(size, width, m, present.tokens)
    for slab in batch.slabs(m // 8 + 1):
        sums.add(slab, origin, own, slab.start - batch.start, firsts)
    sums.rounding = storage_rounding(batch)
    return sums
