"""Copy rows of any layout and dtype into a panel: float64, shifted, one column after another.

Only this file knows how the input is stored. Column j of a panel starts at `j * pitch`.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from fastreg.kernels.blocks import (
    BOOLEAN,
    FLOAT,
    SIGNED,
    UNSIGNED,
    count_blocks,
    describe,
)
from fastreg.kernels.simd.policy import LANES, helper
from fastreg.kernels.simd.prefetch import LINE, Ahead, prefetcher
from fastreg.kernels.simd.vector import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Code,
    Pointer,
    Value,
    Values,
    emitted,
    join,
)

_BAND = 32  # rows of a row-major block packed together, so that its lines are used up while in L1
_TYPES = [(FLOAT, 8, F64), (FLOAT, 4, F32), (SIGNED, 8, I64), (SIGNED, 4, I32)]
_TYPES += [(SIGNED, 2, I16), (SIGNED, 1, I8)]
_TYPES += [(UNSIGNED, 8, I64), (UNSIGNED, 4, I32), (UNSIGNED, 2, I16), (UNSIGNED, 1, I8)]
_COMMON = 4  # the first types also get loops for contiguous rows and columns


def _converter(kind: int, element: ir.Type, shift: Value) -> Callable[[Value], Value]:
    """A function from one column's stored values to float64 less `shift`."""
    signed = kind == SIGNED

    def to_float(x: Value, signed: bool) -> Value:
        return x.convert("sitofp" if signed else "uitofp", F64)

    if kind == FLOAT:
        return lambda x: (x if element == F64 else x.convert("fpext", F64)) - shift
    if element != I64:
        return lambda x: to_float(x, signed) - shift
    whole = shift.llvm("trunc")
    fraction = shift - whole

    def by_halves(x: Value) -> Value:
        """Shifts before rounding, so that nanosecond timestamps keep their last digits."""
        high = to_float((x >> 32).convert("trunc", I32), signed) * 2.0**32
        low = ((x & 0xFFFFFFFF) | 0x4330000000000000).convert("bitcast", F64) - 2.0**52
        return (high - whole) + low - fraction

    return by_halves


@emitted(types.int64)
def _pack_block(
    code: Code,
    block: Values,
    top: Value,
    rows: Value,
    shift: Pointer,
    first: Value,
    panel: Pointer,
    pitch: Value,
    ahead: Ahead,
) -> Value:
    """Panel column 1 + first + j = the block's column j less shift[first + j], for `rows` rows from `top`."""
    address, down, across, columns, kind, size = block
    source, panel, shift = code.at(address).skip(top * down), panel + (first + 1) * pitch, shift + first
    kind = kind.equals(BOOLEAN).choose(code.integer(UNSIGNED), kind)
    whole = rows & -LANES
    cursor, fetch = prefetcher(code, ahead)

    def by_columns(
        start: Value | int, span: tuple[Value | int, Value, int], read: Callable[[Pointer], Value]
    ) -> None:
        with code.loop(start, columns) as j:
            convert = _converter(wanted, element, (shift + j).load())
            with code.loop(*span) as r:
                fetch(span[2] > 1)
                (panel + j * pitch + r).store(convert(read(source.skip(j * across).skip(r * down))))

    def by_pairs(paired: Value) -> None:
        """Transposes two columns at a time, which costs one shuffle a vector at any width."""
        with code.loop(0, whole, _BAND) as band, code.loop(0, paired, 2) as j:
            converters = [_converter(wanted, element, (shift + j + c).load()) for c in (0, 1)]
            with code.loop(band, (band + _BAND < whole).choose(band + _BAND, whole), LANES) as r:
                fetch(1)
                corner = source.skip(j * width).skip(r * down)
                pairs = [corner.skip(down * lane).load(2, element) for lane in range(LANES)]
                even, odd = join(pairs[0::2]), join(pairs[1::2])
                for c, convert in enumerate(converters):
                    order = [lane // 2 * 2 + c + lane % 2 * LANES for lane in range(LANES)]
                    (panel + (j + c) * pitch + r).store(convert(even.pick(order, odd)))

    def gather(at: Pointer) -> Value:
        return join([at.skip(down * lane).load(element=element) for lane in range(LANES)])

    for rank, (wanted, width, element) in enumerate(_TYPES):
        with code.when(kind.equals(wanted) & size.equals(width)):
            contiguous = down.equals(width) if rank < _COMMON else Value(code.builder, ir.IntType(1)(0))
            done = code.integer(0)
            if rank < _COMMON:
                with code.when(contiguous):
                    by_columns(0, (0, whole, LANES), lambda at: at.load(LANES, element))  # noqa: B023
                done = across.equals(width).choose(columns & -2, 0)
                by_pairs(contiguous.choose(code.integer(0), done))
            by_columns(contiguous.choose(columns, done), (0, whole, LANES), gather)
            with code.when(whole < rows):
                by_columns(0, (whole, rows, 1), lambda at: at.load(element=element))  # noqa: B023
    return cursor.value


@helper
def first_line(work: np.ndarray, start: int) -> int:
    """The first position in `work`, from `start` on, that begins a cache line."""
    past_a_line = (work.ctypes.data + 8 * start) & (LINE - 1)
    return start + (LINE - np.int64(past_a_line)) % LINE // 8  # type: ignore[return-value]


@helper
def pack(
    blocks: int,
    top: int,
    rows: int,
    shift: np.ndarray,
    panel: np.ndarray,
    pitch: int,
    ahead: tuple[np.ndarray, int],
) -> tuple[int, int]:
    """Fill the panel from column 1 on, padded with zeros to whole vectors.

    Returns the padded length, and the prefetch cursor. `ahead` is (lines, pace).
    """
    column, cursor = 0, 0
    for index in range(count_blocks(blocks)):
        block = describe(blocks, index)
        cursor = _pack_block(block, top, rows, shift, column, panel, pitch, (ahead[0], cursor, ahead[1]))
        column += block[3]
    padded = (rows + LANES - 1) & -LANES
    for r in range(rows, padded):
        for j in range(column + 1):
            panel[j * pitch + r] = 0.0
    return padded, cursor
