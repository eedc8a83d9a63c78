"""Conjugate gradients for the effects of all columns at once."""

from __future__ import annotations

import itertools

import numpy as np

from fastreg.absorb.system import System
from fastreg.data.key import grown
from fastreg.kernels import buffers, effects, sampled
from fastreg.kernels.sampled import DONE, EDGES, LIMIT
from fastreg.support.progress import Status

# The effects' error, over what they leave of a column, and at the least over its spread. The slopes' error
# is the square of that, but residuals and robust errors feel it in full.
TOLERANCE, FINEST = 1e-9, 1e-13
_STALLED = 0.25  # the diagonal is enough while each step leaves under this share of the squared error
_PATIENCE = 500  # steps with no new best
_NEAR_ENOUGH = 1e4  # times the goal, where rounding stops a column from getting closer


class _Preconditioner:
    """The diagonal at first. Once `strengthened`, a sampled factor for the second largest key."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.factor: tuple[np.ndarray, np.ndarray, effects.Meetings] | None = None

    def __call__(self, residual: np.ndarray, out: np.ndarray) -> None:
        effects.scale_rows(residual, self.system.inverse, out)
        if self.factor is not None:
            size = len(self.factor[0])
            out[:size] = residual[:size]
            effects.solve_factored(*self.factor, out)

    def strengthen(self) -> None:
        system = self.system
        table, size = system.tables[system.largest], system.sizes[system.others[0]]
        heads, degrees, state = (
            np.full(size, -1, np.int32),
            np.zeros(size, np.int32),
            np.zeros(sampled.STATE, np.int64),
        )
        links, weights = buffers.empty((4 * size, 2), np.int32), buffers.empty(4 * size)
        star = buffers.empty(size, np.int32), buffers.empty(size), buffers.empty(size)

        def graph() -> sampled.Graph:
            """With room for the most that one step can add."""
            nonlocal links, weights
            used = int(state[EDGES])
            room = used + max(used // 2, 2 * system.size, 2 * int(degrees.max()))
            if room >= 2**31:
                raise ValueError("Too many levels meet for the effects to be solved. Absorb fewer keys.")
            links, weights = grown(links, used, room), grown(weights, used, room)
            return heads, degrees, links, weights

        while state[DONE] < len(table[0]) - 1:
            sampled.eliminate_levels(table, graph(), star, state)
        state[DONE], state[LIMIT] = 0, 2
        places, waiting = np.full(size, -1, np.int32), np.arange(size, dtype=np.int32)
        order, pivots, starts = (
            buffers.empty(size, np.int32),
            buffers.empty(size),
            buffers.zeros(size + 1, np.int64),
        )
        index, shares = np.empty(0, np.int32), np.empty(0)
        while state[DONE] < size:
            used = int(starts[state[DONE]])
            room = used + max(int(state[EDGES]) // 2, int(degrees.max()))
            index, shares = grown(index, used, room), grown(shares, used, room)
            sampled.eliminate_vertices(
                graph(), star, places, waiting, state, order, pivots, (starts, index, shares)
            )
        self.factor = order, pivots, (starts, index, shares)


def solve(
    system: System, b: np.ndarray, left: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The other keys' effects, and for each column the squared error that may remain in its fit.

    left : each column's sum of squares once the largest key is taken out.
    floors : the squared errors that are always fine enough.
    """
    x, z, d = (buffers.aligned_zeros(*b.shape) for _ in range(3))
    precondition, residual, ones = _Preconditioner(system), b, np.ones(b.shape[1])
    active, best, since_best = ones > 0, np.full(len(ones), np.inf), np.zeros(len(ones), int)
    before, left = best.copy(), left.copy()
    with Status() as status:
        for step in itertools.count():
            precondition(residual, z)
            error, goals = _dots(residual, z), np.maximum(TOLERANCE**2 * left, floors)
            since_best, best = np.where(error < best, 0, since_best + 1), np.minimum(error, best)
            active &= (error > goals) & ~((best < _NEAR_ENOUGH * goals) & (error > _NEAR_ENOUGH * best))
            if not active.any():
                return x, np.maximum(abs(error), goals)
            if since_best[active].max() > _PATIENCE:
                raise ValueError(
                    f"The effects did not converge in {step:,} steps. If the weights are very uneven, "
                    "leave out the lightest rows. Otherwise absorb fewer keys."
                )
            if precondition.factor is None and (error > _STALLED * before)[active].any():
                precondition.strengthen()
                before, best = np.full(len(ones), np.inf), np.full(len(ones), np.inf)
                continue
            effects.mix(d, _ratio(error, before, active), z, ones)
            product = system.apply(d)
            length = _ratio(error, _dots(d, product), active)
            effects.mix(x, ones, d, length)
            effects.mix(residual, ones, product, -length)
            before, left = error, left - length * error
            distance = np.sqrt(_ratio(error, goals, active).max())
            status.show(f"Absorbing: step {step + 1:,}, error {distance:.0e} times the goal")
    raise AssertionError("the count never ends")


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = buffers.zeros(a.shape[1])
    effects.dot_columns(a, b, out)
    return out


def _ratio(a: np.ndarray, b: np.ndarray, active: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=active & (b > 0))
