"""Deal rows out to folds."""

import numpy as np
from llvmlite import ir

from fastreg.kernels.blocks import count_blocks, describe
from fastreg.kernels.keys import mix
from fastreg.kernels.simd.policy import inlined, kernel
from fastreg.kernels.simd.vector import I8, I32, I64, Code, Pointer, Value, emitted


@inlined
def _first_fold(run: int, count: int) -> int:
    """Each run of `count` numbers goes round all the folds, from one that its own number picks."""
    return ((mix(run + 1) >> 32) & 0xFFFFFFFF) * count >> 32


@kernel
def of_positions(start: int, count: int, folds: np.ndarray) -> None:
    """For the rows from `start` on."""
    run, at = start // count, -(start % count)
    while at < len(folds):
        fold = _first_fold(run, count)
        for step in range(max(0, -at), min(count, len(folds) - at)):
            folds[np.uint64(at + step)] = fold + step - count * (fold + step >= count)
        run, at = run + 1, at + count


@kernel
def of_tokens(tokens: np.ndarray, count: int, folds: np.ndarray) -> None:
    for at in range(len(tokens)):
        folds[at] = (_first_fold(tokens[at] // count, count) + tokens[at] % count) % count


@emitted()
def _take_values(
    code: Code,
    source: Value,
    step: Value,
    size: Value,
    rows: Pointer,
    count: Value,
    target: Value,
    later: Value,
) -> None:
    """Copy `size` bytes from each of these rows, to follow each other. Also prefetch from `later` on."""
    origin, out = code.at(source), code.at(target)

    def copy_rows(element: ir.Type, width: int, lanes: int) -> None:
        with code.loop(0, count) as r:
            row, own = origin.skip((rows + r).integer() * step), out.skip(r * size)
            last = size - width * (lanes or 1)
            with code.loop(0, last, width * (lanes or 1)) as at:
                code.at(later).skip(r * step + at).prefetch()
                own.skip(at).store(row.skip(at).load(lanes, element))
            code.at(later).skip(r * step + last).prefetch()
            own.skip(last).store(row.skip(last).load(lanes, element))

    with code.when(size.equals(8)), code.loop(0, count) as r:
        code.at(later).skip(r * step).prefetch()
        (out + r).store(origin.skip((rows + r).integer() * step).integer())
    for least, most, element, width, lanes in (
        (1, 4, I8, 1, 0),
        (4, 8, I32, 4, 0),
        (9, 16, I64, 8, 0),
        (16, 32, I64, 8, 2),
        (32, 2**62, I64, 8, 4),
    ):
        with code.when((size > least - 1) & (size < most)):
            copy_rows(element, width, lanes)


@kernel
def take_rows(blocks: int, order: np.ndarray, bounds: np.ndarray, copies: int, height: int) -> None:
    """copies[i][r] = blocks[i][order[r]]. A copy is laid out by row if its block is, or else by column.

    `order` rises between `bounds`. Each fold's next `height` rows go in turn, as they share cache lines.
    """
    longest = 0
    for fold in range(len(bounds) - 1):
        longest = max(longest, bounds[fold + 1] - bounds[fold])
    for top in range(0, longest, height):
        for index in range(count_blocks(blocks)):
            source, down, across, columns, _, size = describe(blocks, index)
            target, target_down, target_across, _, _, _ = describe(copies, index)
            if columns > 1 and target_down != size:
                columns, size = 1, size * columns
            for j in range(columns):
                for fold in range(len(bounds) - 1):
                    first = bounds[fold] + top
                    count, out = (
                        min(height, bounds[fold + 1] - first),
                        target + j * target_across + first * size,
                    )
                    start, ahead = source + j * across, (top + height) * (len(bounds) - 1) + fold * height
                    _take_values(start, down, size, order[first:], count, out, start + ahead * down)
