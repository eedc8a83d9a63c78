"""The lasso and the elastic net."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from fastreg.estimators.estimate import PENALTY, Estimate, Solution
from fastreg.kernels import buffers
from fastreg.kernels import lasso as kernels
from fastreg.sums.combinations import mean_residuals, residual_norms
from fastreg.sums.eliminate import diagonal_factor
from fastreg.sums.sums import Sums
from fastreg.support.checks import check_number
from fastreg.support.messages import listing
from fastreg.support.records import Record, read_value
from fastreg.support.threads import checkpoint

NAME = "lasso"
PATH_LENGTH, PATH_RATIO = 100, 1e-3  # as in scikit-learn
_LEAST_L1_RATIO = 1e-3  # for the grid: no penalty takes a ridge's slopes to 0
_TOLERANCE = 1e-12  # of the largest useful penalty
_CALL_PRODUCTS = 1 << 27


@dataclass(frozen=True)
class Lasso:
    """Minimise RSS / 2W + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|^2), W being the total weight.

    alpha : by default, the one of a path of 100 with the least cross-validated error.
    standardize : whether b is measured in units of each column's standard deviation.
    """

    alpha: float | None = None
    _: KW_ONLY
    l1_ratio: float = 1.0
    standardize: bool = True

    def __post_init__(self) -> None:
        if self.alpha is not None:
            alpha = check_number(
                "alpha", self.alpha, lambda alpha: 0 <= alpha < math.inf, "a finite number, 0 or more"
            )
            object.__setattr__(self, "alpha", alpha)
        ratio = check_number("l1_ratio", self.l1_ratio, lambda ratio: 0 <= ratio <= 1, "a number from 0 to 1")
        object.__setattr__(self, "l1_ratio", ratio)
        if not isinstance(self.standardize, bool | np.bool_):
            raise TypeError(f"standardize is {self.standardize!r}. Use True or False.")


class Standardised:
    """The problem on columns of unit norm, which keeps the solver's numbers near 1."""

    def __init__(self, sums: Sums, penalty: Lasso, *, intercept: bool) -> None:
        if sums.schema.k > 1:
            raise ValueError(
                f"penalty takes one response, and there are {sums.schema.k}. Fit them one at a time."
            )
        about, self.l1_ratio, self.steps = sums if intercept else sums.about_origin(), penalty.l1_ratio, 0
        correlations, sizes = about.correlations(), about.norms / sums.root_weight
        self.G, self.c, self.y_size = correlations[:-1], correlations[-1], sizes[-1] or 1.0
        self.sizes, spreads = np.where(sizes[:-1] > 0, sizes[:-1], 1.0), sums.norms[:-1] / sums.root_weight
        # What the penalty sees of a unit of each column's slope.
        self.prices = (
            np.where(spreads > 0, spreads, self.sizes) if penalty.standardize else 1.0
        ) / self.sizes
        self.largest = float((abs(self.c) / self.prices).max(initial=0))

    def grid(self, length: int = PATH_LENGTH, ratio: float = PATH_RATIO) -> np.ndarray:
        """From the least alpha that keeps no column, downwards."""
        top = self.largest * self.y_size / (self.l1_ratio or _LEAST_L1_RATIO)
        return np.geomspace(top, top * ratio, length) if top else np.full(length, np.finfo(float).resolution)

    def path(self, alphas: np.ndarray) -> np.ndarray:
        """(alphas, p): the slopes. Each solution starts from the one before, so the alphas should fall."""
        return (
            np.array(list(self._solutions(alphas))).reshape(len(alphas), len(self.c))
            / self.sizes
            * self.y_size
        )

    def gap(self, slopes: np.ndarray, alpha: float) -> float:
        """The duality gap of a problem that is not standardised: a bound on what the objective could lose."""
        b, l1, l2 = slopes * self.sizes, alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
        slack = self.c * self.y_size - np.einsum("ij,j->i", self.G, b)
        gradient = slack * self.sizes - l2 * slopes
        if not l1:
            return float(gradient @ gradient / (2 * l2))
        share = min(1.0, l1 / max(abs(gradient).max(initial=0), l1))
        squares = self.y_size**2 - b @ (self.c * self.y_size + slack) + l2 * slopes @ slopes
        return max(
            0.0, float((1 - share) ** 2 * squares / 2 + l1 * abs(slopes).sum() - share * slopes @ gradient)
        )

    def _solutions(self, alphas: np.ndarray) -> Iterator[np.ndarray]:
        p, zeros = len(self.c), buffers.zeros
        self.steps = 0
        counts, step = np.array([0, 0, -1], np.int64), _CALL_PRODUCTS // (p * p + 1) + 1
        state = kernels.State(
            zeros(p), zeros(p), zeros(p, np.int64), zeros((p, p + 1)), zeros(p), zeros(p), counts
        )
        tolerance = _TOLERANCE * np.minimum(self.largest * self.prices, 1.0)
        with np.errstate(over="ignore"):
            penalties = np.outer(alphas * self.l1_ratio / self.y_size, self.prices)
            ridges = np.minimum(np.outer(alphas * (1 - self.l1_ratio), self.prices) * self.prices, 1e300)
        for alpha, penalty, ridge in zip(alphas.tolist(), penalties, ridges, strict=True):
            problem = kernels.Problem(self.G, self.c, penalty, ridge, tolerance)
            size, limit = int(counts[kernels.SIZE]), self.steps + 200 * p + 1000
            for top in range(0, size if self.l1_ratio < 1 else 0, step):
                kernels.refactor(problem, state, top, min(top + step, size))
            while not kernels.advance(problem, state, min(step, 1000)):
                checkpoint()
                if counts[kernels.STEPS] > limit:
                    raise ValueError(
                        f"alpha={alpha:g} is too small for columns this collinear. Use a larger one."
                    )
            self.steps = int(counts[kernels.STEPS])
            yield state.b.copy()


class ElasticNet(NamedTuple):
    intercept: bool
    penalty: Lasso  # by the time of `estimate`, it has an alpha

    @property
    def ridge(self) -> float:
        return 0.0

    @property
    def solver(self) -> None:
        return None

    def estimate(self, sums: Sums) -> Estimate:
        problem = Standardised(sums, self.penalty, intercept=self.intercept)
        return self.with_slopes(sums, problem.path(np.array([self.penalty.alpha]))[0])

    def with_slopes(self, sums: Sums, slopes: np.ndarray) -> Estimate:
        level, params = mean_residuals(sums, slopes[:, None]), np.append(0.0, slopes)[:, None]
        params[0], lift = (level, 0 * level) if self.intercept else (0.0, -level)
        solution = Solution(params, lift, residual_norms(sums, params[1:], intercept=self.intercept))
        factor, used = (
            diagonal_factor(sums, intercept=self.intercept),
            int(np.count_nonzero(slopes)) + self.intercept,
        )
        return Estimate(
            factor, solution, used, "a lasso's estimates are biased, and it chose its own columns", PENALTY
        )

    def notes(self, estimate: Estimate) -> list[str]:
        names, penalty = estimate.sums.schema.predictor_names, self.penalty
        kept = [names[j] for j in np.flatnonzero(estimate.solution.params[1:, 0])]
        units = "standardised" if penalty.standardize else "raw"
        kind = "Lasso" if penalty.l1_ratio == 1 else f"Elastic net (l1_ratio {penalty.l1_ratio:g})"
        return [
            f"{kind} penalty: alpha = {penalty.alpha:.4g}, on {units} columns",
            f"Kept {len(kept)} of {len(names)} columns" + (f": {listing(kept, 100)}" if kept else ""),
        ]

    def to_record(self) -> Record:
        penalty = self.penalty
        options = {
            "alpha": penalty.alpha,
            "l1_ratio": penalty.l1_ratio,
            "standardize": bool(penalty.standardize),
        }
        return {"name": NAME, "intercept": self.intercept, **options}

    @classmethod
    def from_record(cls, record: Record) -> ElasticNet:
        penalty = Lasso(
            read_value(record, "alpha", float), l1_ratio=record["l1_ratio"], standardize=record["standardize"]
        )
        return cls(read_value(record, "intercept", bool), penalty)
