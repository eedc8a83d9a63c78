"""HC0 to HC3. The sandwich's meat is the predictors' sums, weighted by the squared residuals."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import Covariance, finished_roots, noise_of, residual_units
from fastreg.kernels.buffers import for_kernels
from fastreg.kernels.scores import square_scores
from fastreg.sums.accumulate import Partial, absorb, sum_batch
from fastreg.sums.roots import root_about
from fastreg.support.blas import product

POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 - leverage, which divides a squared residual
HC_KINDS = tuple(POWERS)
_Meat = tuple[list[Partial], list[Batch]]  # for each response, and the rows that were set aside


class Heteroskedastic(NamedTuple):
    kind: str

    @property
    def keys(self) -> dict[str, object]:
        return {}

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        if POWERS[self.kind]:
            estimate.require_leverage(f'se="{self.kind}"')
        power, units = POWERS[self.kind], residual_units(estimate)
        roots, pieces = _roots(source, estimate, power, extended=estimate.sums.extended)
        blind = None
        if pieces:
            far = leverage.resolve(pieces, estimate, leverage.extended_sums(source, estimate))
            exact = far.room == 0
            scores = (far.weights * (far.residuals / units))[:, ~exact] / np.sqrt(far.room[~exact]) ** power
            roots = [
                np.hstack([root, far.whitened[:, ~exact] * own])
                for root, own in zip(roots, scores, strict=True)
            ]
            blind = far.blind
        scale = estimate.sums.nobs / estimate.df_residual if self.kind == "HC1" else 1.0
        return Covariance(self.kind, finished_roots(roots, scale, estimate), blind, noise_of(estimate))


def _roots(
    source: Source, estimate: Estimate, power: int, *, extended: bool
) -> tuple[list[np.ndarray], list[Batch]]:
    maps, roots = estimate.maps, []
    meats, pieces = source.fold(
        partial(_meat, maps, residual_units(estimate), power, extended=extended), _merge
    )
    for meat in meats:
        root = root_about(meat.finished(), maps.shift)
        if root is None:
            return _roots(source, estimate, power, extended=True)
        roots.append(product(maps.whitening, root))
    return roots, pieces


def _meat(maps: Maps, units: np.ndarray, power: int, batch: Batch, *, extended: bool) -> _Meat:
    hat, scores = maps.leverage_and_residuals(batch)
    pieces = leverage.set_aside(batch, hat, scores)
    weights = np.empty(0) if batch.weights is None else for_kernels(batch.dense_weights(), np.float64)
    sums = []
    for own, unit in zip(scores, units[:, 0], strict=True):
        incomplete = square_scores(own, unit, weights, hat, power, leverage.FAR)
        weighted = batch._replace(schema=batch.schema._replace(k=0), Y=(), weights=own, drop=incomplete > 0)
        sums.append(sum_batch(weighted, extended=extended))
    return sums, pieces


def _merge(total: _Meat, more: _Meat) -> _Meat:
    return list(map(absorb, total[0], more[0])), total[1] + more[1]
