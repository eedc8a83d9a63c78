"""The sparse columns' share of the row pass. Tables have a last row of zeros, for entries with no column."""

import numpy as np

from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.simd.policy import kernel
from fastreg.kernels.sparse import Entries

CANCELLED = -1.0
_LEAST_SHARE = 1e-7  # of its terms; a smaller sum has under nine digits left


@kernel
def add_linear(entries: Entries, table: np.ndarray, out: np.ndarray, at: int) -> None:
    """Column at + r of `out` += the sum of value * table[index] over row r."""
    starts, index, values = entries
    ones = len(values) == 0
    for r in range(len(starts) - 1):
        for e in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
            row, value = table[index[e]], 1.0 if ones else values[e]
            for o in range(len(row)):
                out[o, at + r] += value * row[o]


@kernel
def add_quadratic(
    blocks: int,
    height: int,
    shift: np.ndarray,
    entries: Entries,
    with_dense: np.ndarray,
    with_sparse: np.ndarray,
    work: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    """From out[r] = |a|^2 to |a + b|^2, where a is linear in [1, dense row - shift] and b in the sparse row.

    with_dense, with_sparse : each sparse column's products with the other columns, as those maps take them.
    A result that lost its digits is CANCELLED.
    """
    starts, index, values = entries
    pitch, panel, ones = height + 8, work[first_line(work, 0) :], len(values) == 0
    for top in range(0, len(out), height):
        count = min(height, len(out) - top)
        pack(blocks, top, count, shift, panel, pitch, (lines, np.int64(0)))
        for r in range(count):
            squares, products, first = out[top + r], 0.0, np.uint64(starts[top + r])
            for e in range(first, np.uint64(starts[top + r + 1])):
                j, value = index[e], 1.0 if ones else values[e]
                dense_row, sparse_row = with_dense[j], with_sparse[j]
                product = dense_row[0]
                for c in range(1, len(dense_row)):
                    product += dense_row[c] * panel[np.uint64(c * pitch + r)]
                for earlier in range(first, e):
                    product += sparse_row[index[earlier]] * (1.0 if ones else values[earlier])
                squares += value * value * sparse_row[j]
                products += value * product
            total = squares + 2 * products
            out[top + r] = CANCELLED if total < _LEAST_SHARE * squares else total
