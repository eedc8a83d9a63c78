"""Results with one entry for each row: predictions, intervals, residuals and influence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.batch import Batch, Schema, raise_on_bad_value
from fastreg.data.source import Slices, Source
from fastreg.estimators.model import Model, squares, weights_of
from fastreg.inference.robust import FULL_LEVERAGE
from fastreg.sources.matching import open_observations, open_predictors, row_as_table
from fastreg.sources.modelled import modelled, reopen_table
from fastreg.sums.sums import Moments


class Interval(NamedTuple):
    fit: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Influence(NamedTuple):
    leverage: np.ndarray
    std_residuals: np.ndarray
    cooks_distance: np.ndarray


def open_new(schema: Schema, new: Any) -> Source:
    """Predictors, matched by name where both sides have names."""
    if schema.design is not None:
        new = row_as_table(new, schema.design.columns(False))
        return modelled(reopen_table(new, schema.design, False), schema.design, False)
    return open_predictors(schema, new)


def open_observed(schema: Schema, data: tuple[Any, ...], weights: Any = None) -> Source:
    """The fitted data again: one table for `lm`, or X and y for `fit`."""
    if schema.design is not None:
        if len(data) != 1 or weights is not None:
            raise TypeError("A fit from a formula takes the data as one table, which holds any weights too.")
        return modelled(reopen_table(data[0], schema.design, True), schema.design, True)
    if len(data) != 2 or data[1] is None:
        raise TypeError("A Fit keeps no rows, so pass the data again: X, y.")
    return open_observations(schema, data[0], data[1], weights)


def open_weighted(moments: Moments, data: tuple[Any, ...], weights: Any) -> Source:
    """As `open_observed`, for results that depend on the weights."""
    if moments._weighted and moments._schema.design is None and weights is None:
        raise ValueError("This fit is weighted, and keeps no rows. Pass the same weights= again.")
    return open_observed(moments._schema, data, weights)


def collect(source: Source, fn: Callable[..., Any], count: int, in_place: bool = False) -> np.ndarray:
    """fn(batch) for all rows, (count, rows). If `in_place`, fn can write straight to an `out` argument."""
    source.require_order()
    if not isinstance(source, Slices):
        return np.concatenate(source.fold(partial(_listed, fn), list.__iadd__), axis=1)
    out = np.empty((count, source.rows))

    def fill(batch: Batch) -> None:
        if in_place:
            fn(batch, out)
        else:
            out[:, batch.start : batch.start + batch.rows] = fn(batch)

    source.fold(fill, lambda *_: None)
    return out


def _listed(fn: Callable[[Batch], np.ndarray], batch: Batch) -> list[np.ndarray]:
    return [fn(batch)]


def fitted_and_errors(model: Model, roots: np.ndarray | None, k: int, batch: Batch) -> np.ndarray:
    """k fitted values, then their k standard errors in units of sigma."""
    q = model.whiten(batch)
    variances = (
        [squares(q)] * k if roots is None else [squares(np.einsum("ij,in->jn", root, q)) for root in roots]
    )
    return np.vstack([model.predict(batch), np.sqrt(variances)])


def residuals(model: Model, batch: Batch) -> np.ndarray:
    values = model.residuals(batch)
    if not np.isfinite(values).all():
        raise_on_bad_value(batch)
    return values


def influence(
    model: Model, sigma: np.ndarray, rank: int, batch: Batch, errors: np.ndarray | None = None
) -> np.ndarray:
    """The leverage, then k standardised residuals, then k Cook's distances."""
    errors, weights = residuals(model, batch) if errors is None else errors, weights_of(batch)
    with np.errstate(all="ignore"):
        leverage = np.where(
            (weights > 0) & ~np.isnan(errors[0]), squares(model.whiten(batch)) * weights, np.nan
        )
        room = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
        standardised = errors * np.sqrt(weights / room) / sigma[:, None]
        return np.vstack([np.minimum(leverage, 1), standardised, standardised**2 * (leverage / room / rank)])
