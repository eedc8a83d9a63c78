"""How kernels see the caller's arrays.

A kernel gets `id(blocks)`, where `blocks` is a tuple of 1-D and 2-D NumPy arrays with equally many rows,
and reads their addresses, strides and types from NumPy's C structs (a stable ABI). So one compiled kernel
takes every dtype and layout, read-only or not, and a frame's separate columns, with no copy.
The caller must hold the tuple for the length of the call.
"""

from typing import Any

import numpy as np
from numba import types

from fastreg.kernels.simd.vector import I8, I32, I64, Code, Value, emitted, smaller

FLOAT, SIGNED, UNSIGNED, BOOLEAN, INDICATOR = map(ord, "fiubV")
MISSING_CODE = -2

_HEAD = object.__basicsize__
_TUPLE_ITEMS = tuple.__basicsize__
# Bytes in an item, by NumPy's type number.
_SIZES = {np.dtype(char).num: np.dtype(char).itemsize for char in "?bBhHiIlLqQfd"} | {np.dtype("V4").num: 4}
_SIZES[np.dtype(np.longdouble).num] = 8  # it passes for float64, and so gets here, only where it has 8 bytes
READABLE = frozenset(np.dtype(char) for char in "?bBhHiIlLqQfd")


def indicators(codes: np.ndarray, count: int) -> np.ndarray:
    """A block of `count` dummy columns that takes no memory: column j is 1 where `codes` is j.

    It is NaN where `codes` is MISSING_CODE. The void dtype marks such a block.
    """
    marked = np.ascontiguousarray(codes, dtype=np.int32).view("V4")
    return np.broadcast_to(marked[:, None], (len(codes), count))


@emitted(types.int64)
def count_blocks(code: Code, blocks: Value) -> Value:
    return code.at(blocks).skip(_HEAD).integer()


@emitted(types.UniTuple(types.int64, 6))
def describe(code: Code, blocks: Value, index: Value) -> Any:
    """One block's (address, row stride, column stride, columns, kind, item size). Strides are in bytes."""
    array = (code.at(blocks).skip(_TUPLE_ITEMS) + index).follow().skip(_HEAD)
    last_axis = (array + 1).load(element=I32).convert("sext", I64) - 1
    shape, strides, dtype = (array + 2).follow(), (array + 3).follow(), (array + 5).follow().skip(_HEAD)
    columns = last_axis.equals(0).choose(code.integer(1), (shape + last_axis).integer())
    kind = dtype.skip(8).load(element=I8).convert("zext", I64)
    number = dtype.skip(12).load(element=I32).convert("sext", I64)
    # Four bits for each type number: where the struct keeps the size differs between NumPy 1 and 2.
    table = sum(size << 4 * min(type_number, 14) for type_number, size in _SIZES.items())
    size = (code.integer(table) >> smaller(number, code.integer(14)) * 4) & 15
    return array.integer(), strides.integer(), (strides + last_axis).integer(), columns, kind, size
