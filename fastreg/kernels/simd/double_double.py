"""Arithmetic on pairs (high, low) whose sum carries about 32 digits.

The plain functions serve emitted code, on scalars or vectors, and those that only add serve NumPy too.
The `dd_` ones are the same, for kernels.
"""

from typing import TypeVar

import numpy as np
from numba import types

from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.vector import Code, Pointer, Value, Variable, emitted, fused

Number = TypeVar("Number", Value, np.ndarray)
Pair = tuple[Value, Value]
Run = tuple[Pointer, Value, Value]  # an array, how far on its low parts lie, and a flat position in it
PAIR = types.UniTuple(types.float64, 2)


def two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """a + b, and what rounding took from it."""
    total = a + b
    seen = total - a
    return total, (a - (total - seen)) + (b - seen)


def two_product(a: Value, b: Value) -> Pair:
    """a * b, and what rounding took from it."""
    product = a * b
    return product, fused(a, b, -product)


def normalise(high: Value, low: Value) -> Pair:
    total = high + low
    return total, low - (total - high)


def add(a: tuple[Number, Number], b: tuple[Number, Number]) -> tuple[Number, Number]:
    total, error = two_sum(a[0], b[0])
    return two_sum(total, error + (a[1] + b[1]))


def subtract(a: tuple[Number, Number], b: tuple[Number, Number]) -> tuple[Number, Number]:
    return add(a, (-b[0], -b[1]))


def rough_product(a: Pair, b: Pair) -> Pair:
    """Not normalised, which adding it will do."""
    product, error = two_product(a[0], b[0])
    return product, fused(a[0], b[1], fused(a[1], b[0], error))


def multiply(a: Pair, b: Pair) -> Pair:
    return normalise(*rough_product(a, b))


@emitted(PAIR)
def dd_add(_: Code, a: Pair, b: Pair) -> Pair:
    return add(a, b)


@emitted(PAIR)
def dd_subtract(_: Code, a: Pair, b: Pair) -> Pair:
    return subtract(a, b)


@emitted(PAIR)
def dd_multiply(_: Code, a: Pair, b: Pair) -> Pair:
    return multiply(a, b)


@emitted(PAIR)
def dd_divide(code: Code, a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    rest = subtract(a, multiply((first, code.floats(0)), b))
    return normalise(first, rest[0] / b[0])


@emitted(PAIR)
def dd_sqrt(_: Code, a: Pair) -> Pair:
    root = a[0].llvm("sqrt")
    return normalise(root, subtract(a, two_product(root, root))[0] / (root + root))


def sum_lanes(total: Pair) -> Pair:
    while total[0].lanes > 1:
        (a, b), (c, d) = total[0].halves(), total[1].halves()
        total = add((a, c), (b, d))
    return total[0].lane(0), total[1].lane(0)


def _load(run: Run, at: Value, lanes: int) -> Pair:
    array, plane, start = run
    return (array + start + at).load(lanes), (array + start + at + plane).load(lanes)


@emitted(PAIR)
def dd_dot(code: Code, first: Run, second: Run, length: Value) -> Pair:
    def run(start: Value | int, stop: Value, lanes: int, initial: Pair) -> Pair:
        high, low = map(Variable, initial)
        with code.loop(start, stop, lanes or 1) as at:
            product, error = rough_product(_load(first, at, lanes), _load(second, at, lanes))
            high.value, lost = two_sum(high.value, product)
            low.value += error + lost
        return high.value, low.value

    high, low = Variable(code.floats(0)), Variable(code.floats(0))
    whole = length & -LANES
    with code.when(whole > 0):
        high.value, low.value = sum_lanes(run(0, whole, LANES, (code.floats(0, LANES),) * 2))
    return two_sum(*run(whole, length, 0, (high.value, low.value)))


@emitted()
def dd_add_scaled(code: Code, target: Run, factor: Pair, source: Run, length: Value) -> None:
    """target += factor * source."""
    (array, plane, start), whole = target, length & -LANES
    for lanes, span in ((LANES, (code.integer(0), whole)), (0, (whole, length))):
        with code.loop(*span, lanes or 1) as j:
            right = _load(source, j, lanes)
            left = right[0].like(factor[0]), right[0].like(factor[1])
            high, low = add(_load(target, j, lanes), rough_product(left, right))
            (array + start + j).store(high)
            (array + start + j + plane).store(low)
