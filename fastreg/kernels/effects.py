"""The steps of conjugate gradients for absorbed effects. Vectors are tables of effects, as in levels.py.

A table of meetings is (starts, index, weights): level i meets the levels index[starts[i]:starts[i + 1]].
"""

import numpy as np

from fastreg.kernels.levels import QUAD
from fastreg.kernels.simd.policy import kernel
from fastreg.kernels.simd.vector import (
    I32,
    I64,
    Code,
    Pointer,
    Value,
    Values,
    Variable,
    emitted,
    multiply_add,
)

Meetings = tuple[np.ndarray, np.ndarray, np.ndarray]
_Entries = tuple[Pointer, Pointer, Value, Value]  # index, weights, and the span of one level's


def _listed(table: Pointer, index: Pointer, e: Value, width: Value) -> Pointer:
    return table + index.skip(e * 4).load(element=I32).convert("sext", I64) * width


def _gathered(code: Code, entries: _Entries, table: Pointer, width: Value) -> Value:
    (index, weights, start, stop), total = entries, Variable(code.floats(0, QUAD))
    with code.loop(start, stop) as e:
        total.value = multiply_add(
            _listed(table, index, e, width).load(QUAD), (weights + e).load(), total.value
        )
    return total.value


def _scattered(code: Code, entries: _Entries, row: Value, table: Pointer, width: Value) -> None:
    index, weights, start, stop = entries
    with code.loop(start, stop) as e:
        target = _listed(table, index, e, width)
        target.store(multiply_add(row, (weights + e).load(), target.load(QUAD)))


@emitted()
def _gather(
    code: Code, entries: _Entries, source: Pointer, target: Pointer, place: Values, scales: Values
) -> None:
    """target[at] = scales[0] * itself + scales[1] * the weighted sum of the source's listed rows."""
    at, width = place
    with code.loop(0, width, QUAD) as j:
        own = target + at * width + j
        own.store(
            multiply_add(_gathered(code, entries, source + j, width), scales[1], own.load(QUAD) * scales[0])
        )


@emitted()
def _scatter(
    code: Code, entries: _Entries, source: Pointer, target: Pointer, place: Values, scale: Value
) -> None:
    """The target's listed rows += weight * scale * source[at]."""
    at, width = place
    with code.loop(0, width, QUAD) as j:
        _scattered(code, entries, (source + at * width + j).load(QUAD) * scale, target + j, width)


@emitted()
def _pass_through(
    code: Code, entries: _Entries, source: Pointer, target: Pointer, width: Value, scale: Value
) -> None:
    with code.loop(0, width, QUAD) as j:
        _scattered(code, entries, _gathered(code, entries, source + j, width) * scale, target + j, width)


@kernel
def subtract_through(
    table: Meetings, span: tuple[int, int], inverse: np.ndarray, V: np.ndarray, out: np.ndarray
) -> None:
    """out -= C' diag(inverse) C V, for these rows of the table C."""
    starts, index, weights = table
    for level in range(span[0], span[1]):
        _pass_through((index, weights, starts[level], starts[level + 1]), V, out, V.shape[1], -inverse[level])


@kernel
def subtract_spread(
    table: Meetings, span: tuple[int, int], inverse: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """out -= C' diag(inverse) sums."""
    starts, index, weights = table
    for level in range(span[0], span[1]):
        _scatter(
            (index, weights, starts[level], starts[level + 1]),
            sums,
            out,
            (level, out.shape[1]),
            -inverse[level],
        )


@kernel
def substitute(
    table: Meetings, span: tuple[int, int], inverse: np.ndarray, V: np.ndarray, sums: np.ndarray
) -> None:
    """sums = diag(inverse) (sums - C V)."""
    starts, index, weights = table
    for level in range(span[0], span[1]):
        entries = index, weights, starts[level], starts[level + 1]
        _gather(entries, V, sums, (level, V.shape[1]), (inverse[level], -inverse[level]))


@kernel
def add_both_ways(table: Meetings, first: int, V: np.ndarray, out: np.ndarray) -> None:
    """out += (C + C') V, where the table's rows are the levels from `first` on."""
    starts, index, weights = table
    for level in range(len(starts) - 1):
        entries, place = (index, weights, starts[level], starts[level + 1]), (first + level, V.shape[1])
        _gather(entries, V, out, place, (1.0, 1.0))
        _scatter(entries, V, out, place, 1.0)


@kernel
def solve_factored(order: np.ndarray, pivots: np.ndarray, columns: Meetings, V: np.ndarray) -> None:
    """Apply the inverse of a factor from sampled.py to V, in place."""
    starts, index, shares = columns
    for step in range(len(order)):
        _scatter(
            (index, shares, starts[step], starts[step + 1]), V, V, (np.int64(order[step]), V.shape[1]), 1.0
        )
    for step in range(len(order) - 1, -1, -1):
        entries = index, shares, starts[step], starts[step + 1]
        _gather(entries, V, V, (np.int64(order[step]), V.shape[1]), (pivots[step], 1.0))


@emitted()
def _mix_rows(
    code: Code, target: Pointer, own: Pointer, source: Pointer, other: Pointer, shape: Values
) -> None:
    rows, width = shape
    with code.loop(0, rows) as i, code.loop(0, width, QUAD) as j:
        at = target + i * width + j
        at.store(
            multiply_add(
                (source + i * width + j).load(QUAD),
                (other + j).load(QUAD),
                at.load(QUAD) * (own + j).load(QUAD),
            )
        )


@kernel
def mix(target: np.ndarray, own: np.ndarray, source: np.ndarray, other: np.ndarray) -> None:
    """target = target * own + source * other, where those have a number for each column."""
    _mix_rows(target, own, source, other, target.shape)


@emitted()
def _scale_rows(code: Code, source: Pointer, scales: Pointer, out: Pointer, shape: Values) -> None:
    rows, width = shape
    with code.loop(0, rows) as i, code.loop(0, width, QUAD) as j:
        (out + i * width + j).store((source + i * width + j).load(QUAD) * (scales + i).load())


@kernel
def scale_rows(source: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    _scale_rows(source, scales, out, source.shape)


@emitted()
def _dot_columns(code: Code, a: Pointer, b: Pointer, out: Pointer, shape: Values) -> None:
    rows, width = shape
    with code.loop(0, rows) as i, code.loop(0, width, QUAD) as j:
        at = i * width + j
        (out + j).store(multiply_add((a + at).load(QUAD), (b + at).load(QUAD), (out + j).load(QUAD)))


@kernel
def dot_columns(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Add each column's dot product to `out`."""
    _dot_columns(a, b, out, a.shape)
