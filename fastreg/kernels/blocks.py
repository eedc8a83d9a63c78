"""How kernels see the caller's arrays.

A kernel gets `id(blocks)`, where `blocks` is a tuple of 1-D and 2-D NumPy arrays with equally many rows,
and reads their addresses, strides and types from NumPy's C structs (a stable ABI). So one compiled kernel
takes every dtype and layout, read-only or not, and a frame's separate columns, with no copy.
The caller must hold the tuple for the length of the call.
"""

import ctypes
import sys

import numpy as np
from numba import types

from fastreg.kernels.simd.vector import I8, I32, I64, Code, Value, emitted, smaller

FLOAT, SIGNED, UNSIGNED, BOOLEAN = map(ord, "fiub")

_HEAD = object.__basicsize__
_TUPLE_ITEMS = tuple.__basicsize__
# After the head: an array's fields in 8-byte words, and a dtype's in bytes.
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE = 0, 1, 2, 3, 5
_KIND, _TYPE_NUMBER = 8, 12
# Bytes in an item, by NumPy's type number.
_SIZES = {np.dtype(char).num: np.dtype(char).itemsize for char in "?bBhHiIlLqQfd"}
_SIZES[np.dtype(np.longdouble).num] = 8  # it passes for float64, and so gets here, only where it has 8 bytes
READABLE = frozenset(np.dtype(char) for char in "?bBhHiIlLqQfd")


def _structs_match() -> bool:
    """Whether `describe` would read a known array rightly. A pointer is followed only once all else fits."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False

    def word(address: int, index: int = 0) -> int:
        return ctypes.c_int64.from_address(address + 8 * index).value

    array = np.empty((3, 5), np.float32)
    blocks = (None, array)
    fields, dtype = id(array) + _HEAD, id(array.dtype) + _HEAD
    return (
        word(id(blocks) + _HEAD) == len(blocks)
        and word(id(blocks) + _TUPLE_ITEMS, 1) == id(array)
        and word(fields, _DATA) == array.ctypes.data
        and ctypes.c_int32.from_address(fields + 8 * _NDIM).value == array.ndim
        and word(fields, _DTYPE) == id(array.dtype)
        and ctypes.c_uint8.from_address(dtype + _KIND).value == FLOAT
        and ctypes.c_int32.from_address(dtype + _TYPE_NUMBER).value == array.dtype.num
        and word(word(fields, _SHAPE), 1) == array.shape[1]
        and word(word(fields, _STRIDES), 1) == array.strides[1]
    )


if not _structs_match():
    raise ImportError(
        f"fastreg cannot read arrays as NumPy {np.__version__} lays them out on {sys.implementation.name} "
        f"{sys.version.split()[0]}. Upgrade fastreg, or use an earlier NumPy on standard 64-bit CPython."
    )


@emitted(types.int64)
def count_blocks(code: Code, blocks: Value) -> Value:
    return code.at(blocks).skip(_HEAD).integer()


@emitted(types.UniTuple(types.int64, 6))
def describe(code: Code, blocks: Value, index: Value) -> tuple[Value, ...]:
    """One block's (address, row stride, column stride, columns, kind, item size). Strides are in bytes."""
    array = (code.at(blocks).skip(_TUPLE_ITEMS) + index).follow().skip(_HEAD)
    last_axis = (array + _NDIM).load(element=I32).convert("sext", I64) - 1
    shape, strides = (array + _SHAPE).follow(), (array + _STRIDES).follow()
    dtype = (array + _DTYPE).follow().skip(_HEAD)
    columns = last_axis.equals(0).choose(code.integer(1), (shape + last_axis).integer())
    kind = dtype.skip(_KIND).load(element=I8).convert("zext", I64)
    number = dtype.skip(_TYPE_NUMBER).load(element=I32).convert("sext", I64)
    # Four bits for each type number: where the struct keeps the size differs between NumPy 1 and 2.
    table = sum(size << (4 * min(type_number, 14)) for type_number, size in _SIZES.items())
    size = (code.integer(table) >> (smaller(number, code.integer(14)) * 4)) & 0b1111
    address = (array + _DATA).integer()
    return address, strides.integer(), (strides + last_axis).integer(), columns, kind, size
