"""Sums with sparse columns, which stay sums by key until every batch has been added."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.sparse import Layout, Split
from fastreg.kernels import buffers, sparse
from fastreg.kernels.by_key import padded_width
from fastreg.kernels.moments import COLUMN_FACTS, MEAN, SCALE, SPREAD, centre_columns, divide, merge_storage
from fastreg.kernels.panels import RANGE
from fastreg.kernels.simd.double_double import add, subtract, two_sum
from fastreg.sums.sums import Sums
from fastreg.sums.wide import WIDE

_FEW_PAIRS = 1 << 19  # up to this many, keeping their low parts costs little (bench/test_sparse.py)
_CHAIN = 96  # additions in float64 that the Gram kernel makes in a row, for which the precision rule is set
_SCATTERED = 16  # products in the Gram kernel that take as long as one addition by key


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


class EntryPass:
    """The sparse kernel's share of one batch's pass. `kernel` stands in for the Gram kernel."""

    def __init__(self, batch: Batch, parts: Split, *, extended: bool) -> None:
        self.schema, self.layout = batch.schema, parts.layout
        layout, entries = parts.layout, parts.sparse.entries
        width = padded_width(len(layout.dense) + batch.schema.k + 2)
        self.totals, self.pairs = (
            buffers.aligned_zeros(2, len(layout.sparse) + 1, width),
            buffers.zeros((2, layout.pairs)),
        )
        self.counts, room = (
            buffers.zeros(len(layout.sparse), np.int64),
            buffers.aligned_zeros(sparse.RUN + 1, width),
        )
        only_counts = batch.weights is None and _all_ones(entries[2])
        compensated = not only_counts and (extended or layout.pairs <= _FEW_PAIRS)
        self.exact_pairs = only_counts or compensated
        # A rare reference level's mean is what the others leave of the total, so that must be exact too.
        # Narrow sums need no such care, since they are then made again in double-double.
        self.exact_total = not extended and batch.schema.p >= WIDE
        extras = sparse.COMPENSATED * compensated + sparse.ONES * self.exact_total
        keyed = self.totals, self.pairs, self.counts, room
        self.kernel = partial(sparse.accumulate, entries, layout.bases, keyed, extras)
        per_row = len(entries[1]) // max(batch.rows, 1) + 1
        self.products = _SCATTERED * per_row * (per_row + width)

    def result(self, dense: Sums, shift: np.ndarray) -> KeyedSums | None:
        """From the Gram kernel's results. None if some values need scaling."""
        m, totals = dense.cross.shape[1], self.totals
        squares = totals[0, :-1, m + 1]
        in_range = (squares < RANGE**3) & ((squares > RANGE**-3) | (self.counts == 0))
        if not in_range.all() or (dense.columns[SCALE] != 1).any():
            return None
        totals[:] = two_sum(totals[0], totals[1])
        origin = shift[:m], np.zeros(m)
        if self.exact_total and dense.nobs:
            gap, weight = totals[:, -1, 1 : m + 1].copy(), tuple(totals[:, -1, 0])
            divide(gap, weight)
            dense.columns[MEAN : MEAN + 2] = np.column_stack([add((gap[0], gap[1]), origin), weight])
        sparse.move_centre(totals, np.array(subtract(origin, _centre(dense))))
        columns = buffers.zeros((COLUMN_FACTS, len(squares)))
        columns[SCALE] = 1
        if not self.exact_pairs:
            columns[SPREAD] = squares * np.maximum(1, self.counts / _CHAIN)
        return KeyedSums(self.schema, self.layout, dense, totals, self.pairs, columns)


def _all_ones(values: np.ndarray) -> bool:
    return bool((values[:64] == 1).all() and (values == 1).all())


def _centre(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    return sums.columns[MEAN, :-1].copy(), sums.columns[MEAN + 1, :-1].copy()


def _copied(schema: Schema, layout: Layout, dense: Sums, *arrays: np.ndarray) -> KeyedSums:
    """Unpickled arrays can be read-only, which would compile the kernels again."""
    return KeyedSums(schema, layout, dense, *(array.copy() for array in arrays))
