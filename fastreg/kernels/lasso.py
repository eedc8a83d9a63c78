"""Minimise b'(G + diag(ridge))b / 2 - c'b + penalty'|b| exactly, by an active set (Osborne and others, 2000).

G has a unit diagonal, or a row of zeros. L is the Cholesky factor of the active columns, and is updated as
they come and go. Coordinate descent needs thousands of sweeps on correlated columns, where this is direct.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.simd.vector import Code, Pointer, Value, Variable, emitted, multiply_add

SIZE, STEPS, ENTERING = range(3)  # in `counts`. The last is a column that is on its way in, or -1.
_DEPENDENT = 1e-10  # the share of its square that the active columns leave of one that they span


class Problem(NamedTuple):
    G: np.ndarray
    c: np.ndarray
    penalty: np.ndarray
    ridge: np.ndarray
    tolerance: np.ndarray  # a column enters if it breaks its condition by more


class State(NamedTuple):
    b: np.ndarray
    sign: np.ndarray  # 0 unless the column is active or entering
    active: np.ndarray
    L: np.ndarray
    target: np.ndarray  # by place among the active
    slack: np.ndarray
    counts: np.ndarray


@emitted(types.float64)
def _dot(code: Code, a: Pointer, b: Pointer, length: Value) -> Value:
    whole, totals = length & -(2 * LANES), [Variable(code.floats(0, LANES)) for _ in range(2)]
    with code.loop(0, whole, 2 * LANES) as at:
        for half, total in enumerate(totals):
            place = at + half * LANES
            total.value = multiply_add((a + place).load(LANES), (b + place).load(LANES), total.value)
    total = Variable((totals[0].value + totals[1].value).reduce())
    with code.loop(whole, length) as at:
        total.value = multiply_add((a + at).load(), (b + at).load(), total.value)
    return total.value


@helper
def _subtract(a: np.ndarray, times: float, b: np.ndarray, length: int) -> None:
    for at in range(np.uint64(length)):
        a[at] -= times * b[at]


@helper
def _back_substitute(L: np.ndarray, x: np.ndarray, size: int) -> None:
    for i in range(size - 1, -1, -1):
        x[i] /= L[i, i]
        _subtract(x, x[i], L[i], i)


@helper
def _border(problem: Problem, state: State, j: int, size: int) -> float:
    """Write L's next row for column j, but for its diagonal, whose square is returned."""
    L, row = state.L, state.L[size]
    for i in range(size):
        row[i] = (problem.G[j, state.active[i]] - _dot(L[i], row, i)) / L[i, i]
    return problem.G[j, j] + problem.ridge[j] - _dot(row, row, size)


@helper
def _move(state: State, size: int, most: float) -> tuple[float, int]:
    """Add up to `most` times `target` to b, until a slope reaches 0. Returns how far, and its place or -1."""
    b, leaving = state.b, -1
    for i in range(size):
        j = state.active[i]
        if state.target[i] * state.sign[j] < 0 and -b[j] / state.target[i] <= most:
            most, leaving = max(0.0, -b[j] / state.target[i]), i
    for i in range(size if most < math.inf else 0):
        b[state.active[i]] += most * state.target[i]
    return most, leaving


@helper
def _remove(state: State, leaving: int, size: int) -> None:
    L, active = state.L, state.active
    state.b[active[leaving]] = state.sign[active[leaving]] = 0.0
    for i in range(leaving, size - 1):
        active[i] = active[i + 1]
        for j in range(i + 2):
            L[i, j] = L[i + 1, j]
    for i in range(leaving, size - 1):  # rotations restore the triangle
        length = math.hypot(L[i, i], L[i, i + 1])
        cos, sin = L[i, i] / length, L[i, i + 1] / length
        for r in range(i, size - 1):
            L[r, i], L[r, i + 1] = cos * L[r, i] + sin * L[r, i + 1], cos * L[r, i + 1] - sin * L[r, i]


@helper
def _worst(problem: Problem, state: State, size: int) -> int:
    """The inactive column that most breaks its condition, or -1. Of equals it is the first."""
    slack, found, worst, total = state.slack, -1, 0.0, 0.0
    for j in range(len(slack)):
        slack[j] = problem.c[j]
    for i in range(size):
        _subtract(slack, state.b[state.active[i]], problem.G[state.active[i]], len(slack))
        total += abs(state.b[state.active[i]])
    for j in range(len(slack)):
        excess = abs(slack[j]) - problem.penalty[j]
        if not state.sign[j] and excess > worst + problem.tolerance[j] + 1e-15 * total:
            found, worst = j, excess
    return found


@helper
def _enter(problem: Problem, state: State, j: int, size: int) -> int:
    """Make j active or, if the active columns span it, trade one of those for it. Returns their count."""
    square = _border(problem, state, j, size)
    if square < _DEPENDENT:
        for i in range(size):
            state.target[i] = -state.sign[j] * state.L[size, i]
        _back_substitute(state.L, state.target, size)
        excess = abs(state.slack[j]) - problem.penalty[j]
        step, leaving = _move(state, size, excess / square if square > 0 else math.inf)
        if step < math.inf:
            state.b[j] += step * state.sign[j]
        if leaving >= 0:
            _remove(state, leaving, size)
            return size - 1
    state.L[size, size], state.active[size], state.counts[ENTERING] = math.sqrt(max(square, 1e-16)), j, -1
    return size + 1


@kernel
def refactor(problem: Problem, state: State, start: int, stop: int) -> None:
    """These rows of L, for another ridge."""
    for i in range(start, stop):
        state.L[i, i] = math.sqrt(max(_border(problem, state, state.active[i], i), 1e-16))


@kernel
def advance(problem: Problem, state: State, steps: int) -> bool:
    """Take at most so many steps. True once b is the minimum."""
    b, sign, active, L, target, _, counts = state
    for _ in range(steps):
        size = counts[SIZE]
        counts[STEPS] += 1
        if counts[ENTERING] >= 0:
            counts[SIZE] = _enter(problem, state, counts[ENTERING], size)
            continue
        for i in range(size):
            j = active[i]
            target[i] = (problem.c[j] - problem.penalty[j] * sign[j] - _dot(L[i], target, i)) / L[i, i]
        _back_substitute(L, target, size)
        for i in range(size):
            target[i] -= b[active[i]]
        leaving = _move(state, size, 1.0)[1]
        if leaving >= 0:
            _remove(state, leaving, size)
            counts[SIZE] -= 1
            continue
        j = counts[ENTERING] = _worst(problem, state, size)
        if j < 0:
            return True
        sign[j] = math.copysign(1.0, state.slack[j])
    return False
