"""The direct solver, and what all solvers have in common."""

from __future__ import annotations

from dataclasses import dataclass

from fastreg.estimators.estimate import Solution
from fastreg.sums.eliminate import RANK_TOL
from fastreg.sums.factor import Factor
from fastreg.support.checks import check_number


@dataclass(frozen=True)
class Solver:
    """A way from the factored sums to coefficients. Aliased columns are held at 0."""

    @property
    def rank_tol(self) -> float:
        return RANK_TOL

    def run(self, factor: Factor) -> Solution:
        raise NotImplementedError


@dataclass(frozen=True)
class Cholesky(Solver):
    """The normal equations, solved directly. This is the default.

    tol : a column is aliased if the earlier ones leave less than this share of its spread. With 0, columns
        that were rounded to a few digits are taken as they are, too.
    """

    tol: float = RANK_TOL

    def __post_init__(self) -> None:
        check_number(
            "tol", self.tol, lambda tol: 0 <= tol < 1, "a number from 0 to below 1, such as R's 1e-7"
        )

    @property
    def rank_tol(self) -> float:
        return float(self.tol)

    def run(self, factor: Factor) -> Solution:
        return Solution(factor.params, factor.lift, factor.residual_norm)
