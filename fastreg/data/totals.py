"""Sums of rows by key, which add across batches."""

from __future__ import annotations

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.combine import add_rows, sum_by_key
from fastreg.data.key import CombinedKey, Key, grown
from fastreg.data.schema import Schema
from fastreg.data.sparse import Blocks, Sparse, has_sparse, split


class Totals:
    """For each label, the sum of factor * [1, x - shift] over its rows, for each of several factors.

    Sparse columns are not shifted, and have a sum only where they meet a label.
    """

    def __init__(
        self, batch: Batch, shift: np.ndarray, key: CombinedKey, codes: np.ndarray, factors: np.ndarray
    ) -> None:
        """codes : each row's, in `key`, or negative to leave it out. factors : (any, rows)."""
        self.key, self.layout, self.width = key, None, batch.schema.p + 1
        if has_sparse(batch.X):
            parts = split(batch.X)
            self.layout, self.width = parts.layout, len(parts.layout.dense) + 1
            self._meet(parts.sparse, codes, factors)
            batch, shift = (
                Batch(Schema(self.width - 1, 0), batch.rows, parts.dense),
                shift[parts.layout.dense],
            )
        self.dense = sum_by_key(batch, shift, codes, len(key), factors)

    def _meet(self, block: Sparse, codes: np.ndarray, factors: np.ndarray) -> None:
        """Sum the entries by cell, which is a label's code and a column."""
        rows = block.row_of_each()
        used = (block.index >= 0) & (codes[rows] >= 0)
        rows, values = rows[used], 1.0 if block.values is None else block.values[used]
        self.cells = Key()
        places = self.cells.number(codes[rows].astype(np.int64) * block.shape[1] + block.index[used])
        self.sparse = np.column_stack(
            [np.bincount(places, own[rows] * values, len(self.cells)) for own in factors]
        ).astype(float)

    def absorb(self, other: Totals) -> Totals:
        held, places = len(self.key), self.key.absorb(other.key)
        self.dense = grown(self.dense, held, len(self.key))
        add_rows(self.dense, places, other.dense)
        if self.layout is not None:
            held, width = len(self.cells), len(self.layout.sparse)
            codes, columns = np.divmod(other.cells.tokens, width)
            places = self.cells.number(places[codes].astype(np.int64) * width + columns)
            self.sparse = grown(self.sparse, held, len(self.cells))
            add_rows(self.sparse, places, other.sparse)
        return self

    def rows(self, factor: int) -> Batch:
        """A row for each label. `reordered` says what its columns are."""
        count = len(self.key)
        blocks: Blocks = (self.dense[:count, factor, : self.width],)
        if self.layout is None:
            return Batch(Schema(self.width, 0), count, blocks)
        width, order = len(self.layout.sparse), np.argsort(self.cells.tokens)
        codes, columns = np.divmod(self.cells.tokens[order], width)
        sparse = Sparse(
            width, np.searchsorted(codes, np.arange(count + 1)), columns, self.sparse[order, factor]
        )
        return Batch(Schema(self.width + width, 0), count, (*blocks, sparse))

    def reordered(self, M: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """A matrix that acts on [1, x - shift], as one that acts on the columns of `rows`."""
        if self.layout is None:
            return M
        dense, sparse = self.layout.dense, self.layout.sparse
        moved = M[:, [0, *(1 + dense), *(1 + sparse)]]
        moved[:, 0] -= moved[:, self.width :] @ shift[sparse]
        return moved
