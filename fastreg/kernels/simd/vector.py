"""Explicit vectors for Numba.

A function marked `@emitted` runs once, at compile time. Its arguments stand for run-time values, and
arithmetic on them writes LLVM instructions. Python loops in it unroll, so one source serves every
vector width and tile shape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

F32, F64 = ir.FloatType(), ir.DoubleType()
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Value, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        return self.apply(on_floats if self.is_float else on_integers, self.like(other).raw)

    return operate


def _comparison(sign: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Value(self.builder, emit(sign, self.raw, self.like(other).raw))

    return compare


class Value:
    """A scalar or a vector at run time."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw
        self.lanes = raw.type.count if isinstance(raw.type, ir.VectorType) else 0
        self.is_float = (raw.type.element if self.lanes else raw.type) in (F32, F64)

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __rshift__ = _arithmetic("", "ashr")
    __lt__ = _comparison("<")
    __gt__ = _comparison(">")
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return self.apply("fneg")

    def apply(self, instruction: str, *operands: ir.Value | ir.Type) -> Value:
        return Value(self.builder, getattr(self.builder, instruction)(self.raw, *operands))

    def like(self, other: Operand) -> Value:
        """`other`, a Python number or a Value, in this value's shape."""
        if isinstance(other, Value):
            return other.splat(self.lanes) if self.lanes and not other.lanes else other
        return Value(self.builder, ir.Constant(self.raw.type, [other] * self.lanes if self.lanes else other))

    def convert(self, instruction: str, element: ir.Type) -> Value:
        return self.apply(instruction, ir.VectorType(element, self.lanes) if self.lanes else element)

    def choose(self, if_true: Value, if_false: Operand) -> Value:
        return self.apply("select", if_true.raw, if_true.like(if_false).raw)

    def splat(self, lanes: int) -> Value:
        return join([self]).pick([0] * lanes)

    def pick(self, lanes: Iterable[int], following: Value | None = None) -> Value:
        """The given lanes of this vector, numbered on through `following`."""
        order = list(lanes)
        mask = ir.Constant(ir.VectorType(I32, len(order)), order)
        return self.apply("shuffle_vector", (following or self).raw, mask)

    def halves(self) -> tuple[Value, Value]:
        return self.pick(range(self.lanes // 2)), self.pick(range(self.lanes // 2, self.lanes))

    def lane(self, index: int) -> Value:
        return self.apply("extract_element", I32(index))

    def reduce(self, combine: Callable[[Value, Value], Value] = __add__) -> Value:
        return self.lane(0) if self.lanes == 1 else combine(*self.halves()).reduce(combine)

    def llvm(self, name: str, *others: Operand) -> Value:
        """Call one of LLVM's float64 intrinsics."""
        operands = [self.raw, *(self.like(other).raw for other in others)]
        suffix = f"v{self.lanes}f64" if self.lanes else "f64"
        return Value(self.builder, _call(self.builder, f"llvm.{name}.{suffix}", self.raw.type, operands))


Operand = Value | float


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, operands: Sequence[ir.Value]) -> ir.Value:
    kind = ir.FunctionType(returns, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def join(parts: Sequence[Value]) -> Value:
    """One vector from scalars or vectors, a power of two of them."""
    if len(parts) > 1:
        left, right = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
        return left.pick(range(2 * left.lanes), right)
    (only,) = parts
    if only.lanes:
        return only
    empty = Value(only.builder, ir.Constant(ir.VectorType(only.raw.type, 1), ir.Undefined))
    return empty.apply("insert_element", only.raw, I32(0))


def transposed(vectors: list[Value]) -> list[Value]:
    """Rows from columns, for as many vectors as each has lanes."""
    count = len(vectors)
    for bit in (1 << stage for stage in range(count.bit_length() - 1)):
        vectors = [
            vectors[i & ~bit].pick(
                [(lane & ~bit) + (i & bit) + (count if lane & bit else 0) for lane in range(count)],
                vectors[i | bit],
            )
            for i in range(count)
        ]
    return vectors


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, fused where the CPU can do that quickly."""
    return a.llvm("fmuladd", b, c)


def fused(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once on every CPU."""
    return a.llvm("fma", b, c)


def smaller(a: Value, b: Value) -> Value:
    return (a < b).choose(a, b)


def larger(a: Value, b: Value) -> Value:
    return (a > b).choose(a, b)


class Pointer:
    """An address. Adding to it moves by eight-byte words."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        convert = builder.inttoptr if raw.type == I64 else builder.bitcast
        self.builder, self.raw = builder, convert(raw, I8.as_pointer())

    def skip(self, count: Value | int) -> Pointer:
        """Move by bytes."""
        offset = count.raw if isinstance(count, Value) else I64(count)
        return Pointer(self.builder, self.builder.gep(self.raw, [offset], inbounds=True))

    def __add__(self, words: Value | int) -> Pointer:
        return self.skip(words * 8)

    def load(self, lanes: int = 0, element: ir.Type = F64) -> Value:
        kind = ir.VectorType(element, lanes) if lanes else element
        return Value(
            self.builder, self.builder.load(self.builder.bitcast(self.raw, kind.as_pointer()), align=1)
        )

    def integer(self) -> Value:
        return self.load(element=I64)

    def follow(self) -> Pointer:
        return Pointer(self.builder, self.integer().raw)

    def store(self, value: Value) -> None:
        self.builder.store(value.raw, self.builder.bitcast(self.raw, value.raw.type.as_pointer()), align=1)

    def prefetch(self, *, near: bool = False) -> None:
        """Into L2, or into L1 if `near`."""
        level = I32(3 if near else 2)
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.raw, I32(0), level, I32(1)])


Values = tuple[Value, ...]


class Vectors:
    """An array of vectors in memory. With a `stride`, several such arrays interleave."""

    def __init__(self, start: Pointer, lanes: int, stride: int = 1) -> None:
        self.start, self.lanes, self.step = start, lanes, lanes * stride

    def __getitem__(self, index: Value | int) -> Value:
        return (self.start + index * self.step).load(self.lanes)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        (self.start + index * self.step).store(value)


class Variable:
    """A value that changes from one turn of a run-time loop to the next."""

    def __init__(self, first: Value) -> None:
        self.builder = first.builder
        self.slot = cgutils.alloca_once_value(first.builder, first.raw)

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    @value.setter
    def value(self, new: Value) -> None:
        self.builder.store(new.raw, self.slot)


class Code:
    """Constants and control flow for the function being emitted."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def floats(self, number: float, lanes: int = 0) -> Value:
        scalar = Value(self.builder, F64(number))
        return scalar.splat(lanes) if lanes else scalar

    def integer(self, number: int | Value) -> Value:
        return number if isinstance(number, Value) else Value(self.builder, I64(number))

    def at(self, address: Value) -> Pointer:
        return Pointer(self.builder, address.raw)

    @contextmanager
    def loop(self, start: int | Value, stop: int | Value, step: int = 1) -> Iterator[Value]:
        bounds = (self.integer(bound).raw for bound in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Value(self.builder, index)
        # These loops are shaped by hand, and unrolling them again would only lengthen compilation.
        module = self.builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        done = module.add_metadata([ir.MetaDataString(module, "llvm.loop.isvectorized"), I32(1)])
        node = module.add_metadata([ir.MetaDataString(module, f"loop{len(module.metadata)}")])
        node.operands = (node, hint, done)  # LLVM wants a loop's node to name itself first
        index.incomings[-1][1].terminator.set_metadata("llvm.loop", node)

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.raw)


def emitted(returns: types.Type = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make `function(code, *arguments)` callable from kernels as `function(*arguments)`.

    An array arrives as a Pointer to its first element, and a tuple as a tuple.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            def wrap(kind: types.Type, raw: ir.Value) -> object:
                if isinstance(kind, types.Array):
                    return Pointer(builder, context.make_array(kind)(context, builder, raw).data)
                if isinstance(kind, types.BaseTuple):
                    return tuple(map(wrap, kind, cgutils.unpack_tuple(builder, raw)))
                return Value(builder, raw)

            result = function(Code(builder), *map(wrap, signature.args, arguments))
            if isinstance(result, tuple):
                return context.make_tuple(builder, returns, [part.raw for part in result])
            return context.get_dummy_value() if result is None else result.raw

        @functools.wraps(function)
        def typed(_: object, *arguments: types.Type, **named: types.Type) -> tuple[Signature, object]:
            return returns(*map(types.unliteral, (*arguments, *named.values()))), generate

        return intrinsic(typed)

    return decorate
