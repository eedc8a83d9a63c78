"""A fit for the window that ends at each row. See stacks.py for rows and records.

Nothing is ever subtracted. Windows that hold one row, their anchor, are each the sum of two records: from
their start to the anchor, and from there on. So a value that has left a window leaves no trace in it.
The records before the anchor are made a block at a time from checkpoints, so that they stay in cache.
"""

from typing import NamedTuple

import numpy as np

from fastreg.kernels import stack_lanes as job
from fastreg.kernels.simd.policy import helper, inlined, kernel
from fastreg.kernels.stack_lanes import Rule, Solver
from fastreg.kernels.stack_solve import Exact, Output, solve_jobs
from fastreg.kernels.stacks import (
    HEAVIER,
    NO_DECAY,
    ORIGIN,
    ROW,
    SOURCE,
    TARGET,
    Adder,
    Shape,
    add_moved,
    add_queued,
    clear,
)

# Records after the one of waste. A block of `after`, one of `before`, and the checkpoints follow them.
_EMPTY, _MOVED, _AFTER = 1, 2, 3
SPARE_RECORDS = 3
GROUP, ANCHOR, LATEST, COUNT, BLOCK, LAST = range(6)  # what `advance` carries from call to call
STATE = 6


class Series(NamedTuple):
    rows: np.ndarray  # flat, with a weight of 0 where they are incomplete
    width: int
    order: np.ndarray  # the rows group by group, or empty if they are so already
    bounds: np.ndarray  # of the groups in that order
    size: int  # of a window
    decay: tuple[float, float]  # of the weights, for each row
    halflife: float  # or 0


class Records(NamedTuple):
    table: np.ndarray  # flat
    origins: np.ndarray  # by record
    heaviest: np.ndarray  # by record, what its origin weighs
    block: int  # records


@inlined
def _place(series: Series, t: int) -> int:
    return series.order[np.uint64(t)] if len(series.order) else t


@inlined
def _is_used(series: Series, t: int) -> bool:
    return series.rows[np.uint64(_place(series, t) * series.width)] > 0


@inlined
def _discount(series: Series, age: int) -> float:
    return np.exp2(-age / series.halflife) if series.halflife else 1.0


@helper
def _add_record(
    target: int,
    factor: float,
    source: int,
    series: Series,
    records: Records,
    shape: Shape,
    scratch: np.ndarray,
) -> None:
    size, table, rows = 2 * shape.entries, records.table, series.rows
    origins = rows[records.origins[target] :], rows[records.origins[source] :]
    add_moved(table[target * size :], factor, table[source * size :], shape, origins, scratch)


@helper
def _begin_moved(origin: int, records: Records, shape: Shape) -> None:
    clear(records.table[_MOVED * 2 * shape.entries :], 2 * shape.entries)
    records.origins[_MOVED] = origin


@inlined
def _extend(
    t: int,
    discount: float,
    link: tuple[int, int],
    queued: int,
    decay: tuple[float, float],
    series: Series,
    records: Records,
    shape: Shape,
    adder: Adder,
) -> int:
    """Queue row t, to make the record link[1] from link[0]. Returns the queue's length."""
    source, target, row = np.uint64(link[0]), np.uint64(link[1]), _place(series, t) * series.width
    weight, origin = series.rows[np.uint64(row)] * discount, records.origins[source]
    # It fades three times as fast as the weights, so that the origin stays near a drifting mean.
    heaviest = records.heaviest[source] * (decay[0] * decay[0] * decay[0])
    if weight > HEAVIER * heaviest:
        add_queued(adder, queued, shape, series.rows, series.rows, records.table, decay)
        _begin_moved(row, records, shape)
        _add_record(_MOVED, 1.0, link[0], series, records, shape, adder.scratch)
        queued, source, origin, heaviest = 0, np.uint64(_MOVED), row, weight
    records.origins[target], records.heaviest[target] = origin, heaviest
    slot, queue, size = np.uint64(queued), adder.queue, 2 * shape.entries
    queue[ROW, slot], queue[ORIGIN, slot], adder.discounts[slot] = row, origin, discount
    queue[SOURCE, slot], queue[TARGET, slot] = np.int64(source) * size, np.int64(target) * size
    return queued + 1


@helper
def _sum_back(
    anchor: int,
    block: int,
    count: int,
    keep_all: bool,
    series: Series,
    records: Records,
    shape: Shape,
    adder: Adder,
) -> None:
    """Add a block of the rows before the anchor to its checkpoint: into `before`, or the next checkpoint."""
    before, checkpoint = _AFTER + records.block, _AFTER + 2 * records.block + block
    source, queued = checkpoint if block else _EMPTY, 0
    for step in range(count):
        age, target = block * records.block + step + 1, before + step if keep_all else checkpoint + 1
        queued = _extend(
            anchor - age,
            _discount(series, age),
            (source, target),
            queued,
            NO_DECAY,
            series,
            records,
            shape,
            adder,
        )
        source = target
    add_queued(adder, queued, shape, series.rows, series.rows, records.table, NO_DECAY)


@helper
def _join(
    at: int, series: Series, records: Records, shape: Shape, solver: Solver, scratch: np.ndarray
) -> None:
    """Make a job's two records one, if their origins differ. The sum keeps the origin of the heavier."""
    jobs, size, fade = solver.jobs, 2 * shape.entries, solver.numbers[job.FADE, at]
    first, second, table = jobs[job.FIRST, at], jobs[job.SECOND, at], records.table
    origins = jobs[job.ORIGIN, at], jobs[job.SECOND_ORIGIN, at]
    origin, joined = (
        origins[0] if table[first] > fade * table[second] else origins[1],
        len(table) - (at + 1) * size,
    )
    clear(table[joined:], size)
    for record, factor, own in ((first, 1.0, origins[0]), (second, fade, origins[1])):
        if factor:
            add_moved(
                table[joined:],
                factor,
                table[record:],
                shape,
                (series.rows[origin:], series.rows[own:]),
                scratch,
            )
    jobs[job.FIRST, at], jobs[job.SECOND, at], jobs[job.ORIGIN, at] = joined, _EMPTY * size, origin


@helper
def _finish(
    queued: int,
    waiting: int,
    series: Series,
    records: Records,
    shape: Shape,
    rule: Rule,
    buffers: tuple[Adder, Solver, Exact, Output],
) -> None:
    adder, solver, exact, output = buffers
    add_queued(adder, queued, shape, series.rows, series.rows, records.table, series.decay)
    for at in range(np.uint64(waiting)):
        if solver.jobs[job.ORIGIN, at] != solver.jobs[job.SECOND_ORIGIN, at]:
            _join(np.int64(at), series, records, shape, solver, adder.scratch)
    solve_jobs(solver, waiting, shape, rule, series.rows, records.table, exact, output)


@kernel
def advance(
    span: tuple[int, int],
    state: np.ndarray,
    series: Series,
    records: Records,
    shape: Shape,
    rule: Rule,
    buffers: tuple[Adder, Solver, Exact, Output],
) -> None:
    """Fit the windows that end in a span of the ordered rows. `state` is what the rows before it left."""
    adder, solver = buffers[0], buffers[1]
    group, anchor, latest, count = state[GROUP], state[ANCHOR], state[LATEST], state[COUNT]
    block, last, size, jobs = state[BLOCK], state[LAST], 2 * shape.entries, solver.jobs
    queued = waiting = span[0] * 0  # a literal would compile the helpers once more
    for t in range(span[0], span[1]):
        while t >= series.bounds[np.uint64(group + 1)]:
            group, count = group + 1, 0
        start = max(series.bounds[np.uint64(group)], t - series.size + 1)
        if start > series.bounds[np.uint64(group)]:
            count -= _is_used(series, start - 1)
        if _is_used(series, t):
            count, latest = count + 1, t
        is_new = anchor < start <= latest
        back = (latest if is_new else anchor) - start
        leaves_block = back > 0 and back <= block * records.block
        if is_new or leaves_block or waiting == records.block:
            _finish(queued, waiting, series, records, shape, rule, buffers)
            queued, waiting = 0, 0
        if is_new:
            anchor, last, block = latest, _EMPTY, max(0, back - 1) // records.block + 1
            records.origins[_EMPTY] = origin = _place(series, anchor) * series.width
            records.heaviest[_EMPTY] = series.rows[origin]
            for earlier in range(block - 1):
                _sum_back(anchor, earlier, records.block, back < 0, series, records, shape, adder)
        if back > 0 and (is_new or leaves_block):
            block -= 1
            _sum_back(anchor, block, back - block * records.block, back > 0, series, records, shape, adder)
        first, second = _EMPTY, _EMPTY
        if back >= 0:
            first, row = _AFTER + waiting, anchor if is_new else t
            discount = _discount(series, t - row) if is_new else 1.0
            queued = _extend(
                row, discount, (last, first), queued, series.decay, series, records, shape, adder
            )
            last = first
        if back > 0:
            second = _AFTER + records.block + back - 1 - block * records.block
        slot, origin = np.uint64(waiting), records.origins[np.uint64(first)]
        jobs[job.FIRST, slot], jobs[job.SECOND, slot], jobs[job.PLACE, slot] = (
            first * size,
            second * size,
            _place(series, t),
        )
        jobs[job.ORIGIN, slot] = origin
        jobs[job.SECOND_ORIGIN, slot] = records.origins[np.uint64(second)] if back > 0 else origin
        solver.numbers[job.COUNT, slot] = count
        solver.numbers[job.FADE, slot] = _discount(series, t - anchor) if back > 0 else 0.0
        waiting += 1
    _finish(queued, waiting, series, records, shape, rule, buffers)
    state[GROUP], state[ANCHOR], state[LATEST], state[COUNT] = group, anchor, latest, count
    state[BLOCK], state[LAST] = block, last
