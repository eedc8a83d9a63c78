"""Add rows to their groups' records. See stacks.py.

A table has a row for each code, after one of waste: the origin, the count of rows, padding, and the record.
"""

import numpy as np

from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.simd.prefetch import LINE, fetch_line
from fastreg.kernels.stacks import (
    APART,
    HEAVIER,
    ORIGIN,
    QUEUE,
    ROW,
    SOURCE,
    TARGET,
    Adder,
    Shape,
    add_moved,
    add_queued,
    add_run,
    clear,
    copy_values,
)

PICKED = 2048  # rows that are looked through at a time
_AHEAD, _LEAST_RUN = 16, 32
_CACHED = 1 << 16  # values
_SHARED_BITS = 4  # neighbouring codes go to one thread


@helper
def _change_origin(group: np.ndarray, origin: np.ndarray, shape: Shape, scratch: np.ndarray) -> None:
    size = 2 * shape.entries
    record = group[len(group) - size :]
    copy_values(scratch, record, size)
    clear(record, size)
    add_moved(record, 1.0, scratch, shape, (origin, group), scratch[size:])
    copy_values(group, origin, shape.q)


@kernel
def add_rows(
    rows: np.ndarray,
    codes: np.ndarray,
    share: tuple[int, int],
    shape: Shape,
    adder: Adder,
    picked: np.ndarray,
    table: np.ndarray,
) -> None:
    """Add the rows that have a weight and a code. `share` is this thread's, of a power of two of them."""
    values, flat, queue = rows.reshape(-1), table.reshape(-1), adder.queue
    width, size, q = rows.shape[1], table.shape[1], shape.q
    head, queued, is_large = size - 2 * shape.entries, 0, table.size > _CACHED
    most = QUEUE // 4 if is_large else QUEUE
    for top in range(0, len(codes), PICKED):
        count = 0
        for r in range(np.uint64(top), np.uint64(min(top + PICKED, len(codes)))):
            picked[np.uint64(count)] = r
            count += (codes[r] >= 0) & ((codes[r] >> _SHARED_BITS) & (share[1] - 1) == share[0])
        for at in range(count):
            place = picked[np.uint64(at)]
            row, group = place * width, (np.int64(codes[np.uint64(place)]) + 1) * size
            weight = values[np.uint64(row)]
            if not weight > 0:
                continue
            if is_large:
                later = np.int64(codes[np.uint64(picked[np.uint64(min(at + _AHEAD, count - 1))])]) + 1
                for offset in range(0, 8 * size, LINE):
                    fetch_line(flat, 8 * later * size + offset)
            if weight > HEAVIER * flat[np.uint64(group)]:
                if flat[group + q]:
                    add_queued(adder, queued, shape, values, flat, flat, APART)
                    queued = 0
                    _change_origin(flat[group : group + size], values[row:], shape, adder.scratch)
                copy_values(flat[group:], values[row:], q)
            flat[np.uint64(group + q)] += 1
            slot = np.uint64(queued)
            queue[ROW, slot], queue[ORIGIN, slot] = row, group
            queue[SOURCE, slot] = queue[TARGET, slot] = group + head
            queued += 1
            if queued == most:
                add_queued(adder, queued, shape, values, flat, flat, APART)
                queued = 0
    add_queued(adder, queued, shape, values, flat, flat, APART)


@kernel
def add_runs(
    rows: np.ndarray, codes: np.ndarray, shape: Shape, adder: Adder, table: np.ndarray, left: np.ndarray
) -> None:
    """Add the long runs of one group's rows. `left` gets the codes of the other rows, and -1 for those."""
    copy_values(left, codes, len(codes))
    start = 0
    while start + _LEAST_RUN <= len(codes):
        code, stop = codes[start], start
        if code < 0 or codes[start + _LEAST_RUN - 1] != code:
            start += _LEAST_RUN
            continue
        group = table[code + 1]
        if not group[shape.q] and rows[start, 0] > 0:
            copy_values(group, rows[start], shape.q)
        heaviest = HEAVIER * group[0]
        while (
            stop < len(codes) and codes[np.uint64(stop)] == code and 0 < rows[np.uint64(stop), 0] <= heaviest
        ):
            stop += 1
        length = (stop - start) & -LANES
        if length >= _LEAST_RUN:
            add_run(adder, length, shape, rows[start], group, group[len(group) - 2 * shape.entries :])
            group[shape.q] += length
            for r in range(np.uint64(start), np.uint64(start + length)):
                left[r] = -1
        elif not group[shape.q]:
            group[0] = 0.0  # the origin must be a row that has been added
        start = max(stop + 1, start + _LEAST_RUN) if length < _LEAST_RUN else stop


@kernel
def merge(table: np.ndarray, codes: np.ndarray, more: np.ndarray, shape: Shape, scratch: np.ndarray) -> None:
    """Add more[i], a row of another table, to the group codes[i]."""
    size, q = table.shape[1], shape.q
    head = size - 2 * shape.entries
    for i in range(len(codes)):
        group, other = table[codes[i] + 1], more[i]
        if not group[q]:
            copy_values(group, other, size)
        elif other[q]:
            if other[0] > HEAVIER * group[0]:
                _change_origin(group, other, shape, scratch)
            add_moved(group[head:], 1.0, other[head:], shape, (group, other), scratch)
            group[q] += other[q]


@kernel
def sort_rows(codes: np.ndarray, bounds: np.ndarray, order: np.ndarray) -> None:
    """A counting sort, which leaves out negative codes. bounds : zeros, two more than there are codes."""
    for code in codes:
        if code >= 0:
            bounds[np.uint64(code + 2)] += 1
    for at in range(2, len(bounds)):
        bounds[at] += bounds[at - 1]
    for r in range(len(codes)):
        if codes[r] >= 0:
            order[np.uint64(bounds[np.uint64(codes[r] + 1)])] = r
            bounds[np.uint64(codes[r] + 1)] += 1
