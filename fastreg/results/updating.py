"""A model of its old rows and some new ones, from the old ones' sums."""

from __future__ import annotations

from typing import Any

from fastreg.data.batch import Batch, raise_on_bad_value
from fastreg.readers.arrow_stream import rereadable
from fastreg.results.collinearity import warn_of_collinearity
from fastreg.results.model import Model
from fastreg.sums.precision import measure


def updated(model: Model, data: tuple[Any, ...], weights: Any, *, drop: bool) -> Model:
    obstacles = {
        "absorbed effects": model.encoder.effects,
        "instruments": model.first_stage,
        "robust errors": model.covariance.roots,
        "folds": model.validation,
    }
    for name, present in obstacles.items():
        if present is not None:
            raise ValueError(
                f"A fit with {name} cannot be updated exactly, since that would take the old rows again. "
                "Fit all the data together: lm takes a folder or a list of files."
                + " Or fit with penalty=Lasso(fit.alpha), which needs no folds."
                * model.estimate.is_sparse
            )
    old = model.estimate.sums
    if old.tally.weighted and weights is None and model.encoder.formula is None:
        raise ValueError("This fit is weighted. Pass the new rows' weights= too.")
    if model.encoder.formula is not None:
        data = tuple(map(rereadable, data))
    encoder, places = model.encoder.extended(data)
    source = encoder.observations(data, weights)
    new = measure(source)
    if new.tally.dropped and not drop:
        source.fold(_refuse_gaps, _first)
    if places is not None:
        old = old.widened(source.schema, places)
    estimate = model.estimator.estimate(old.copy().absorb(new))
    warn_of_collinearity(encoder, estimate.factor)
    return Model(encoder, model.estimator, estimate)


def _refuse_gaps(batch: Batch) -> None:
    raise_on_bad_value(batch._replace(drop=False))


def _first(total: None, _: None) -> None:
    return total
