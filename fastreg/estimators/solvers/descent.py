"""Batch gradient descent, iterated on the moments so that a step's cost does not depend on the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg.estimators.estimate import History, Solution
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.estimators.solvers.problem import Problem, as_start
from fastreg.kernels import buffers
from fastreg.kernels.descent import descend
from fastreg.sums.factor import Factor
from fastreg.support.blas import singular_values
from fastreg.support.checks import check_count, check_positive
from fastreg.support.messages import warn

_ALL_KEPT = 2000  # iterations recorded one by one; after that, records are 1% apart
_MOST_ITERATIONS, _MOST_WORK = 2_000_000, 1e10  # when `iterations` is not given
_DIVERGING_STEPS = 12
_CALL_WORK = 2e8  # multiply-adds between looks at Ctrl-C


class DivergenceError(ValueError):
    """`alpha` is too large. `history` has the first steps, which `plot.descent(error)` draws."""

    factor: Factor
    history: History


@dataclass(frozen=True)
class GradientDescent(Solver):
    """Minimise the cost, RSS / 2n, by gradient descent.

    With `alpha`, this is the textbook method on the raw columns, with all parameters updated together.
    Without it, the columns are standardised, the step is chosen, and Nesterov's momentum is added.

    alpha : the step size.
    iterations : with `alpha`, exactly this many steps are taken. Without it, at most this many.
    tol : converged means that every parameter is within this of the exact solution, relative to the larger
        of its size and spread(y) / spread(x).
    start : the first parameters, ordered as `Fit.params`. With `alpha` the default is zeros.
    """

    alpha: float | None = None
    iterations: int | None = None
    tol: float = 1e-10
    start: Any = None

    def __post_init__(self) -> None:
        check_positive("tol", self.tol)
        if self.alpha is not None:
            check_positive("alpha", self.alpha)
        if self.iterations is not None:
            check_count("iterations", self.iterations)
        if self.start is not None:
            object.__setattr__(self, "start", as_start(self.start))

    def run(self, factor: Factor) -> Solution:
        problem = Problem(factor, standardise=self.alpha is None)
        A, b, theta = problem.A, problem.b, problem.start(self.start)
        try:
            alpha, momentum = self._pace(A)
        except DivergenceError as error:
            error.factor, error.history = factor, self._first_steps(problem, theta)
            raise
        step_work = len(b) * (len(A) + 4) ** 2
        limit = int(self.iterations or min(_MOST_ITERATIONS, max(10_000, _MOST_WORK / step_work)))
        counted = self.alpha is not None and self.iterations is not None
        At, ahead, work = np.ascontiguousarray(A.T), theta.copy(), buffers.empty((2, len(A)))
        marks, paths = [np.zeros(1, int)], [theta[None].copy()]
        for group in _records(limit, max(1, int(_CALL_WORK / step_work)), limit if counted else 32):
            path = buffers.empty((len(group), *theta.shape))
            descend(
                A, At, b, alpha, momentum, np.diff(group, prepend=marks[-1][-1]), theta, ahead, work, path
            )
            right = [] if counted else np.flatnonzero(problem.is_right(path, self.tol)).tolist()
            end = right[0] + 1 if right else None
            marks.append(group[:end])
            paths.append(path[:end])
            if end:
                break
        last, iterations = paths[-1][-1], int(marks[-1][-1])
        converged = bool(problem.is_right(last, self.tol))
        if not (converged or counted):
            warn(
                f"Gradient descent did not reach tol={self.tol:g} in {iterations:,} iterations. "
                "Use Cholesky()."
            )
        return problem.solution(last, converged, iterations, (np.concatenate(marks), np.concatenate(paths)))

    @np.errstate(all="ignore")
    def _first_steps(self, problem: Problem, theta: np.ndarray) -> History:
        """While they are finite."""
        A, steps = problem.A, np.arange(_DIVERGING_STEPS + 1)
        path, work = buffers.empty((len(steps), *theta.shape)), buffers.empty((2, len(A)))
        descend(
            A,
            np.ascontiguousarray(A.T),
            problem.b,
            float(self.alpha or 0),
            0.0,
            np.minimum(steps, 1),
            theta,
            theta.copy(),
            work,
            path,
        )
        history = problem.solution(path[0], converged=False, iterations=0, path=(steps, path)).history
        assert history is not None
        return History(*(part[(history.cost < 1e150).all(axis=1) | (steps == 0)] for part in history))

    def _pace(self, A: np.ndarray) -> tuple[float, float]:
        """The step size and the momentum."""
        if not len(A):
            return 1.0, 0.0
        singular = singular_values(A)
        largest, least = float(singular[0]), float(singular[-1])
        if self.alpha is None:
            return 1 / largest**2, (largest - least) / (largest + least)
        stable = 2 / largest / largest
        if self.alpha >= stable:
            raise DivergenceError(
                f"alpha={self.alpha:g} diverges on this data: the largest stable alpha is "
                f"{stable * (1 - 6e-4):.4g}. "  # rounded down
                "Use a smaller one, or GradientDescent() to have it chosen."
            )
        return float(self.alpha), 0.0


def _records(limit: int, most_steps: int, first_steps: int) -> Iterator[np.ndarray]:
    """The iterations to record, in groups that each make one kernel call."""
    thinned = math.ceil(100 * math.log(max(1, limit / _ALL_KEPT)))
    later = np.geomspace(_ALL_KEPT, max(limit, _ALL_KEPT), thinned + 1)[1:].round().astype(np.int64)
    marks, done = np.append(np.arange(1, min(limit, _ALL_KEPT) + 1), later), 0
    while len(marks):
        count = max(
            1, int(np.searchsorted(marks, done + min(most_steps, max(first_steps, done)), side="right"))
        )
        yield marks[:count]
        marks, done = marks[count:], marks[count - 1]
