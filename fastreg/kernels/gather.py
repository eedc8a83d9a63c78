"""Copy a batch into rows of [w, x, y], as stacks of sums take them."""

import math

import numpy as np

from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.scans import mark_nonfinite
from fastreg.kernels.simd.policy import helper, kernel

CLEAN, INCOMPLETE, BAD = range(3)  # BAD is an infinity or a negative weight


@helper
def _blank_unused(rows: np.ndarray, q: int, blank: float) -> int:
    found = CLEAN
    for r in range(len(rows)):
        row, probe = rows[r], 0.0
        for j in range(q):
            probe += row[j] * 0.0
        if probe == 0 and row[0] > 0:
            continue
        missing, infinite = False, False
        for j in range(q):
            missing, infinite = missing or math.isnan(row[j]), infinite or math.isinf(row[j])
        found = max(found, BAD if infinite or (row[0] < 0 and not missing) else INCOMPLETE * missing)
        for j in range(q):
            row[j] = 0.0
        if missing or infinite:
            row[0] = blank
    return found


@kernel
def gather(
    blocks: int,
    top: int,
    m: int,
    weighted: bool,
    blank: float,
    work: np.ndarray,
    lines: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `rows` from the blocks' row `top` on, and return the worst that was met.

    A row that is incomplete or has no weight becomes zeros, but an incomplete one gets the weight `blank`.
    work : zeros, (m + 4, a panel's pitch).
    """
    pitch, flat, out, width = work.shape[1], work.reshape(-1), rows.reshape(-1), np.uint64(rows.shape[1])
    height, no_shift, found = pitch - 8, flat[: m + 1], CLEAN
    panel = flat[first_line(flat, max(pitch, m + 1)) :]
    for first in range(0, len(rows), height):
        count = min(height, len(rows) - first)
        length, _ = pack(blocks, top + first, count, no_shift, panel, pitch, (lines, 0))
        for r in range(length):
            panel[r] = 1.0
        odd = False
        for j in range(m + 1):
            column, target = panel[(j or weighted * (m + 1)) * pitch :], out[first * rows.shape[1] + j :]
            for r in range(np.uint64(count)):
                target[r * width] = column[r]
            for r in range(np.uint64(count if weighted and j == 0 else 0)):
                odd |= column[r] <= 0
        if mark_nonfinite(panel, pitch, m + weighted, length) or odd:
            found = max(found, _blank_unused(rows[first : first + count], m + 1, blank))
    return found
