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
from fastreg.plot._drawing import (
    FITTED,
    GREYS,
    LINE,
    MOST_MARKERS,
    cloud,
    complete,
    label,
    legend,
    panels,
    position,
)
from fastreg.results.fit import Fit, model_of
from fastreg.results.model import Model
from fastreg.sources.arrays import Arrays

_GRID, _MOST_LEVELS = 200, 10


def line(
    fit: Fit,
    *data: Any,
    x: int | str | None = None,
    by: str | bool = True,
    response: int | str = 0,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the response against one predictor, with the fitted line. The other predictors are at their means.

    data : `X, y`, or the table given to `lm`.
    x : the predictor, by name or position. By default it is the first numeric one that varies.
    by : the factor whose levels each get a colour and a line. By default it is the first with up to 10
        levels. With False, one line averages over them.
    level : of the confidence and prediction bands, or None for no bands. After a weighted fit, the
        prediction band is for a row of average weight.

    With absorbed effects, both axes show what the effects leave, and there is no prediction band.
    """
    model = model_of(fit)
    encoder, sums, schema = model.encoder, model.estimate.sums, model.schema
    which, name = position(response, schema.response_names, "response"), _chosen_input(model, x)
    up = collect(encoder.observations(data), partial(_response, which), 1)[0]
    source, place = encoder.input_rows(data, name)
    across, factors, factor = (
        collect(source, partial(_predictor, place), 1)[0],
        encoder.factors(),
        _chosen_factor(model, by),
    )
    axes, kind, zero = panels(ax, 1, 1)[0, 0], encoder.inputs()[name], date2num(np.datetime64(0, "D"))

    def placed(values: np.ndarray) -> np.ndarray:
        return values if kind == "number" else values / (1 if kind == "date" else 86400) + zero

    def curve(values: np.ndarray, held: tuple[str, int] | None = None) -> tuple[np.ndarray, ...]:
        grid = np.linspace(values.min(), values.max(), _GRID)
        rows = Arrays(encoder.sweep(data, name, grid, sums.means[: schema.p], held))
        return placed(grid), *fitted_and_errors(rows, model.estimate, model.covariance)

    if kind != "number":
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    level = None if model.estimate.obstacle else level
    if factor is None:
        across, up = complete(across, up)
        cloud(axes, placed(across), up)
        _one_line(axes, model, which, level, *curve(across))
    else:
        codes = collect(encoder.observations(data), partial(_level, list(factors).index(factor)), 1)[0]
        (across, up, codes), lines = complete(across, up, codes), {}
        if len(across) > MOST_MARKERS:
            cloud(axes, placed(across), up, shade=GREYS)
        for code in np.unique(codes[codes >= 0]).astype(int).tolist():
            own, color = np.flatnonzero(codes == code), f"C{code}"
            shown = own[:: len(across) // MOST_MARKERS + 1]
            axes.scatter(
                placed(across[shown]),
                up[shown],
                s=18 if len(across) < 500 else 6,
                color=color,
                alpha=0.6,
                linewidths=0,
            )
            grid, fitted, errors = curve(across[own], (factor, code))
            lines[factors[factor][code]] = axes.plot(grid, fitted[which], **LINE | {"color": color})[0]
            if level is not None:
                band = interval(model.statistics, fitted, errors, level)
                axes.fill_between(
                    grid, band.lower[which], band.upper[which], color=color, alpha=0.2, linewidth=0
                )
        legend(axes, list(lines.values()), list(lines), factor)
    offset, within = " less the offset" * bool(encoder.offsets), ", less its effects" * bool(encoder.effects)
    label(axes, name + within, schema.response_names[which] + offset + within)
    return axes


def _one_line(axes: Axes, model: Model, which: int, level: float | None, *curve: np.ndarray) -> None:
    (grid, fitted, errors), sums = curve, model.estimate.sums
    axes.plot(grid, fitted[which], label="fit", **LINE)
    if level is None:
        return
    inner = interval(model.statistics, fitted, errors, level)
    shade: dict[str, Any] = {
        "color": FITTED,
        "alpha": 0.25,
        "linewidth": 0,
        "label": f"{level * 100:g}% confidence",
    }
    axes.fill_between(grid, inner.lower[which], inner.upper[which], **shade)
    if model.encoder.effects is None:
        outer = interval(model.statistics, fitted, errors, level, sums.weight / sums.nobs)
        axes.plot(grid, outer.upper[which], "--", linewidth=1, label=f"{level * 100:g}% prediction", **LINE)
        axes.plot(grid, outer.lower[which], "--", linewidth=1, **LINE)
    axes.legend(loc="upper left" if fitted[which, -1] > fitted[which, 0] else "upper right")


def _chosen_factor(model: Model, by: str | bool) -> str | None:
    names = tuple(name for name, levels in model.encoder.factors().items() if 0 < len(levels) <= _MOST_LEVELS)
    if isinstance(by, str):
        return names[position(f"factor({by})" if f"factor({by})" in names else by, names, "by")]
    return names[0] if by and names else None


def _level(place: int, batch: Batch) -> np.ndarray:
    return batch.levels[place][None].astype(float)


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
