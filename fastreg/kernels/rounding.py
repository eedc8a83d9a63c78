"""Whether a column's values were rounded to a few digits before they got here, judged from a sample.

A dtype cannot say: a CSV, a widening cast or a change of units leaves rounded values in float64.
"""

import math

import numpy as np
from numba import types

from fastreg.kernels.blocks import FLOAT, count_blocks, describe
from fastreg.kernels.moments import COARSE, GRAIN
from fastreg.kernels.simd.policy import helper, kernel
from fastreg.kernels.simd.vector import F32, F64, Code, Value, Variable, emitted

SAMPLE, _MOST_PROBES = 48, 4096
_PRIME = 2_654_435_761
_DIGITS = 9
_SLACK = 2.0**-50  # what a few float64 operations do to a value
_FINE_VOTES = 9  # so that a column is coarse only if nine tenths of its rows are
# Exact values lie on grids too. With this many distinct values on at most this many steps, a square keeps
# over 1e-7 of its norm, and so does a clock that spans the least steps.
_GRID_VALUES, _MOST_STEPS, _LEAST_SPAN = 16, 1.8e8, 1e4
_GRID_TRIES = 3
WORK = SAMPLE + _GRID_VALUES


@emitted(types.float64)
def _float_at(code: Code, address: Value, size: Value) -> Value:
    value = Variable(code.at(address).load(element=F32).convert("fpext", F64))
    with code.when(size.equals(8)):
        value.value = code.at(address).load()
    return value.value


@helper
def _sample(address: int, down: int, size: int, rows: int, out: np.ndarray) -> int:
    """Gather finite values other than 0 from all over the column, and return how many."""
    row, count = 0, 0
    stride = _PRIME % max(rows, 1)  # shares no factor with the rows, so no row comes twice
    for _ in range(min(rows, _MOST_PROBES)):
        value = _float_at(address + row * down, size)
        if 0 < abs(value) < math.inf:
            out[count] = value
            count += 1
            if count == SAMPLE:
                break
        row += stride - rows if row + stride >= rows else stride
    return count


@helper
def _decimal_step(values: np.ndarray) -> float:
    """The usual place of the values' last digits, or 0 if one of them has too many."""
    places = 0.0
    for value in values:
        place = math.floor(math.log10(abs(value))) + 1.0 - _DIGITS
        scaled = abs(value) * 10.0**-place
        if not abs(scaled - np.rint(scaled)) <= _SLACK * scaled:
            return 0.0
        digits = round(scaled)
        while digits % 10 == 0:
            digits, place = digits // 10, place + 1
        places += place
    return 10.0 ** np.rint(places / len(values))


@helper
def _keep_largest(values: np.ndarray, sign: float, top: np.ndarray) -> int:
    """Fill `top` with the largest distinct values times `sign`, falling, and return how many there are."""
    count = 0
    for value in values:
        at = count
        while at and top[at - 1] < sign * value:
            at -= 1
        if at < len(top) and not (at and top[at - 1] == sign * value):
            count = min(count + 1, len(top))
            for later in range(count - 1, at, -1):
                top[later] = top[later - 1]
            top[at] = sign * value
    return count


@helper
def _simplest_numerator(ratio: float, error: float) -> float:
    """Of the first continued fraction within `error` of `ratio`."""
    numerator, denominator, earlier_numerator, earlier_denominator = np.floor(ratio), 1.0, 1.0, 0.0
    rest = ratio - numerator
    while abs(ratio * denominator - numerator) > error * denominator and denominator < _MOST_STEPS:
        term = np.floor(1 / rest)
        rest = 1 / rest - term
        numerator, earlier_numerator = term * numerator + earlier_numerator, numerator
        denominator, earlier_denominator = term * denominator + earlier_denominator, denominator
    return numerator


@helper
def _grid_step(top: np.ndarray, largest: float) -> float:
    """The step of a coarse, even grid that holds all these falling values, or 0. Any units give one."""
    gaps, error = top[:-1], _SLACK * largest
    span = top[0] - top[-1]
    for i in range(len(gaps)):  # sorts the gaps as it makes them, since small ones pin the step down best
        gap, at = top[i] - top[i + 1], i
        while at and gaps[at - 1] > gap:
            gaps[at], at = gaps[at - 1], at - 1
        gaps[at] = gap
    for first in range(_GRID_TRIES):  # a simpler fraction may happen to lie within the error
        step, steps = gaps[first], 1.0
        for i in range(1, len(gaps)):
            gap = gaps[(first + i) % len(gaps)]
            steps = _simplest_numerator(gap / step, error / step * (1 + gap / step / steps))
            step = gap / steps
            if not largest < _MOST_STEPS * step < math.inf:
                break
        else:
            return step if span > _LEAST_SPAN * step else 0.0
    return 0.0


@helper
def _grain(values: np.ndarray, top: np.ndarray) -> float:
    """The step that the values were rounded to. It is 0 if they were not, and NaN if they cannot tell."""
    extreme, whole, single = 0.0, True, True
    for value in values:
        extreme = value if abs(value) > abs(extreme) else extreme
        whole &= value == np.floor(value)
        single &= value == np.float32(value)
    largest = abs(extreme)
    if whole and largest < 2.0**24:
        return math.nan
    step = 0.0 if whole else _decimal_step(values)
    if single:
        return step or 2.0**-24 * largest
    if step or whole or _keep_largest(values, extreme / largest, top) < len(top):
        return step
    return _grid_step(top, largest)


@kernel
def judge(blocks: int, rows: int, work: np.ndarray, columns: np.ndarray) -> None:
    """Write COARSE and GRAIN for each column of the blocks. Integers are exact, and get no votes."""
    j = 0
    for index in range(count_blocks(blocks)):
        address, down, across, width, kind, size = describe(blocks, index)
        for column in range(width if kind == FLOAT else 0):
            count = _sample(address + column * across, down, size, rows, work)
            grain = _grain(work[:count], work[SAMPLE:])
            if grain > 0:
                columns[COARSE, j + column], columns[GRAIN, j + column] = rows, grain
            elif grain == 0:
                columns[COARSE, j + column] = -_FINE_VOTES * rows
        j += width
