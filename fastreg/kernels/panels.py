"""What happens to a panel before it is multiplied: it is filled, cleaned, surveyed, counted and scaled.

A panel is (values, pitch, m, weights). Column j starts at values[j * pitch]. Column 0 is 1 in the rows that
count, the m columns of [X Y] follow, and `weights` is where the weights start, or 0 to let column 0 serve.
"""

import math

import numpy as np

from fastreg.kernels.blocks import FLOAT, count_blocks, describe
from fastreg.kernels.moments import ROUNDING, SCALE
from fastreg.kernels.packing import pack
from fastreg.kernels.scans import TINY, extent, mark_nonfinite, summarise_weights, weighted_dot
from fastreg.kernels.simd.policy import helper, spliced

Panel = tuple[np.ndarray, int, int, int]

# Rows of `notes`, which has a column for each of the panel's. NORM is twice the panel's norm, if extended.
SHIFT, LEAST, MOST, CENTRE, NORM = range(5)
NOTES = 5
# Entries of `tally`.
COUNT, DROPPED, LOG_WEIGHTS, LIGHTEST = range(4)
TALLIES = 4

RANGE = 1e60  # within this and its inverse, w * x * x and its low part neither overflow nor underflow
FLOAT64_ROUNDING, FLOAT32_ROUNDING = 2.0**-49, 2.0**-24


@helper
def begin(panel: Panel) -> None:
    """Call before each pass, since the last panel of a pass is padded with zeros."""
    values, pitch, _, _ = panel
    for r in range(pitch):
        values[r] = 1.0


@spliced
def fill(
    panel: Panel,
    blocks: int,
    top: int,
    rows: int,
    shift: np.ndarray,
    ahead: tuple[np.ndarray, int],
    drop: bool,
) -> tuple[int, int, int]:
    """Pack rows, and zero the incomplete ones if `drop`. Returns pack's results, and how many those were."""
    values, pitch, m, weights = panel
    length, cursor = pack(blocks, top, rows, shift, values, pitch, ahead)
    dropped = 0
    if drop:
        columns = m + 1 if weights else m
        if mark_nonfinite(values, pitch, columns, length):
            dropped = _zero_marked(values, pitch, columns, rows)
        for r in range(rows, length):
            values[r] = 0.0
    return length, cursor, dropped


@helper
def _zero_marked(values: np.ndarray, pitch: int, columns: int, rows: int) -> int:
    """An infinity stays, so that it is found and reported."""
    dropped = 0
    for r in range(rows):
        if values[r] != 1.0:
            dropped += 1
            for j in range(columns + 1):
                if abs(values[j * pitch + r]) != math.inf:
                    values[j * pitch + r] = 0.0
    return dropped


@helper
def survey(panel: Panel, length: int, extended: bool, notes: np.ndarray) -> bool:
    """Widen each column's range, and note its mean. True if some row has a weight."""
    values, pitch, m, weights = panel
    total = weighted_dot(values, 0, 0, weights, length)
    for j in range(m + 1 if weights else m):
        least, most = extent(values, (j + 1) * pitch, weights, length)
        notes[LEAST, j], notes[MOST, j] = min(least, notes[LEAST, j]), max(most, notes[MOST, j])
        if not extended:
            notes[CENTRE, j] = weighted_dot(values, 0, (j + 1) * pitch, weights, length) / total
    return total > 0


@helper
def choose_origin(m: int, extended: bool, notes: np.ndarray, columns: np.ndarray) -> None:
    """Turn a survey into each column's shift and scale."""
    for j in range(m + 1):
        least, most, shift, scale = notes[LEAST, j], notes[MOST, j], 0.0, 1.0
        size = max(abs(least), abs(most))
        if j < m and least <= most:
            if not extended:
                shift = min(most, max(least, notes[CENTRE, j]))  # the mean, exactly so for a constant
            elif most / 2 <= least or least / 2 >= most:
                shift = least  # within a factor of two, subtraction is exact
        if extended and 0 < size < math.inf and not 1 / RANGE < size < RANGE:
            scale = math.ldexp(1.0, min(1000, max(-1000, -math.frexp(size)[1])))
        notes[SHIFT, j], columns[SCALE, j] = shift, scale


@helper
def note_rounding(blocks: int, m: int, columns: np.ndarray) -> None:
    j = 0
    for index in range(count_blocks(blocks)):
        _, _, _, width, kind, item_size = describe(blocks, index)
        for _ in range(width):
            if kind == FLOAT and j < m:
                columns[ROUNDING, j] = FLOAT64_ROUNDING if item_size == 8 else FLOAT32_ROUNDING
            j += 1


@helper
def count_weights(panel: Panel, length: int, tally: np.ndarray) -> bool:
    """Tally the positive weights. False if one is negative."""
    values, _, _, weights = panel
    least, count, mantissa, exponent = summarise_weights(values, weights, length)
    if least < 0:
        return False
    logarithm = math.log(mantissa) + exponent * math.log(2.0)
    if least < TINY:  # a subnormal weight has no exponent to read
        logarithm = 0.0
        for r in range(length):
            if values[weights + r] > 0:
                logarithm += math.log(values[weights + r])
    tally[COUNT] += count
    tally[LOG_WEIGHTS] += logarithm
    tally[LIGHTEST] = min(least, tally[LIGHTEST])
    return True


@helper
def rescale(panel: Panel, length: int, columns: np.ndarray) -> None:
    """Apply the scales. A row of weight 0 is zeroed, since it may hold a placeholder that would overflow."""
    values, pitch, m, weights = panel
    for j in range(m + 1 if weights else m):
        scale = columns[SCALE, j]
        if scale != 1.0:
            for r in range(length):
                values[(j + 1) * pitch + r] *= scale if values[weights + r] != 0 else 0.0
