"""Heteroskedasticity-consistent and clustered covariances, in one more pass.

The sums are made in whitened coordinates, where the sandwich's bread is the identity.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, Schema
from fastreg.data.columns import Numbering, as_labels
from fastreg.data.source import Source
from fastreg.estimators.model import Model, squares, weights_of
from fastreg.sources.arrays import Arrays
from fastreg.sums.factor import factorise
from fastreg.sums.precision import measure, measure_batch
from fastreg.sums.sums import Moments, absorb_each

KINDS = ("HC0", "HC1", "HC2", "HC3")
FULL_LEVERAGE = 1 - 1e-10  # such a row is fitted exactly, so its residual is only rounding


class Robust(NamedTuple):
    kind: str
    roots: np.ndarray  # (k, 1 + p, 1 + p): sigma^2 S S' is the covariance in whitened coordinates
    clusters: int | None


def choose_kind(se: str | None, clustered: bool) -> str | None:
    if se is not None and se not in KINDS:
        raise ValueError(
            f"se is {se!r}. Use None for classical errors, or one of {', '.join(map(repr, KINDS))}."
        )
    if clustered and se in ("HC2", "HC3"):
        raise ValueError(f'se="{se}" cannot be clustered. Leave se out, or use "HC0" or "HC1".')
    return se or ("HC1" if clustered else None)


def estimate(
    source: Source, model: Model, sigma: np.ndarray, kind: str, clustered: bool, n: int, df: int
) -> Robust:
    unit = np.where(sigma > 0, sigma, 1.0)  # dividing by it keeps the squares in range
    if not clustered:
        parts = source.fold(partial(_meat, model, unit, kind), absorb_each)
        return Robust(kind, _roots(parts, n / df if kind == "HC1" else 1), None)
    scores = source.fold(partial(_ClusterScores, model, unit), _ClusterScores.absorb)
    count = len(scores.slots)
    if count < 2:
        raise ValueError("cluster has only one value among the rows used, and needs at least two.")
    parts = [measure(Arrays(totals)) for totals in scores.totals[:count].swapaxes(0, 1)]
    return Robust(kind, _roots(parts, count / (count - 1) * ((n - 1) / df if kind == "HC1" else 1)), count)


def _scores(model: Model, unit: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Whitened rows, and weighted residuals that are NaN in rows which the fit left out."""
    residuals = model.residuals(batch)
    residuals /= unit[:, None]
    q = model.whiten(batch)
    if batch.weights is not None:
        weights = weights_of(batch)
        residuals *= np.where(weights > 0, weights, np.nan)
        q[:, weights == 0] = 0  # such a row may hold a placeholder large enough to overflow
    return q, residuals


def _meat(model: Model, unit: np.ndarray, kind: str, batch: Batch) -> list[Moments]:
    q, residuals = _scores(model, unit, batch)
    weights = residuals * residuals
    if kind in ("HC2", "HC3"):
        leverage = squares(q) * weights_of(batch)
        room = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf)
        weights /= room if kind == "HC2" else room * room
    schema = Schema(len(q), 0)
    return [measure_batch(Batch(schema, batch.rows, (q.T,), (), w, drop=True)) for w in weights]


def _roots(scores: list[Moments], scale: float) -> np.ndarray:
    """For each response, a square root of the scores' uncentred products, times `scale`."""
    return np.array([factorise(moments, False, 0.0, 0.0).R.T for moments in scores]) * np.sqrt(scale)


class _ClusterScores:
    """Each cluster's total score. `totals` is (clusters, k, 1 + p), with room to grow."""

    def __init__(self, model: Model, unit: np.ndarray, batch: Batch) -> None:
        q, residuals = _scores(model, unit, batch)
        labels = as_labels(batch.keys[0])
        spare = len(labels.levels)  # gathers the rows that were left out
        codes = np.where(np.isnan(residuals[0]), spare, labels.codes)
        used = np.flatnonzero(np.bincount(codes, minlength=spare + 1)[:spare])
        totals = [
            [np.bincount(codes, row * residual, spare + 1)[used] for row in q] for residual in residuals
        ]
        self.totals = np.array(totals).transpose(2, 0, 1)
        self.labels = labels.levels if len(used) == spare else [labels.levels[code] for code in used.tolist()]
        self._slots: Numbering | None = None

    @property
    def slots(self) -> Numbering:
        if self._slots is None:
            self._slots = Numbering(zip(self.labels, range(len(self.labels)), strict=True))
            self.totals = np.ascontiguousarray(self.totals)
        return self._slots

    def absorb(self, other: _ClusterScores) -> _ClusterScores:
        labels = other.labels if other._slots is None else list(other._slots)
        places = self.slots.number(labels)
        if len(self.slots) > len(self.totals):
            self.totals = np.concatenate([self.totals, np.zeros((len(self.slots), *self.totals.shape[1:]))])
        self.totals[places] += other.totals[: len(labels)]
        return self
