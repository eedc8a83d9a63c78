"""Row-pass loops that read a wide, row-major float block where it lies.

Packing it would cost more than they do.
"""

from collections.abc import Iterator

import numpy as np
from llvmlite import ir

from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.vector import (
    F32,
    F64,
    Code,
    Pointer,
    Value,
    Values,
    Variable,
    emitted,
    join,
    multiply_add,
    smaller,
)
from fastreg.kernels.tiles import HELD, totals

LEAST_COLUMNS = 10  # bench/test_descent.py
_AHEAD_BYTES = 1024


def suits(X: tuple[object, ...]) -> bool:
    block = X[0] if len(X) == 1 else None
    return (
        isinstance(block, np.ndarray)
        and block.ndim == 2
        and block.shape[1] >= LEAST_COLUMNS
        and block.dtype.kind == "f"
        and block.strides[1] == block.itemsize
    )


def _groups(
    code: Code, block: Values, span: Values
) -> Iterator[tuple[list[Value], list[Pointer], ir.Type, int]]:
    """For each float type, emit a loop over four rows at a time, the last row standing in for any beyond it.

    They come from the four quarters of the span, since memory serves several streams faster than one.
    """
    (address, down, _, _, _, size), (top, count) = block, span
    quarter = count + 3 >> 2
    for width, element in ((8, F64), (4, F32)):
        with code.when(size.equals(width)), code.loop(0, quarter) as r:
            places = [r + quarter * i for i in range(HELD)]
            rows = [code.at(address).skip((top + smaller(place, count - 1)) * down) for place in places]
            yield places, rows, element, width


def _load(at: Pointer, lanes: int, element: ir.Type) -> Value:
    values = at.load(lanes, element)
    return values if element == F64 else values.convert("fpext", F64)


@emitted()
def dot_rows(
    code: Code, block: Values, span: Values, shift: Pointer, M: Pointer, at: Value, out: Pointer, to: Value
) -> None:
    """out[to + r] = M[at] + (row top + r - shift) M[at + 1:], for span = (top, count), in whole fours.

    `shift` may be (), for none.
    """
    down, columns = block[1], block[3]
    last = columns - LANES  # the last vector overlaps the one before, and leaves out what that one had
    whole = columns - 1 & -LANES
    is_new = join([code.integer(lane) for lane in range(LANES)]) > whole - last - 1
    ahead = (code.integer(_AHEAD_BYTES) / (columns * block[5]) + 1) * down

    def values(row: Pointer, j: Value) -> Value:
        x = _load(row.skip(j * width), LANES, element)
        return x - (shift + j).load(LANES) if shift else x

    for places, rows, element, width in _groups(code, block, span):  # noqa: B007
        sums = [
            Variable(is_new.choose(values(row, last) * (M + at + 1 + last).load(LANES), 0.0)) for row in rows
        ]
        for row in rows:
            row.skip(last * width + ahead).prefetch(near=True)
        paired = whole & -8
        with code.loop(0, paired, 8) as j:
            for row in rows:
                row.skip(j * width + ahead).prefetch(near=True)
            for first in range(0, 8, LANES):
                for row, total in zip(rows, sums, strict=True):
                    total.value = multiply_add(
                        values(row, j + first), (M + at + 1 + j + first).load(LANES), total.value
                    )
        with code.loop(paired, whole, LANES) as j:
            for row, total in zip(rows, sums, strict=True):
                total.value = multiply_add(values(row, j), (M + at + 1 + j).load(LANES), total.value)
        four = totals([total.value for total in sums]) + (M + at).load()
        for i, place in enumerate(places):
            (out + to + place).store(four.lane(i))


@emitted()
def add_rows(
    code: Code, block: Values, span: Values, panel: Pointer, factors: Value, out: Pointer, at: Value
) -> None:
    """out[at + j] += the sum of panel[factors + r] * row[j]. Factors past the span must be zero."""
    columns = block[3]
    whole = columns & -LANES
    for places, rows, element, width in _groups(code, block, span):
        scales = [(panel + factors + place).load() for place in places]
        for lanes, start, stop in ((LANES, code.integer(0), whole), (0, whole, columns)):
            with code.loop(start, stop, lanes or 1) as j:
                total = (out + at + j).load(lanes)
                for row, scale in zip(rows, scales, strict=True):
                    total = multiply_add(_load(row.skip(j * width), lanes, element), scale, total)
                (out + at + j).store(total)
