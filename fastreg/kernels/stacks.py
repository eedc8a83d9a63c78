"""Many small sums side by side, in double-double: one record for each group or window.

A row is [w, x, y]: a weight and m values. If `lows` is not 0, what float64 rounds from those lies so far on.
A record holds w z z' summed over rows, where z = [1, row - origin] and the origin is one of its heavier rows.
It has `entries` high parts and then as many low ones, in the order that `entry` gives.

Rows, origins and records are named by their offsets in flat arrays, which need LANES values to spare.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.kernels.simd.double_double import (
    add,
    dd_add,
    dd_multiply,
    dd_subtract,
    normalise,
    rough_product,
    sum_lanes,
    two_sum,
)
from fastreg.kernels.simd.policy import LANES, helper, inlined
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Vectors, emitted, fused, transposed

QUEUE = 256  # rows that wait to be added together
ROW, ORIGIN, SOURCE, TARGET = range(4)  # the rows of a queue
WASTE = 0  # the record that pads a queue to whole vectors
HEAVIER = 2.0**10  # a row with so many times the origin's weight becomes the origin
NO_DECAY = 1.0, 0.0
APART = 2.0, 0.0  # in place of a decay: there is none, and a row's source need not be the last one's target
PLANES = 4  # vectors of scratch for each column


class Shape(NamedTuple):
    p: int
    q: int  # 1 + m
    entries: int  # padded to whole cache lines
    lows: int


class Adder(NamedTuple):
    """The buffers of `add_queued`."""

    queue: np.ndarray  # (4, QUEUE)
    discounts: np.ndarray  # (QUEUE,): they multiply the rows' weights
    pairs: np.ndarray  # (entries, 2): the columns that each entry multiplies
    scratch: np.ndarray


@inlined
def entry(i: int, j: int, p: int) -> int:
    """Of columns i >= j. A response meets the ones, the p predictors and itself."""
    if i <= p:
        return i * (i + 1) // 2 + j
    return (p + 1) * (p + 2) // 2 + (i - p - 1) * (p + 2) + min(j, p + 1)


def lanes_of(array: Pointer, offsets: Pointer) -> list[Pointer]:
    return [array + (offsets + lane).integer() for lane in range(LANES)]


def load_columns(code: Code, rows: list[Pointer], count: Value, target: Vectors) -> None:
    """target[j] = value j of each row."""
    with code.loop(0, count, LANES) as j:
        for c, column in enumerate(transposed([(row + j).load(LANES) for row in rows])):
            target[j + c] = column


class _Products:
    """Writes the code that multiplies the columns of a vector of rows."""

    def __init__(self, code: Code, adder: tuple[Pointer, ...], shape: Values) -> None:
        self.code, (_, _, self.pairs, scratch), (_, self.q, _, self.lows) = code, adder, shape
        self.planes = [Vectors(scratch + n * LANES, LANES, PLANES) for n in range(PLANES)]

    def load(self, rows: list[Pointer], origin: Callable[[Value], Value], discount: Value | float) -> None:
        """origin(j) gives the origins' column j."""
        code, (high, low, weighted_high, weighted_low) = self.code, self.planes
        load_columns(code, rows, self.q, high)
        with code.when(self.lows > 0):
            load_columns(code, [row + self.lows for row in rows], self.q, weighted_low)
        weight, zero = high[0] * discount, code.floats(0, LANES)
        high[0], low[0], weighted_high[0], weighted_low[0] = zero + 1, zero, weight, zero
        with code.loop(1, self.q) as j:
            high[j], low[j] = two_sum(high[j], -origin(j))
            with code.when(self.lows > 0):
                high[j], low[j] = two_sum(high[j], low[j] + weighted_low[j])
            weighted_high[j] = product = high[j] * weight
            weighted_low[j] = fused(low[j], weight, fused(high[j], weight, -product))

    def of_entry(self, e: Value) -> tuple[Value, Value]:
        high, low, weighted_high, weighted_low = self.planes
        i, j = ((self.pairs + e * 2 + side).integer() for side in (0, 1))
        return rough_product((weighted_high[i], weighted_low[i]), (high[j], low[j]))


@emitted()
def add_run(
    code: Code,
    adder: tuple[Pointer, ...],
    length: Value,
    shape: Values,
    rows: Pointer,
    origin: Pointer,
    record: Pointer,
) -> None:
    """Add whole vectors of consecutive rows to one record. Each lane keeps its own sums until the end."""
    products, (p, q, entries, lows) = _Products(code, adder, shape), shape
    used, zero = (p + 1) * (p + 2) / 2 + (q - p - 1) * (p + 2), code.floats(0, LANES)
    high, low = (Vectors(adder[3] + (q + LANES) * (PLANES * LANES) + n * LANES, LANES, 2) for n in (0, 1))
    with code.loop(0, used) as e:
        high[e] = low[e] = zero
    with code.loop(0, length, LANES) as top:
        own = [rows + (top + lane) * (q + lows) for lane in range(LANES)]
        products.load(own, lambda j: (origin + j).load().splat(LANES), 1.0)
        with code.loop(0, used) as e:
            more = products.of_entry(e)
            high[e], lost = two_sum(high[e], more[0])
            low[e] += lost + more[1]
    with code.loop(0, used) as e:
        total = add(sum_lanes((high[e], low[e])), ((record + e).load(), (record + entries + e).load()))
        (record + e).store(total[0])
        (record + entries + e).store(total[1])


@emitted()
def _add_vectors(
    code: Code,
    adder: tuple[Pointer, ...],
    length: Value,
    shape: Values,
    arrays: tuple[Pointer, ...],
    decay: Values,
) -> None:
    """The lanes hold rows while the products are made, and then entries while they are added."""
    (queue, discounts, _, _), (_, q, entries, _), (rows, origins, table) = adder, shape, arrays
    products, zero = _Products(code, adder, shape), code.floats(0, LANES)
    with code.loop(0, length, LANES) as top:
        load_columns(code, lanes_of(origins, queue + ORIGIN * QUEUE + top), q, products.planes[1])
        own = lanes_of(rows, queue + ROW * QUEUE + top)
        products.load(own, products.planes[1].__getitem__, (discounts + top).load(LANES))
        kinds = {"apart": decay[0].equals(APART[0]), "chained": decay[0].equals(1), "decaying": decay[0] < 1}
        for kind, applies in kinds.items():
            with code.when(applies), code.loop(0, entries, LANES) as e:
                by_entry = [products.of_entry(e + c) for c in range(LANES)]
                by_row = zip(*(transposed(list(parts)) for parts in zip(*by_entry, strict=True)), strict=True)
                for lane, more in enumerate(by_row):
                    source, target = (
                        table + (queue + which * QUEUE + top + lane).integer() + e
                        for which in (SOURCE, TARGET)
                    )
                    if kind == "apart" or not lane:  # in a chain, the source is still in registers
                        old = source.load(LANES), (source + entries).load(LANES)
                    if kind == "decaying":
                        old = rough_product(old, (zero.like(decay[0]), zero.like(decay[1])))
                    total, lost = two_sum(old[0], more[0])
                    old = normalise(total, lost + (old[1] + more[1]))
                    target.store(old[0])
                    (target + entries).store(old[1])


@helper
def add_queued(
    adder: Adder,
    length: int,
    shape: Shape,
    rows: np.ndarray,
    origins: np.ndarray,
    table: np.ndarray,
    decay: tuple[float, float],
) -> None:
    """In turn for each row of the queue: its target = decay * its source + its products about its origin."""
    for at in range(length, (length + LANES - 1) & -LANES):
        for which in range(TARGET + 1):
            adder.queue[which, at] = WASTE
    _add_vectors(adder, length, shape, (rows, origins, table), decay)


@inlined
def pair_at(table: np.ndarray, record: int, place: int, shape: Shape) -> tuple[float, float]:
    return table[record + place], table[record + shape.entries + place]


@helper
def add_moved(
    target: np.ndarray,
    factor: float,
    source: np.ndarray,
    shape: Shape,
    origins: tuple[np.ndarray, np.ndarray],
    scratch: np.ndarray,
) -> None:
    """target += factor * source, where they are about origins[0] and origins[1]. All four are views."""
    p, q, entries, _ = shape
    weight = pair_at(source, 0, 0, shape)
    for i in range(q):
        step = dd_subtract((origins[1][i], 0.0), (origins[0][i], 0.0)) if i else (0.0, 0.0)
        first = pair_at(source, 0, entry(i, 0, p), shape)
        scratch[4 * i], scratch[4 * i + 1] = step
        scratch[4 * i + 2], scratch[4 * i + 3] = dd_add(first, dd_multiply(step, weight))
        for column in range(min(i, p + 1) + 1):
            j = column if column <= p else i
            at = entry(i, j, p)
            moved = dd_add(
                dd_multiply(step, (scratch[4 * j + 2], scratch[4 * j + 3])),
                dd_multiply(first, (scratch[4 * j], scratch[4 * j + 1])),
            )
            moved = dd_multiply(dd_add(moved, pair_at(source, 0, at, shape)), (factor, 0.0))
            target[at], target[entries + at] = dd_add(pair_at(target, 0, at, shape), moved)


@inlined
def copy_values(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@inlined
def clear(target: np.ndarray, count: int) -> None:
    for at in range(count):
        target[at] = 0.0
