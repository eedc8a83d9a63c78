"""Sums by key: each row is added to the totals of its code.

Panels hold columns, and totals hold rows, so a few rows at a time are transposed in registers.
"""

import numpy as np
from numba import types

from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.simd.policy import LANES, kernel
from fastreg.kernels.simd.prefetch import LINE, Ahead, fetch_line, list_lines, next_panel, prefetcher
from fastreg.kernels.simd.vector import (
    I32,
    I64,
    Code,
    Pointer,
    Value,
    Values,
    emitted,
    multiply_add,
    transposed,
)

_ROWS_AHEAD = 16  # totals of many keys miss the cache
SPARE_COLUMNS = 2 + LANES  # in the panel: the ones, alignment, and padding to whole vectors


def padded_width(columns: int) -> int:
    return -(-columns // LANES) * LANES


@emitted(types.int64)
def _scatter(
    code: Code, panel: Pointer, shape: Values, codes: Pointer, factors: Pointer, totals: Pointer, ahead: Ahead
) -> Value:
    """totals[codes[r]] += factors[r] * the panel's row r. shape: (pitch, length, the totals' width)."""
    pitch, length, width = shape
    cursor, fetch = prefetcher(code, ahead)
    with code.loop(0, length, LANES) as r, code.loop(0, width, LANES) as j:
        fetch(2)
        rows = transposed([(panel + (j + c) * pitch + r).load(LANES) for c in range(LANES)])
        for i, row in enumerate(rows):
            target, later = (
                totals
                + codes.skip((r + (i + ahead_by)) * 4).load(element=I32).convert("sext", I64) * width
                + j
                for ahead_by in (0, _ROWS_AHEAD)
            )
            later.prefetch(near=True)
            target.store(multiply_add(row, (factors + r + i).load(), target.load(LANES)))
    return cursor.value


@kernel
def add_by_key(
    blocks: int,
    height: int,
    shift: np.ndarray,
    codes: np.ndarray,
    factors: np.ndarray,
    work: np.ndarray,
    lines: np.ndarray,
    totals: np.ndarray,
) -> None:
    """totals[codes[r], o] += factors[o, r] * [1, row r - shift].

    totals : (keys + 1, outputs, padded width). Rows with a negative code go to the last, which is waste.
    work : zeros, with room for the panel and two more columns.
    """
    pitch, outputs, width = height + 8, totals.shape[1], totals.shape[2]
    places, scales = work[:pitch].view(np.int32), work[pitch : 2 * pitch]
    panel, waste = work[first_line(work, 2 * pitch) :], len(totals) - 1
    listed, cursor, pace = list_lines(blocks, 0, height, lines), 0, 0
    for r in range(height):
        panel[r] = 1.0
    for top in range(0, len(codes), height):
        count, pace = min(height, len(codes) - top), next_panel(lines, listed, cursor, pace)
        length, cursor = pack(blocks, top, count, shift, panel, pitch, (lines, pace))
        for o in range(outputs):
            for r in range(count):
                places[r] = (codes[top + r] if codes[top + r] >= 0 else waste) * outputs + o
                scales[r] = factors[o, top + r]
            for r in range(count, length):
                places[r] = waste * outputs
            cursor = _scatter(panel, (pitch, length, width), places, scales, totals, (lines, cursor, pace))


@kernel
def add_rows(totals: np.ndarray, places: np.ndarray, more: np.ndarray) -> None:
    for i in range(len(places)):
        later = places[min(i + _ROWS_AHEAD, len(places) - 1)] * totals.strides[0]
        for offset in range(0, totals.strides[0], LINE):
            fetch_line(totals, later + offset)
        target, source = totals[places[i]], more[i]
        for j in range(len(source)):
            target[j] += source[j]
