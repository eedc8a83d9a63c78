"""What robust errors cannot tell, in a fit with absorbed effects.

A combination of the columns that is 0 outside one row or cluster fits its noise, and leaves no residual
to show it. Absorbing spreads such a combination over other rows, so it is looked for in the columns as given.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.source import Source, mapped
from fastreg.data.sparse import cut
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.least_squares import PLAIN
from fastreg.inference.covariance import Covariance, CovarianceEstimator
from fastreg.sums.precision import measure
from fastreg.support.blas import quietly

_LEAST_LEFT = 1e-6  # of a combination's length; with less, it is itself an effect


def with_blind_spots(
    covariance: Covariance, estimate: Estimate, errors: CovarianceEstimator, raw: Source
) -> Covariance:
    schema = estimate.sums.schema
    if raw.schema.p > schema.p:
        raw = mapped(raw, partial(_without_instruments, schema), schema)
    plain = PLAIN.estimate(measure(raw))
    with quietly(schema.p):
        found = None if plain.obstacle else errors.compute(raw, plain).blind
    if found is None:
        return covariance
    directions = np.pad(estimate.factor.R @ (plain.maps.basis @ found)[1:], ((1, 0), (0, 0)))
    if covariance.blind is not None:
        directions = np.hstack([covariance.blind, directions])
    units, lengths, _ = np.linalg.svd(directions, full_matrices=False)
    kept = lengths > _LEAST_LEFT
    return covariance._replace(blind=units[:, kept]) if kept.any() else covariance


def _without_instruments(schema: Schema, batch: Batch) -> Batch:
    return batch._replace(schema=schema, X=cut(batch.X, schema.p)[0], rounding=None, unscaled=())
