"""Vector loops along a panel's columns. Positions are flat, and lengths are whole vectors."""

import numpy as np
from numba import types

from fastreg.kernels.simd.double_double import PAIR, two_product
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.vector import (
    F64,
    I64,
    Code,
    Pointer,
    Value,
    Values,
    Variable,
    emitted,
    larger,
    multiply_add,
    smaller,
)
from fastreg.kernels.tiles import HELD

TINY = float(np.finfo(float).tiny)


@emitted(types.float64)
def weighted_dot(code: Code, panel: Pointer, a: Value, b: Value, weights: Value, length: Value) -> Value:
    total = Variable(code.floats(0, LANES))
    with code.loop(0, length, LANES) as r:
        weighted = (panel + a + r).load(LANES) * (panel + weights + r).load(LANES)
        total.value = multiply_add(weighted, (panel + b + r).load(LANES), total.value)
    return total.value.reduce()


@emitted(PAIR)
def extent(code: Code, panel: Pointer, column: Value, weights: Value, length: Value) -> Values:
    """The least and greatest value among rows with a positive weight."""
    least, most = Variable(code.floats(np.inf, LANES)), Variable(code.floats(-np.inf, LANES))
    with code.loop(0, length, LANES) as r:
        x = ((panel + weights + r).load(LANES) > 0.0).choose((panel + column + r).load(LANES), np.nan)
        least.value, most.value = smaller(x, least.value), larger(x, most.value)
    return least.value.reduce(smaller), most.value.reduce(larger)


@emitted(types.boolean)
def mark_nonfinite(code: Code, panel: Pointer, pitch: Value, columns: Value, length: Value) -> Value:
    """Set column 0 to 1 in rows whose next `columns` values are finite, else to NaN.

    True if there is a NaN.
    """
    seen = Variable(code.floats(0, LANES))
    with code.loop(0, length, LANES) as r:
        marks = Variable(code.floats(0, LANES))
        with code.loop(1, columns + 1) as j:
            zero_or_nan = ((panel + j * pitch + r).load(LANES) * 0.0).convert("bitcast", I64)
            marks.value = (marks.value.convert("bitcast", I64) | zero_or_nan).convert("bitcast", F64)
        (panel + r).store(marks.value + 1.0)
        seen.value += marks.value
    return seen.value.reduce().equals(0.0).apply("not_")


@emitted(types.UniTuple(types.float64, 4))
def summarise_weights(code: Code, panel: Pointer, weights: Value, length: Value) -> Values:
    """(least non-zero, count, mantissa, exponent), where the non-zero weights multiply to
    mantissa * 2**exponent unless one is subnormal. That spares a logarithm for each row."""
    least, mantissa = Variable(code.floats(np.inf, LANES)), Variable(code.floats(1, LANES))
    exponent, zeros = (Variable(code.integer(0).splat(LANES)) for _ in range(2))
    with code.loop(0, length, LANES) as r:
        weight = (panel + weights + r).load(LANES)
        zero = weight.equals(0.0)
        counted = zero.choose(weight.like(1.0), weight)
        least.value = smaller(zero.choose(least.value, weight), least.value)
        zeros.value += zero.convert("sext", I64)
        bits = counted.convert("bitcast", I64)
        exponent.value += bits.apply("lshr", bits.like(52).raw)
        mantissa.value *= ((bits & (1 << 52) - 1) | 1023 << 52).convert("bitcast", F64)
    return (
        least.value.reduce(smaller),
        (length + zeros.value.reduce()).convert("sitofp", F64),
        mantissa.value.reduce(Value.__mul__),
        (exponent.value.reduce() - length * 1023).convert("sitofp", F64),
    )


@emitted()
def weigh(
    code: Code,
    panel: Pointer,
    source: Value,
    weights: Value,
    target: Value,
    pitch: Value,
    length: Value,
    split: Value,
) -> None:
    """Write four columns times the weights to `target`, followed by the products' low parts if `split`."""
    for parts, wanted in ((1, split.apply("not_")), (2, split)):
        with code.when(wanted), code.loop(0, length, LANES) as r:
            weight = (panel + weights + r).load(LANES)
            for j in range(HELD):
                product = two_product((panel + source + pitch * j + r).load(LANES), weight)
                for part in range(parts):
                    (panel + target + pitch * (j + part * HELD) + r).store(product[part])
