"""Results with one entry for each row: predictions, intervals, residuals and influence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, raise_on_bad_value
from fastreg.data.collect import collect
from fastreg.data.combine import RowMap
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import Covariance, vetted
from fastreg.inference.distributions import t_quantile
from fastreg.inference.statistics import Statistics
from fastreg.sums.precision import measure_extended
from fastreg.support.messages import listing, warn

UNTOLD = "the rows that decide them leave no residuals to measure their noise by"


class Interval(NamedTuple):
    fit: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Influence(NamedTuple):
    leverage: np.ndarray
    std_residuals: np.ndarray
    cooks_distance: np.ndarray


def predictions(source: Source, estimate: Estimate) -> np.ndarray:
    """(k, rows)."""
    k = estimate.sums.schema.k
    if estimate.factor.kept == estimate.factor.p:
        return collect(source, estimate.maps.predict, k, in_place=True)
    return _where_determined(source, estimate, estimate.maps.predict, k)


def residuals(source: Source, estimate: Estimate) -> np.ndarray:
    """(k, rows)."""
    return _where_determined(source, estimate, partial(_residuals, estimate.maps), estimate.sums.schema.k)


def _residuals(maps: Maps, batch: Batch) -> np.ndarray:
    return _checked(maps.residuals(batch), batch)


def _checked(values: np.ndarray, batch: Batch) -> np.ndarray:
    if not np.isfinite(values).all():
        raise_on_bad_value(batch)
    return values


def _where_determined(
    source: Source, estimate: Estimate, fn: Callable[[Batch], np.ndarray], count: int
) -> np.ndarray:
    """fn(batch) for all rows, with NaN and one warning for those that the data does not determine."""
    if estimate.factor.kept == estimate.factor.p:
        return collect(source, fn, count)
    values = collect(source, partial(_flagged, estimate.maps, fn), count + 1)
    if values[-1].any():
        warn(f"Some rows are NaN, as the data does not determine their fit. {aliasing_hint(estimate)}")
    return values[:-1]


def aliasing_hint(estimate: Estimate) -> str:
    names = estimate.sums.schema.predictor_names
    aliased = listing(names[j] for j in np.flatnonzero(estimate.factor.aliased))
    return f"That would take the effect of {aliased}, which the fitted rows cannot tell from the others."


def _flagged(maps: Maps, fn: Callable[[Batch], np.ndarray], batch: Batch) -> np.ndarray:
    values, rows = np.vstack([fn(batch), np.zeros(batch.rows)]), maps.undetermined(batch)
    values[:-1, rows], values[-1, rows] = np.nan, 1
    return values


def fitted_and_errors(
    source: Source, estimate: Estimate, covariance: Covariance
) -> tuple[np.ndarray, np.ndarray]:
    """Fitted values, and their standard errors in units of sigma. Both are (k, rows)."""
    maps, k = estimate.maps, estimate.sums.schema.k

    def length_along(directions: np.ndarray) -> RowMap:
        return RowMap(directions.T @ maps.whitening, maps.shift, squared=directions.shape[1])

    by_root = [] if covariance.roots is None else list(map(length_along, covariance.roots))
    blind = None if covariance.blind is None else length_along(covariance.blind)
    task = partial(_fitted_and_errors, maps, covariance, by_root, blind)
    fitted, errors = np.split(_where_determined(source, estimate, task, 2 * k), 2)
    if by_root and (np.isnan(errors) & np.isfinite(fitted)).any():
        warn(f"Some limits are NaN under {covariance.label} errors, because {UNTOLD}.")
    return fitted, errors


def _fitted_and_errors(
    maps: Maps, covariance: Covariance, by_root: list[RowMap], blind: RowMap | None, batch: Batch
) -> np.ndarray:
    fitted, errors = maps.predict(batch), np.sqrt(maps.distance(batch))
    if by_root:
        robust = np.sqrt(np.vstack([squares(batch) for squares in by_root]))
        errors = vetted(
            robust, errors[0], None if blind is None else np.sqrt(blind(batch)[0]), covariance.noise
        )
    return np.vstack([fitted, np.broadcast_to(errors, fitted.shape)])


def interval(
    statistics: Statistics,
    fitted: np.ndarray,
    errors: np.ndarray,
    level: float,
    weights: np.ndarray | float | None = None,
) -> Interval:
    """Limits for the mean or, given their weights, for new observations."""
    with np.errstate(all="ignore"):
        if weights is not None:
            errors = np.sqrt(errors * errors + 1 / weights)
        margin = errors * (t_quantile(level, statistics.df_tests) * statistics.error_scale[:, None])
        return Interval(fitted, fitted - margin, fitted + margin)


def influence(source: Source, statistics: Statistics, *, with_residuals: bool = False) -> np.ndarray:
    """The fitted rows' leverage, k standardised residuals, k Cook's distances and, if asked, k residuals."""
    estimate, scale = statistics.estimate, statistics.error_scale[:, None]
    count = 1 + len(scale) * (3 if with_residuals else 2)
    values = collect(source, partial(_influence, estimate.maps, scale, estimate.used, count), count)
    if not estimate.bias and (values[0] > leverage.FAR).any() and (far := leverage.is_far(values[0])).any():
        sums = measure_extended(source)
        if sums.describes(estimate.sums):  # other rows have no exact answer to find
            pieces = source.fold(partial(_far_rows, estimate.maps, count), list.__iadd__)
            exact = leverage.resolve(pieces, estimate, sums)
            room = np.where(exact.room > 0, exact.room, np.nan)
            values[:, far] = _measures(
                1 - exact.room, room, exact.residuals, exact.weights, scale, estimate.used, count
            )
    return values


def _influence(maps: Maps, scale: np.ndarray, used: int, count: int, batch: Batch) -> np.ndarray:
    (hat, errors), weights = maps.leverage_and_residuals(batch), batch.dense_weights()
    hat[~(weights > 0) | np.isnan(_checked(errors, batch)[0])] = np.nan
    room = 1 - hat
    room[room < 1e-7] = np.nan  # float64 has few digits of so little
    return _measures(hat, room, errors, weights, scale, used, count)


@np.errstate(all="ignore")
def _measures(
    hat: np.ndarray,
    room: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
    used: int,
    count: int,
) -> np.ndarray:
    standardised = errors * np.sqrt(weights / room) / scale
    measures = [np.minimum(hat, 1), standardised, standardised**2 * (hat / room / used)]
    return np.vstack([*measures, errors] if count > 1 + 2 * len(errors) else measures)


def _far_rows(maps: Maps, count: int, batch: Batch) -> list[Batch]:
    """In the slabs that `collect` made, so that the very same rows are far."""
    return [
        piece
        for slab in batch.slabs(count)
        for piece in leverage.set_aside(slab, *maps.leverage_and_residuals(slab))
    ]
