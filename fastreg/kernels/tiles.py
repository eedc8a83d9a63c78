"""Register tiles: dot products of a few streamed columns with four held ones.

Each streamed column adds its four totals to one cell: four high parts, then four low parts.
"""

from itertools import product

from numba import types

from fastreg.kernels.simd.double_double import Pair, two_sum
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.prefetch import Ahead, prefetcher
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Variable, emitted, fused, multiply_add

HELD = 4
CELL = 2 * HELD
# The most streamed columns whose totals stay in registers: AVX-512 has 32, the others 16.
HEIGHT = 6 if LANES == 8 else 3
EXTENDED_HEIGHT = 2 if LANES == 8 else 1
_DIAGONAL_FETCHES = LANES // 2  # enough for the diagonal tiles alone to fetch a float64 panel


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


def _columns(panel: Pointer, start: Value, pitch: Value, count: int) -> list[Pointer]:
    return [panel + start + pitch * index for index in range(count)]


def _add_rows(cells: Pointer, sums: list[list[Variable]]) -> None:
    for i, row in enumerate(sums):
        _store(cells + i * CELL, _added(cells + i * CELL, totals([total.value for total in row])))


@emitted(types.int64)
def multiply(code: Code, cells: Pointer, at: Value, panel: Pointer, tile: Values, ahead: Ahead) -> Value:
    """Add one tile's products, summed in float64, to the cells from flat position `at`.

    tile: (held, streamed, pitch, length, height), where `held` and `streamed` are flat positions in the
        panel, `length` is whole vectors, and `height` is at most HEIGHT.
    ahead: see prefetch.py. Returns the new cursor.
    """
    held, streamed, pitch, length, height = tile
    cursor, fetch = prefetcher(code, ahead)
    for rows in range(1, HEIGHT + 1):
        with code.when(height.equals(rows)):
            left, right = _columns(panel, held, pitch, HELD), _columns(panel, streamed, pitch, rows)
            sums = [[Variable(code.floats(0, LANES)) for _ in left] for _ in right]
            with code.loop(0, length, LANES) as r:
                fetch(1)
                b = [(column + r).load(LANES) for column in right]
                for j, column in enumerate(left):
                    a = (column + r).load(LANES)
                    for i, row in enumerate(sums):
                        row[j].value = multiply_add(a, b[i], row[j].value)
            _add_rows(cells + at, sums)
    return cursor.value


@emitted(types.int64)
def multiply_diagonal(
    code: Code, cells: Pointer, at: Value, panel: Pointer, tile: Values, ahead: Ahead, weights: Value
) -> Value:
    """As `multiply`, for the lower triangle of up to four streamed columns with themselves.

    If `weights` is not 0, it is their position, and the weighted columns are also written to `held`.
    """
    held, streamed, pitch, length, height = tile
    cursor, fetch = prefetcher(code, ahead)
    shape = weights.equals(0).choose(height, height * -1)
    for rows, weighted in product(range(1, HELD + 1), (False, True)):
        with code.when(shape.equals(-rows if weighted else rows)):
            left, right = _columns(panel, held, pitch, rows), _columns(panel, streamed, pitch, rows)
            sums = [[Variable(code.floats(0, LANES)) for _ in range(HELD)] for _ in right]
            with code.loop(0, length, LANES) as r:
                fetch(_DIAGONAL_FETCHES)
                b = [(column + r).load(LANES) for column in right]
                weight = (panel + weights + r).load(LANES)
                for j, column in enumerate(left):
                    a = b[j] * weight if weighted else b[j]
                    if weighted and rows == HELD:  # a smaller tile is the last in its group
                        (column + r).store(a)
                    for i in range(j, rows):
                        sums[i][j].value = multiply_add(a, b[i], sums[i][j].value)
            _add_rows(cells + at, sums)
    return cursor.value


@emitted(types.int64)
def multiply_extended(
    code: Code,
    cells: Pointer,
    at: Value,
    panel: Pointer,
    tile: Values,
    ahead: Ahead,
    bounds: tuple[Pointer, Value, Value],
) -> Value:
    """As `multiply`, to about 30 digits, on tiles at most EXTENDED_HEIGHT high.

    tile: has one more entry, which says whether the held columns are followed by their low parts.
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
