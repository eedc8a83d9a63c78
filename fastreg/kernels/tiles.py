"""Register tiles: dot products of a few streamed columns with four held ones.

Each streamed column adds its four totals to one cell: four high parts, then four low parts.
"""

from collections.abc import Callable
from typing import Any

from numba import types

from fastreg.kernels.double_double import Pair, two_sum
from fastreg.kernels.policy import LANES
from fastreg.kernels.vector import Code, Pointer, Value, Variable, emitted, fused, multiply_add

HELD = 4
CELL = 2 * HELD
# The most streamed columns whose totals stay in registers: AVX-512 has 32, the others 16.
HEIGHT = 6 if LANES == 8 else 3
EXTENDED_HEIGHT = 2 if LANES == 8 else 1
FETCH_UNIT = 1 << 16  # a prefetch cursor counts lines in fixed point
DIAGONAL_FETCHES = LANES // 2  # enough for the diagonal tiles alone to fetch a float64 panel


def totals(vectors: list[Value]) -> Value:
    """The sums of four vectors, as one vector of four."""
    if vectors[0].lanes == 8:
        vectors = [Value.__add__(*vector.halves()) for vector in vectors]
    elif vectors[0].lanes == 2:
        vectors = [vector.pick(range(4), vector.like(0.0)) for vector in vectors]
    ab, cd = (a.pick((0, 4, 2, 6), b) + a.pick((1, 5, 3, 7), b) for a, b in (vectors[:2], vectors[2:]))
    return ab.pick((0, 1, 6, 7), cd) + ab.pick((2, 3, 4, 5), cd)


def _added(cell: Pointer, part: Value) -> Pair:
    high, lost = two_sum(cell.load(HELD), part)
    return high, (cell + HELD).load(HELD) + lost


def _store(cell: Pointer, total: Pair) -> None:
    cell.store(total[0])
    (cell + HELD).store(total[1])


def prefetcher(code: Code, ahead: Any) -> tuple[Variable, Callable[[int], None]]:
    """The cursor of `ahead` = (lines, cursor, pace), and a function that emits prefetches of the next lines.

    An empty `ahead` emits none.
    """
    cursor = Variable(ahead[1] if ahead else code.integer(0))

    def fetch(count: int) -> None:
        for _ in range(count if ahead else 0):
            (ahead[0] + (cursor.value >> 16)).follow().prefetch()
            cursor.value += ahead[2]

    return cursor, fetch


def _columns(panel: Pointer, start: Value, pitch: Value, count: int) -> list[Pointer]:
    return [panel + start + pitch * index for index in range(count)]


@emitted(types.int64)
def multiply(code: Code, cells: Pointer, at: Value, panel: Pointer, tile: Any, ahead: Any) -> Value:
    """Add one tile's products, summed in float64, to the cells from flat position `at`.

    tile: (held, streamed, pitch, length, height, diagonal), where `held` and `streamed` are flat positions
        in the panel and `length` is whole vectors. A diagonal tile is at most 4 high and leaves out the
        products above its diagonal. Any other is at most HEIGHT high.
    ahead: (lines, cursor, pace), for prefetching while the arithmetic runs. Returns the new cursor.
    """
    held, streamed, pitch, length, height, diagonal = tile
    cursor, fetch = prefetcher(code, ahead)
    zero = code.floats(0, LANES)

    def emit(widths: list[int], fetches: int) -> None:
        left, right = _columns(panel, held, pitch, HELD), _columns(panel, streamed, pitch, len(widths))
        sums = [[Variable(zero) for _ in range(HELD)] for _ in widths]
        with code.loop(0, length, LANES) as r:
            fetch(fetches)
            # Keep the shorter side in registers, and load the longer one as it is needed.
            if len(widths) < HELD:
                order = [(i, j) for j in range(HELD) for i in range(len(widths))]
            else:
                order = [(i, j) for i in range(len(widths)) for j in range(HELD)]
            for i, j in order:
                if j < widths[i]:
                    sums[i][j].value = multiply_add(
                        (left[j] + r).load(LANES), (right[i] + r).load(LANES), sums[i][j].value
                    )
        for i, row in enumerate(sums):
            cell = cells + at + i * CELL
            _store(cell, _added(cell, totals([total.value for total in row])))

    shape = diagonal.choose(height * -1, height)
    for rows in range(1, HEIGHT + 1):
        with code.when(shape.equals(rows)):
            emit([HELD] * rows, 1)
    for rows in range(1, HELD + 1):
        with code.when(shape.equals(-rows)):
            emit(list(range(1, rows + 1)), DIAGONAL_FETCHES)
    return cursor.value


@emitted(types.int64)
def multiply_extended(
    code: Code, cells: Pointer, at: Value, panel: Pointer, tile: Any, ahead: Any, bounds: Any
) -> Value:
    """As `multiply`, to about 30 digits, on tiles at most EXTENDED_HEIGHT high.

    tile: its last entry says whether the held columns are followed by their low parts.
    bounds: (array, held, streamed): twice each column's norm, and the tile's place in that array.

    Each total starts from a bias larger than any partial sum. So `total - new` is exact, and a second
    FMA recovers what the first one rounded away: four operations a product.
    """
    held, streamed, pitch, length, height, split = tile
    cursor, fetch = prefetcher(code, ahead)

    def emit(rows: int, with_low: bool) -> None:
        left, right = _columns(panel, held, pitch, 2 * HELD), _columns(panel, streamed, pitch, rows)
        grid = [(i, j) for i in range(rows) for j in range(HELD)]
        bound, first, second = bounds

        def bias(i: int, j: int) -> Value:
            return ((bound + first + j).load() * (bound + second + i).load()).splat(LANES)

        sums = {place: Variable(bias(*place)) for place in grid}
        errors = {place: Variable(code.floats(0, LANES)) for place in grid}
        with code.loop(0, length, LANES) as r:
            fetch(1)
            for i, j in grid:
                a, b, old = (left[j] + r).load(LANES), (right[i] + r).load(LANES), sums[i, j].value
                sums[i, j].value = new = fused(a, b, old)
                error = fused(a, b, old - new)
                errors[i, j].value += fused((left[HELD + j] + r).load(LANES), b, error) if with_low else error
        for i in range(rows):
            cell = cells + at + i * CELL
            high, low = _added(cell, totals([sums[i, j].value - bias(i, j) for j in range(HELD)]))
            _store(cell, two_sum(high, low + totals([errors[i, j].value for j in range(HELD)])))

    shape = split.choose(height * -1, height)
    for rows in range(1, EXTENDED_HEIGHT + 1):
        for with_low in (False, True):
            with code.when(shape.equals(-rows if with_low else rows)):
                emit(rows, with_low)
    return cursor.value
