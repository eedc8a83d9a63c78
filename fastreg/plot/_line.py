"""The data with the fitted line."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from fastreg.data.batch import Batch, column_of
from fastreg.data.collect import collect
from fastreg.inference.rowwise import fitted_and_errors, interval
from fastreg.plot._drawing import FITTED, LINE, cloud, complete, label, panels, position
from fastreg.results.fit import Fit, model_of
from fastreg.results.model import Model
from fastreg.sources.arrays import Arrays

_GRID = 200


def line(
    fit: Fit,
    *data: Any,
    x: int | str | None = None,
    response: int | str = 0,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the response against one predictor, with the fitted line. The other predictors are at their means.

    data : `X, y`, or the table given to `lm`.
    x : the predictor, by name or position. By default it is the first numeric one that varies.
    level : of the confidence and prediction bands, or None for no bands. After a weighted fit, the
        prediction band is for a row of average weight.

    With absorbed effects, both axes show what the effects leave, and there is no prediction band.
    """
    model = model_of(fit)
    encoder, sums, schema = model.encoder, model.estimate.sums, model.schema
    which, name = position(response, schema.response_names, "response"), _chosen_input(model, x)
    up = collect(encoder.observations(data), partial(_response, which), 1)[0]
    source, place = encoder.input_rows(data, name)
    across, up = complete(collect(source, partial(_predictor, place), 1)[0], up)

    grid = np.linspace(across.min(), across.max(), _GRID)
    rows = Arrays(encoder.sweep(data, name, grid, sums.means[: schema.p]))
    fitted, errors = fitted_and_errors(rows, model.estimate, model.covariance)

    axes = panels(ax, 1, 1)[0, 0]
    if (kind := encoder.inputs()[name]) != "number":
        day = 1 if kind == "date" else 86400
        across, grid = (values / day + date2num(np.datetime64(0, "D")) for values in (across, grid))
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    cloud(axes, across, up)
    axes.plot(grid, fitted[which], label="fit", **LINE)
    if level is not None and not model.estimate.obstacle:
        inner = interval(model.statistics, fitted, errors, level)
        shade = {"color": FITTED, "alpha": 0.25, "linewidth": 0, "label": f"{level * 100:g}% confidence"}
        axes.fill_between(grid, inner.lower[which], inner.upper[which], **shade)
        if encoder.effects is None:
            outer = interval(model.statistics, fitted, errors, level, sums.weight / sums.nobs)
            axes.plot(
                grid, outer.upper[which], "--", linewidth=1, label=f"{level * 100:g}% prediction", **LINE
            )
            axes.plot(grid, outer.lower[which], "--", linewidth=1, **LINE)
        axes.legend(loc="upper left" if fitted[which, -1] > fitted[which, 0] else "upper right")
    offset, within = " less the offset" * bool(encoder.offsets), ", less its effects" * bool(encoder.effects)
    label(axes, name + within, schema.response_names[which] + offset + within)
    return axes


def _chosen_input(model: Model, x: int | str | None) -> str:
    names = tuple(model.encoder.inputs())
    if not names:
        raise ValueError("line needs a numeric predictor. For this fit, use plot.diagnostics.")
    if x is not None:
        return names[position(x, names, "x")]
    spreads = dict(zip(model.schema.predictor_names, model.estimate.sums.norms, strict=False))
    return next((name for name in names if spreads.get(name) != 0), names[0])


def _predictor(place: int, batch: Batch) -> np.ndarray:
    return column_of(batch.X, place)[None].astype(float)


def _response(place: int, batch: Batch) -> np.ndarray:
    return column_of(batch.Y, place)[None].astype(float)
