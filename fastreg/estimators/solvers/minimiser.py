"""Least squares by a general minimiser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg.estimators.estimate import Solution
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.estimators.solvers.problem import Problem, as_start
from fastreg.minimise.optim import check_method, optim
from fastreg.sums.factor import Factor
from fastreg.support.checks import check_count, check_positive
from fastreg.support.messages import warn


@dataclass(frozen=True)
class Optim(Solver):
    """Minimise the RSS with `optim`, on the standardised moments.

    method, maxit : as for `optim`.
    start, tol : as for `GradientDescent`.
    """

    method: str = "Nelder-Mead"
    start: Any = None
    maxit: int | None = None
    tol: float = 1e-8

    def __post_init__(self) -> None:
        check_method(self.method)
        check_positive("tol", self.tol)
        if self.maxit is not None:
            check_count("maxit", self.maxit)
        if self.start is not None:
            object.__setattr__(self, "start", as_start(self.start))

    def run(self, factor: Factor) -> Solution:
        problem = Problem(factor, standardise=True)
        u, calls = problem.start(self.start), 0
        for response, b in enumerate(problem.b if u.size else ()):
            result = optim(
                u[response], _excess, _slope, method=self.method, maxit=self.maxit, A=problem.A, b=b
            )
            u[response], calls = result.par, calls + result.counts.function
        converged = bool(problem.is_right(u, self.tol))
        if not converged:
            warn(f"{self.method} did not reach tol={self.tol:g} in {calls:,} evaluations. Use Cholesky().")
        return problem.solution(u, converged, calls)


def _excess(u: np.ndarray, A: np.ndarray, b: np.ndarray) -> float:
    """The RSS less its minimum, which would hide the last eight digits of u."""
    residual = A @ u - b
    return float(residual @ residual)


def _slope(u: np.ndarray, A: np.ndarray, b: np.ndarray) -> np.ndarray:
    return 2 * (A @ u - b) @ A
