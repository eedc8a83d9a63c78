"""The sums by which a later pass knows the rows of an earlier one."""

import numpy as np

from fastreg.kernels.packing import pack
from fastreg.kernels.simd.policy import LANES, kernel
from fastreg.kernels.simd.vector import Code, Pointer, Value, Variable, emitted


@emitted()
def _add_column(code: Code, panel: Pointer, at: Value, pitch: Value, length: Value, sums: Pointer) -> None:
    """Its NaNs become 0. The column before it has had its turn."""
    totals = [Variable(code.floats(0, LANES)) for _ in range(4)]
    with code.loop(0, length, LANES) as r:
        x = (panel + at + r).load(LANES)
        x = x.equals(x).choose(x, 0.0)
        (panel + at + r).store(x)
        product = x * (panel + (at - pitch) + r).load(LANES)
        for total, term in zip(totals, (x, x.llvm("fabs"), product, product.llvm("fabs")), strict=True):
            total.value += term
    for place, total in enumerate(totals):
        (sums + place).store((sums + place).load() + total.value.reduce())


@kernel
def add_digest(
    blocks: int, rows: int, shift: np.ndarray, work: np.ndarray, lines: np.ndarray, sums: np.ndarray
) -> None:
    """sums[j] += column j's sum, its products with column j - 1, and after each the sum of its terms' sizes.

    work : a panel, with a column to spare.
    """
    pitch = len(work) // (len(sums) + 1)
    for top in range(0, rows, pitch - 8):
        length, _ = pack(blocks, top, min(pitch - 8, rows - top), shift, work, pitch, (lines, np.int64(0)))
        for j in range(len(sums)):
            _add_column(work, (j + 1) * pitch, pitch, length, sums[j])
