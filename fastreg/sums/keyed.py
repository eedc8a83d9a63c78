"""Sums with sparse columns, which stay sums by key until every batch has been added."""

from __future__ import annotations

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.sparse import Layout, Split
from fastreg.kernels import buffers, sparse
from fastreg.kernels.by_key import padded_width
from fastreg.kernels.moments import COLUMN_FACTS, MEAN, SCALE, SPREAD, centre_columns, divide, merge_storage
from fastreg.kernels.panels import RANGE
from fastreg.kernels.simd.double_double import add, subtract
from fastreg.kernels.simd.prefetch import line_list
from fastreg.sums.sums import Sums
from fastreg.support.threads import checkpoint

_CACHED_PAIRS = 1 << 19  # up to this many, keeping their low parts costs little (bench/test_sparse.py)
_CHAIN = 96  # additions in float64 that the Gram kernel makes in a row, for which the precision rule is set
_PANEL_VALUES = 2048
_CALL_WORK = 1 << 25  # additions in about 0.1 s, which is how long Ctrl-C waits


class KeyedSums:
    """dense : the sums of the dense predictors and the responses.

    totals, pairs : as in kernels/sparse.py. Products with the dense columns are about those columns' means.
    columns : the sparse columns' facts about rounding, as in kernels/moments.py.
    """

    def __init__(
        self,
        schema: Schema,
        layout: Layout,
        dense: Sums,
        totals: np.ndarray,
        pairs: np.ndarray,
        columns: np.ndarray,
    ) -> None:
        self.schema, self.layout, self.dense = schema, layout, dense
        self.totals, self.pairs, self.columns = totals, pairs, columns

    def __reduce__(self) -> tuple[object, ...]:
        return _copied, (self.schema, self.layout, self.dense, self.totals, self.pairs, self.columns)

    def absorb(self, other: KeyedSums) -> KeyedSums:
        """Add sums of the same columns in place, and return self."""
        ours, theirs = _centre(self.dense), _centre(other.dense)
        centre, more = _centre(self.dense.absorb(other.dense)), other.totals.copy()
        for totals, old in ((self.totals, ours), (more, theirs)):
            sparse.move_centre(totals, np.array(subtract(old, centre)))
        sparse.add_all(self.totals.reshape(2, -1), more.reshape(2, -1))
        sparse.add_all(self.pairs, other.pairs)
        merge_storage(self.columns, other.columns)
        return self

    def finished(self) -> Sums:
        (p, k), dense, keyed = self.schema[:2], self.dense, self.layout.sparse
        plain = np.append(self.layout.dense, np.arange(p, p + k))
        d, totals = len(self.layout.dense), self.totals[:, :-1]
        cross, columns = buffers.zeros((2, p + k, p + 1)), buffers.zeros((COLUMN_FACTS, p + k + 1))
        columns[:, keyed], columns[:, [*plain, -1]] = self.columns, dense.columns
        if dense.nobs:
            means = totals[:, :, 0].copy()
            divide(means, tuple(dense.columns[MEAN : MEAN + 2, -1]))
            columns[MEAN : MEAN + 2, keyed] = means
            if self.layout.pairs:
                sparse.spread_pairs(self.pairs, self.layout.bases, keyed, cross)
            cross[:, keyed, keyed] = totals[:, :, d + k + 1]
            centre_columns(cross, columns, keyed[0], keyed[-1] + 1)
        for own, column in enumerate(plain.tolist()):
            earlier = min(own, d)
            cross[:, column, plain[:earlier]] = dense.cross[:, own, :earlier]
            cross[:, column, min(column, p)] = dense.cross[:, own, earlier]
            before = np.searchsorted(keyed, column)
            cross[:, column, keyed[:before]] = totals[:, :before, own + 1]
            if before < len(keyed):
                cross[:, keyed[before:], column] = totals[:, before:, own + 1]
        return Sums(self.schema, cross, columns, dense.tally, dense.extended)


def sum_entries(
    schema: Schema, parts: Split, rows: Batch, dense: Sums, shift: np.ndarray
) -> KeyedSums | None:
    """None if the values need scaling. `dense` and `shift` are the Gram kernel's, for these dense `rows`."""
    layout, entries, m = parts.layout, parts.sparse.entries, dense.cross.shape[1]
    if (dense.columns[SCALE] != 1).any():
        return None
    width, blocks = padded_width(m + 2), rows.blocks
    totals, pairs = buffers.zeros((2, len(layout.sparse) + 1, width)), buffers.zeros((2, layout.pairs))
    counts, columns = (
        buffers.zeros(len(layout.sparse), np.int64),
        buffers.zeros((COLUMN_FACTS, len(layout.sparse))),
    )
    only_counts = rows.weights is None and (parts.sparse.values is None or _all_ones(entries[2]))
    compensated = not only_counts and (dense.extended or layout.pairs <= _CACHED_PAIRS)
    options = sparse.WEIGHTED * (rows.weights is not None) + sparse.DROP_MISSING * rows.drop
    options += sparse.COMPENSATED * compensated
    height = min(rows.rows, _PANEL_VALUES // width) // 8 * 8 + 8
    work, lines = buffers.zeros((2 * width + 4) * (height + 8)), line_list(rows.rows, height, m)
    per_row = len(entries[1]) // max(rows.rows, 1) + 1
    step = (_CALL_WORK // (per_row * (per_row + width) * height) + 1) * height
    for start in range(0, rows.rows, step):
        checkpoint()
        span = start, min(start + step, rows.rows), m, height
        sparse.accumulate(
            id(blocks), span, options, shift, entries, layout.bases, work, lines, totals, pairs, counts
        )
    squares = totals[0, :-1, m + 1]
    if not ((squares < RANGE**3) & ((squares > RANGE**-3) | (counts == 0))).all():
        return None
    totals[:] = add((totals[0], totals[1]), (np.zeros(1), np.zeros(1)))
    if dense.nobs:
        # A rare reference level's mean is what the others leave of the total, so that must be exact too.
        gap, weight = totals[:, -1, 1 : m + 1].copy(), tuple(totals[:, -1, 0])
        divide(gap, weight)
        sparse.move_centre(totals, -gap)
        dense.columns[MEAN : MEAN + 2, :m] = add((gap[0], gap[1]), (shift[:m], np.zeros(m)))
        dense.columns[MEAN : MEAN + 2, m] = weight
    columns[SCALE] = 1
    if not (only_counts or compensated):
        columns[SPREAD] = squares * np.maximum(1, counts / _CHAIN)
    return KeyedSums(schema, layout, dense, totals, pairs, columns)


def _all_ones(values: np.ndarray) -> bool:
    return bool((values[:64] == 1).all() and (values == 1).all())


def _centre(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    return sums.columns[MEAN, :-1].copy(), sums.columns[MEAN + 1, :-1].copy()


def _copied(schema: Schema, layout: Layout, dense: Sums, *arrays: np.ndarray) -> KeyedSums:
    """Unpickled arrays can be read-only, which would compile the kernels again."""
    return KeyedSums(schema, layout, dense, *(array.copy() for array in arrays))
