"""The Cholesky factor of the sums, from which every solver and statistic starts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastreg.kernels.cholesky import FACTS, LIFT, NORM, RESIDUAL, SUSPECT, TOLERANCE
from fastreg.sums.sums import Sums
from fastreg.sums.triangles import inverse_transposed
from fastreg.support.linear import norm
from fastreg.support.records import Record, read_array, read_rows, read_value

_RECORDED = {"norm": NORM, "residual": RESIDUAL, "lift": LIFT, "tolerance": TOLERANCE, "suspect": SUSPECT}


class Elimination(NamedTuple):
    """What factoring leaves, in the data's units. kernels/cholesky.py has the layout."""

    stacked: np.ndarray  # the rows of L, the effects, the whitened means and, if it was made too, U
    facts: np.ndarray
    params: np.ndarray
    kept: int
    suspects: int


class Factor:
    """R'R = X'X + ridge I, for weighted X, centred if there is an intercept. All is in the data's units.

    An aliased column has a zero row in R, and a zero row and column in U.
    """

    __slots__ = ("_inverse", "elimination", "intercept", "kept", "p", "params", "ridge", "sums")

    def __init__(self, sums: Sums, intercept: bool, ridge: float, elimination: Elimination) -> None:
        self.sums, self.intercept, self.ridge, self.elimination = sums, intercept, ridge, elimination
        self._inverse: np.ndarray | None = None
        self.p, self.kept = sums.schema.p, elimination.kept
        # (1 + p, k): the least-squares intercepts (or zeros), then the slopes.
        self.params = elimination.params

    @property
    def R(self) -> np.ndarray:
        return self.elimination.stacked[: self.p, : self.p].T

    @property
    def U(self) -> np.ndarray:
        """The inverse of R. On wide data it costs as much as R did, so it waits until it is needed."""
        made = self._eliminated_inverse
        if made is not None:
            return made
        if self._inverse is None:
            L, aliased, scales = self.R.T, self.aliased, self.sums.scales[: self.p, None]
            is_scaled = (scales != 1).any()  # then products across columns could overflow
            if aliased.any() or is_scaled:
                L = L * scales
                L[aliased, aliased] = 1.0
            inverse = inverse_transposed(L)
            inverse[:, aliased] = 0.0
            if is_scaled:
                inverse *= scales
            self._inverse = inverse
        return self._inverse

    @property
    def _eliminated_inverse(self) -> np.ndarray | None:
        rows = self.elimination.stacked[self.p + self.sums.schema.k + 1 :, : self.p]
        return rows if len(rows) == self.p else None

    @property
    def effects(self) -> np.ndarray:
        """(p, k): the responses along the orthonormal columns XU."""
        return self.elimination.stacked[self.p : self.p + self.sums.schema.k, : self.p].T

    @property
    def whitened_means(self) -> np.ndarray:
        return self.elimination.stacked[self.p + self.sums.schema.k, : self.p]

    @property
    def norms(self) -> np.ndarray:
        """Of the predictors, then of the responses."""
        return self.elimination.facts[NORM]

    @property
    def pivots(self) -> np.ndarray:
        """The norm of what the earlier predictors leave of each."""
        return self.elimination.facts[RESIDUAL, : self.p]

    @property
    def aliased(self) -> np.ndarray:
        return self.pivots == 0

    @property
    def suspect(self) -> list[int]:
        """The kept predictors of which the earlier ones leave nothing but rounding."""
        if not self.elimination.suspects:
            return []
        return np.flatnonzero(
            ~self.aliased & (self.pivots < self.elimination.facts[SUSPECT, : self.p])
        ).tolist()

    @property
    def residual_norm(self) -> np.ndarray:
        return self.elimination.facts[RESIDUAL, self.p :]

    @property
    def lift(self) -> np.ndarray:
        """The fitted values at the means, less the responses' means."""
        return self.elimination.facts[LIFT, self.p :]

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or a column of ones added by hand that serves as one."""
        return self.intercept or bool((self.sums.constant & ~self.aliased).any())

    def amplification(self) -> float:
        """How much whitening can magnify the rounding of the columns."""
        return float(np.linalg.norm(norm(self.U, 1) * self.norms[: self.p]))

    def null_space(self) -> tuple[np.ndarray, np.ndarray]:
        """For each aliased column, a combination of columns that is next to 0, and a bound on its norm.

        The combinations are (p, aliased): the column less its regression on the kept ones.
        """
        aliased, norms = self.aliased, self.norms[: self.p]
        along = self.R[:, aliased]
        null = -(self.U @ along)
        null[aliased] = np.eye(self.p - self.kept)
        own_error = 2.0**-48 * (norms @ abs(self.U)) @ abs(along)
        return null, self.elimination.facts[TOLERANCE, : self.p][aliased] + own_error

    def minimum_norm(self) -> np.ndarray:
        """Parameters that fit as `params` do, with the shortest slopes."""
        if self.kept == self.p:
            return self.params
        null, norms, aliased = self.null_space()[0], self.norms[: self.p], self.aliased
        rounding_noise = abs(null) * norms[:, None] <= 1e-13 * norms[aliased]
        null[rounding_noise & ~aliased[:, None]] = 0
        basis, params = np.linalg.qr(null)[0], self.params.copy()
        step = basis @ (basis.T @ params[1:])
        params[1:] -= step
        if self.intercept:
            params[0] += self.sums.means[: self.p] @ step
        return params

    def to_record(self) -> Record:
        return {
            "intercept": self.intercept,
            "ridge": self.ridge,
            "params": self.params,
            "lower": self.R.T,
            "inverse": self._eliminated_inverse,
            "effects": self.effects,
            "whitened_means": self.whitened_means,
            **{name: self.elimination.facts[row] for name, row in _RECORDED.items()},
        }

    @classmethod
    def from_record(cls, record: Record, sums: Sums) -> Factor:
        p, k = sums.schema[:2]
        facts = read_rows(record, _RECORDED, FACTS, p + k)
        parts = [read_array(record, "lower", p, p), read_array(record, "effects", p, k).T]
        parts.append(read_array(record, "whitened_means", p))
        if record["inverse"] is not None:
            parts.append(read_array(record, "inverse", p, p))
        kept = int(np.count_nonzero(facts[RESIDUAL, :p]))
        suspects = int(np.count_nonzero((facts[RESIDUAL] > 0) & (facts[RESIDUAL] < facts[SUSPECT])))
        elimination = Elimination(
            np.vstack(parts), facts, read_array(record, "params", p + 1, k), kept, suspects
        )
        return cls(
            sums, read_value(record, "intercept", bool), read_value(record, "ridge", float), elimination
        )
