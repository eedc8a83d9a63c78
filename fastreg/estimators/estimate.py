"""What an estimator is, and what it gives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from fastreg.estimators.maps import Maps
from fastreg.sums.factor import Factor
from fastreg.sums.sums import Sums
from fastreg.support.records import Record, read_array, read_optional, read_value, require

if TYPE_CHECKING:
    from fastreg.estimators.solvers.cholesky import Solver


PENALTY = "a lasso penalty"  # as `indirect`. The factor then holds only the columns' norms.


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


@dataclass
class Estimate:
    """Parameters, with what inference needs to know of them.

    factor : of the columns whose products with the residuals are the scores.
    used : the degrees of freedom that the parameters took, absorbed ones included.
    bias : why tests of these parameters do not hold, if they do not.
    indirect : what stands between the factor's columns and the user's, so that leverage is not known.
    total_norm : of each response about its mean, if effects were absorbed from it.
    nested : those of `used` that clustered errors do not count.
    """

    factor: Factor
    solution: Solution
    used: int
    bias: str | None = None
    indirect: str | None = None
    total_norm: np.ndarray | None = None
    nested: int = 0

    def require_leverage(self, purpose: str) -> None:
        if self.indirect:
            raise ValueError(
                f"{purpose} needs each row's leverage, which a fit with {self.indirect} does not have. "
                "Leave it out, or fit without them."
            )

    @property
    def is_sparse(self) -> bool:
        return self.indirect == PENALTY

    @property
    def sums(self) -> Sums:
        return self.factor.sums

    @property
    def params(self) -> np.ndarray:
        """With no place for the intercept if there is none."""
        return self.solution.params if self.factor.intercept else self.solution.params[1:]

    @property
    def coordinates(self) -> np.ndarray:
        """Which whitened coordinates are in use."""
        return np.append(self.factor.intercept, ~self.factor.aliased)

    @property
    def df_residual(self) -> int:
        return max(0, self.sums.nobs - self.used)

    @property
    def obstacle(self) -> str | None:
        """Why there are no standard errors, if there are none."""
        return self.bias or (None if self.df_residual else "no residual degrees of freedom are left")

    @property
    def sigma(self) -> np.ndarray:
        return self.solution.residual_norm / np.sqrt(self.df_residual or np.nan)

    @cached_property
    def maps(self) -> Maps:
        return Maps(self.factor, self.solution.params, self.solution.lift)

    def to_record(self) -> Record:
        solution, history = self.solution, self.solution.history
        return {
            "factor": self.factor.to_record(),
            "params": solution.params,
            "lift": solution.lift,
            "residual_norm": solution.residual_norm,
            "converged": solution.converged,
            "iterations": solution.iterations,
            "history": history
            and {"iteration": history.iteration, "cost": history.cost, "params": history.params},
            "used": self.used,
            "bias": self.bias,
            "indirect": self.indirect,
            "total_norm": self.total_norm,
            "nested": self.nested,
        }

    @classmethod
    def from_record(cls, record: Record, sums: Sums) -> Estimate:
        factor, (p, k), history = Factor.from_record(record["factor"], sums), sums.schema[:2], None
        if (path := record["history"]) is not None:
            steps = len(path["iteration"])
            history = History(
                read_array(path, "iteration", steps).astype(np.int64),
                read_array(path, "cost", steps, k),
                read_array(path, "params", steps, p + factor.intercept, k),
            )
        solution = Solution(
            read_array(record, "params", p + 1, k),
            read_array(record, "lift", k),
            read_array(record, "residual_norm", k),
            read_value(record, "converged", bool),
            read_optional(record, "iterations", int),
            history,
        )
        used = read_value(record, "used", int)
        require(0 <= used < 2**63, "degrees of freedom")
        return cls(
            factor,
            solution,
            used,
            read_optional(record, "bias", str),
            read_optional(record, "indirect", str),
            None if record["total_norm"] is None else read_array(record, "total_norm", k),
            read_value(record, "nested", int),
        )


class Estimator(Protocol):
    @property
    def intercept(self) -> bool: ...

    @property
    def ridge(self) -> float: ...

    @property
    def solver(self) -> Solver | None: ...

    def estimate(self, sums: Sums) -> Estimate: ...

    def notes(self, estimate: Estimate) -> list[str]:
        """Lines for the summary."""

    def to_record(self) -> Record: ...
