"""Least squares and ridge."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from fastreg.estimators.estimate import Estimate
from fastreg.estimators.solvers.cholesky import Cholesky, Solver
from fastreg.estimators.solvers.descent import GradientDescent
from fastreg.estimators.solvers.minimiser import Optim
from fastreg.sums.eliminate import ROUNDED_TOL, factorise
from fastreg.sums.sums import Sums
from fastreg.support.records import Record, read_value, require

NAME = "least squares"
RIDGE_BIAS = "ridge estimates are biased"
_SOLVERS = {"Cholesky": Cholesky, "GradientDescent": GradientDescent, "Optim": Optim}


class LeastSquares(NamedTuple):
    intercept: bool
    ridge: float
    solver: Solver
    rounded_tol: float = ROUNDED_TOL

    @property
    def rule(self) -> tuple[float, float]:
        """For aliasing columns; see kernels/cholesky.py."""
        tol = self.solver.rank_tol
        return tol, self.rounded_tol if tol else 0.0

    def estimate(self, sums: Sums) -> Estimate:
        factor = factorise(sums, intercept=self.intercept, ridge=self.ridge, rule=self.rule)
        solution, bias = self.solver.run(factor), None
        if self.ridge:
            bias = RIDGE_BIAS
        elif not solution.converged:
            bias = "the solver stopped short of the least-squares solution"
        return Estimate(factor, solution, factor.kept + self.intercept, bias)

    def notes(self, estimate: Estimate) -> list[str]:
        factor, iterations, notes = estimate.factor, estimate.solution.iterations, []
        if self.ridge:
            notes.append(f"Ridge penalty: {self.ridge:g}")
        if iterations is not None:
            notes.append(f"Solver: {type(self.solver).__name__}, {iterations} iterations")
        near = ~factor.aliased & (factor.pivots < ROUNDED_TOL * factor.norms[: factor.p])
        near[factor.suspect] = True
        if near.any():
            names = np.array(estimate.sums.schema.predictor_names)[near]
            notes.append(f"Nearly collinear with earlier columns: {', '.join(names)}")
        return notes

    def to_record(self) -> Record:
        # A solver's fields are its public arguments.
        options = {name: _plain(value) for name, value in dataclasses.asdict(self.solver).items()}
        solver = {"name": type(self.solver).__name__, "options": options}
        return {
            "name": NAME,
            "intercept": self.intercept,
            "ridge": self.ridge,
            "solver": solver,
            "rounded_tol": self.rounded_tol,
        }

    @classmethod
    def from_record(cls, record: Record) -> LeastSquares:
        solver = _SOLVERS[record["solver"]["name"]](**record["solver"]["options"])
        intercept, ridge = read_value(record, "intercept", bool), read_value(record, "ridge", float)
        require(ridge >= 0, "ridge")
        return cls(intercept, ridge, solver, read_value(record, "rounded_tol", float))


PLAIN = LeastSquares(intercept=True, ridge=0.0, solver=Cholesky())


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
