"""Where a text file's records end, and how many fields each has.

Parsers that skip columns do not check that.
"""

import numpy as np
from numba import types

from fastreg.kernels.simd.policy import kernel
from fastreg.kernels.simd.vector import I8, I64, Code, Pointer, Value, emitted

_RUN = 64  # bytes compared at once


@emitted(types.int64)
def _matches(_: Code, data: Pointer, at: Value, byte: Value) -> Value:
    """Bit i is set where data[at + i] is the byte."""
    return data.skip(at).load(_RUN, I8).equals(byte.convert("trunc", I8)).apply("bitcast", I64)


@emitted(types.int64)
def _count_bits(_: Code, bits: Value) -> Value:
    return bits.apply("ctpop")


@kernel
def delimit(data: np.ndarray, quotes: np.ndarray, end: int, separator: int, out: np.ndarray) -> int:
    """For each `end` byte outside the quotes, write its offset and its record's separators to `out`.

    Returns how many there are. `quotes` holds the offsets that open and close values, alternately.
    """
    count = separators = 0
    for gap in range(0, len(quotes) + 1, 2):
        start = quotes[gap - 1] if gap else 0
        stop = quotes[gap] if gap < len(quotes) else len(data)
        for at in range(start, stop, _RUN):
            if at + _RUN <= len(data):
                inside = -1 if at + _RUN <= stop else (1 << (stop - at)) - 1
                ends, marks = _matches(data, at, end) & inside, _matches(data, at, separator) & inside
            else:
                ends = marks = 0
                for i in range(stop - at):
                    ends |= (data[at + i] == end) << i
                    marks |= (data[at + i] == separator) << i
            while ends:
                before = (ends & -ends) - 1  # the bits below the lowest that is set
                out[count, 0] = at + _count_bits(before)
                out[count, 1] = separators + _count_bits(marks & before)
                count += 1
                separators = 0
                marks &= ~before
                ends &= ends - 1  # clears that lowest bit
            separators += _count_bits(marks)
    return count
