"""Rows of leverage next to 1. Their residuals and 1 - leverage cancel in float64, so they are set aside."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, exact_values, row_number
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.sums.precision import measure_extended
from fastreg.sums.refine import exact_influence
from fastreg.sums.sums import Sums

FAR = 0.999  # at most about one row for each parameter has more leverage


class FarRows(NamedTuple):
    weights: np.ndarray
    room: np.ndarray  # 1 - leverage, which is exactly 0 where the fit passes through the row
    residuals: np.ndarray  # (k, rows)
    whitened: np.ndarray  # (1 + p, rows)

    @property
    def blind(self) -> np.ndarray | None:
        """The directions that rows of leverage 1 decide alone."""
        exact = self.room == 0
        return (self.whitened * np.sqrt(self.weights))[:, exact] if exact.any() else None


def is_far(leverage: np.ndarray) -> np.ndarray:
    return (leverage > FAR) & (leverage < 2 - FAR)


def set_aside(batch: Batch, leverage: np.ndarray, residuals: np.ndarray) -> list[Batch]:
    """A copy of the far rows, if there are any. Their residuals become NaN, as if they were left out."""
    rows = np.flatnonzero(leverage > FAR)
    rows = rows[is_far(leverage[rows]) & ~np.isnan(residuals[0, rows])]
    if not len(rows):
        return []
    residuals[:, rows] = np.nan
    return [batch.take(rows)._replace(locate=row_number)]


def extended_sums(source: Source, estimate: Estimate) -> Sums:
    return estimate.sums if estimate.sums.extended else measure_extended(source)


def resolve(pieces: list[Batch], estimate: Estimate, sums: Sums) -> FarRows:
    """`sums` are the estimate's, in double-double."""
    factor = estimate.factor
    high, low = map(np.vstack, zip(*(exact_values(piece.X + piece.Y) for piece in pieces), strict=True))
    # The sums hold a long integer's last bits only if they could shift its column.
    low[abs(high - sums.means) > abs(sums.means) / 2] = 0
    weights = np.concatenate([piece.dense_weights() for piece in pieces])
    room, residuals, whitened = exact_influence(factor, sums, (high, low), weights)
    first = np.full(len(weights), factor.intercept / sums.root_weight)
    return FarRows(weights, room, residuals, np.vstack([first, whitened.T]))
