"""Fetch the next panel's rows from memory, a line at a time, from inside the loops that work on this one.

`ahead` is (lines, cursor, pace): a list of addresses, a fixed-point place in it, and its advance for each
prefetch. The first panel runs at a pace of 1, which counts the prefetches that a panel has room for.
"""

from collections.abc import Callable

import numpy as np

from fastreg.kernels import buffers
from fastreg.kernels.blocks import count_blocks, describe
from fastreg.kernels.simd.policy import helper
from fastreg.kernels.simd.vector import Code, Pointer, Value, Variable, emitted

Ahead = tuple[Pointer, Value, Value]

LINE = 64  # bytes in a cache line
_FRACTION_BITS = 16
_NO_LINES = np.zeros((2, 1), np.int64)
_NO_LINES[0] = _NO_LINES.ctypes.data  # prefetching an unmapped address would walk the page table


def line_list(rows: int, height: int, columns: int) -> np.ndarray:
    """Room for `list_lines`, where it pays: on many panels, each small enough to stay in L2."""
    if rows <= 4 * height or columns * height > 1 << 16:
        return _NO_LINES
    return buffers.empty((2, (columns + 2) * height // 4), np.int64)


@helper
def list_lines(blocks: int, top: int, rows: int, lines: np.ndarray) -> int:
    """List the cache lines of a panel's rows, and return how many fit.

    lines[0] gets their addresses, and lines[1] how far each moves from one panel to the next.
    """
    count = 0
    for index in range(count_blocks(blocks) if lines.shape[1] > 1 else 0):
        address, down, across, columns, _, size = describe(blocks, index)
        runs, gap, length, step = columns if across else 1, across, rows, down
        if columns > 1 and 0 < abs(across) < abs(down):
            runs, gap, length, step = rows, down, columns, across
            if abs(down) - abs(across) * columns < LINE:  # the rows touch, so they make one run
                runs, length, step = 1, rows * abs(down) // size, size if down > 0 else -size
        skip = max(1, LINE // max(1, abs(step)))
        for run in range(runs):
            at = 0
            while at < length and count < lines.shape[1]:
                lines[0, count] = address + top * down + run * gap + at * step
                lines[1, count] = rows * down
                count += 1
                at += skip
    return count


@helper
def next_panel(lines: np.ndarray, listed: int, cursor: int, pace: int) -> int:
    """Move the list on by a panel, and return the pace. `cursor` and `pace` are the last panel's, or 0."""
    for line in range(listed):
        lines[0, line] += lines[1, line]
    if pace == 0:
        return min(1, listed)
    return pace if pace > 1 else max(1, ((listed - 1) << _FRACTION_BITS) // max(cursor, 1))


def prefetcher(code: Code, ahead: Ahead) -> tuple[Variable, Callable[[int], None]]:
    """The cursor, and a function that emits some prefetches. An empty `ahead` emits none."""
    cursor = Variable(ahead[1] if ahead else code.integer(0))

    def fetch(count: int) -> None:
        for _ in range(count if ahead else 0):
            (ahead[0] + (cursor.value >> _FRACTION_BITS)).follow().prefetch()
            cursor.value += ahead[2]

    return cursor, fetch


@emitted()
def fetch_line(_: Code, array: Pointer, offset: Value) -> None:
    """Start loading the line that is so many bytes into the array. Any offset is harmless."""
    array.skip(offset).prefetch(near=True)
