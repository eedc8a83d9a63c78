"""What a solver is given and gives back, and the default one."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from fastreg.sums.factor import RANK_TOL, Factor


class History(NamedTuple):
    """The path of a descent, from iteration 0. Long runs are thinned."""

    iteration: np.ndarray
    cost: np.ndarray
    params: np.ndarray


class Solution(NamedTuple):
    """Arrays have a last axis of responses, and mean what they do in a Factor."""

    params: np.ndarray
    lift: np.ndarray
    residual_norm: np.ndarray
    converged: bool = True
    iterations: int | None = None
    history: History | None = None


class Solver:
    """A way from the factored moments to coefficients. Aliased columns are held at 0."""

    @property
    def rank_tol(self) -> float:
        return RANK_TOL

    def run(self, factor: Factor) -> Solution:
        raise NotImplementedError


@dataclass(frozen=True)
class Cholesky(Solver):
    """The normal equations, solved directly. This is the default.

    tol : a column is aliased if the earlier ones leave less than this share of its spread.
    """

    tol: float = RANK_TOL

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not 0 <= self.tol < 1:
            raise ValueError(f"tol is {self.tol!r}. Use a number from 0 to below 1, such as R's 1e-7.")

    @property
    def rank_tol(self) -> float:
        return float(self.tol)

    def run(self, factor: Factor) -> Solution:
        return Solution(factor.params, factor.lift, factor.residual_norm)
