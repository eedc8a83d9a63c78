"""R's four diagnostic panels."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg.data.batch import Batch
from fastreg.data.collect import collect
from fastreg.data.source import Source
from fastreg.inference import rowwise
from fastreg.plot._drawing import (
    GUIDE,
    LINE,
    MOST_MARKERS,
    POINTS,
    cloud,
    complete,
    label,
    panels,
    position,
)
from fastreg.results.fit import Fit, model_of
from fastreg.results.model import Model

_NAMED = 3  # rows numbered in each panel
_SPAN = 2 / 3  # of the rows, in each local fit of the smoother


def diagnostics(
    fit: Fit, *data: Any, weights: Any = None, response: int | str = 0, axes: Any = None
) -> np.ndarray:
    """Residuals against fitted values, a normal Q-Q plot, scale-location, and residuals against leverage.

    data, weights : as for `Fit.influence`. The most extreme rows are numbered, from 0.
    axes : four of them. Returns them in a 2 x 2 array.

    Absorbed effects and instruments leave no leverage to standardise by, and the last panel is a histogram.
    """
    model = model_of(fit)
    estimate, which = model.estimate, position(response, model.schema.response_names, "response")
    if estimate.obstacle or not estimate.sigma[which]:
        raise ValueError(f"There are no diagnostics, because {estimate.obstacle or 'the fit is exact'}.")
    source = model.encoder.observations(data, weights, weighted=estimate.sums.tally.weighted)
    if estimate.indirect:
        rows, fitted, standardised, residuals = _without_leverage(model, source, data[0], which)
    else:
        values = rowwise.influence(source, model.statistics, with_residuals=True)
        predictions = collect(source, estimate.maps.predict, model.schema.k, in_place=True)
        rows, fitted, leverage, standardised, cook, residuals = complete(
            np.arange(values.shape[1]), predictions[which], values[0], *values[1 + which :: model.schema.k]
        )
    outliers, grid = _largest(abs(standardised)), panels(axes, 2, 2)
    (first, second), (third, fourth) = grid

    _scatter(first, rows, fitted, residuals, outliers)
    first.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    label(first, "Fitted values", "Residuals", "Residuals vs Fitted")
    _quantiles(second, standardised, rows, outliers)
    label(second, "Theoretical quantiles", "Standardised residuals", "Normal Q-Q")
    _scatter(third, rows, fitted, np.sqrt(abs(standardised)), outliers)
    label(third, "Fitted values", "sqrt(|standardised residuals|)", "Scale-Location")
    if estimate.indirect:
        fourth.hist(standardised, bins=min(60, int(np.sqrt(len(rows))) + 1), color=POINTS)
        label(fourth, "Standardised residuals", "Rows", "Histogram")
    else:
        _scatter(fourth, rows, leverage, standardised, _largest(cook))
        fourth.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
        fourth.ticklabel_format(axis="x", scilimits=(-2, 4))
        _cook_contours(fourth, fit.rank)
        label(fourth, "Leverage", "Standardised residuals", "Residuals vs Leverage")
    return grid


def _without_leverage(model: Model, source: Source, table: Any, which: int) -> list[np.ndarray]:
    """The rows' numbers, fitted values, standardised residuals and residuals."""
    estimate = model.estimate
    residuals, weights = rowwise.residuals(source, estimate)[which], collect(source, _weights, 1)[0]
    fitted = rowwise.predictions(model.encoder.predictors(table, fitted=True), estimate)[which]
    standardised = residuals * np.sqrt(np.where(weights > 0, weights, np.nan)) / estimate.sigma[which]
    return list(complete(np.arange(len(fitted)), fitted, standardised, residuals))


def _weights(batch: Batch) -> np.ndarray:
    return batch.dense_weights()[None]


def _scatter(ax: Axes, rows: np.ndarray, x: np.ndarray, y: np.ndarray, named: np.ndarray) -> None:
    ax.plot(*_smooth(*cloud(ax, x, y)), linewidth=1.2, **LINE)
    _number(ax, rows[named], x[named], y[named])


def _largest(values: np.ndarray) -> np.ndarray:
    sample = np.sort(values[:: len(values) // 1000 + 1])
    candidates = np.flatnonzero(values >= sample[-min(_NAMED, len(sample))])
    return candidates[np.argsort(values[candidates])[-_NAMED:]]


def _number(ax: Axes, rows: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Labels are stacked towards the middle, since the extreme points often lie together."""
    ax.scatter(x, y, s=14, color=POINTS, edgecolors="white", linewidths=0.5, zorder=3)
    for order, index in enumerate(np.argsort(-abs(y))):
        left, high = x[index] > np.mean(ax.get_xlim()), y[index] > np.mean(ax.get_ylim())
        offset = (-8 if left else 8, (-11 if high else 11) * order)
        style: dict[str, Any] = {
            "fontsize": 8,
            "va": "center",
            "bbox": {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none", "alpha": 0.85},
            "arrowprops": {"arrowstyle": "-", "color": GUIDE, "shrinkB": 0},
        }
        place = x[index], y[index]
        ax.annotate(
            str(rows[index]),
            place,
            offset,
            textcoords="offset points",
            ha="right" if left else "left",
            **style,
        )


def _smooth(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Local straight lines under tricube weights."""
    grid, heights = np.linspace(x.min(), x.max(), 50), []
    for centre in grid:
        distance = abs(x - centre)
        order = np.argsort(distance)
        reach = distance[order][np.searchsorted(np.cumsum(counts[order]), _SPAN * counts.sum())] * 1.01 or 1.0
        root = np.sqrt(counts * np.maximum(0, 1 - (distance / reach) ** 3) ** 3)
        along = (x - np.average(x, weights=root**2)) / reach
        height, slope = np.linalg.lstsq(np.column_stack([root, root * along]), root * y, rcond=1e-6)[0]
        heights.append(height + slope * (centre - np.average(x, weights=root**2)) / reach)
    return grid, np.clip(heights, y.min(), y.max())


def _quantiles(ax: Axes, standardised: np.ndarray, rows: np.ndarray, named: np.ndarray) -> None:
    from scipy.special import ndtri

    ordered, n = np.sort(standardised), len(standardised)
    ranks = np.arange(n)
    if n > MOST_MARKERS:  # all of each tail, and ever fewer towards the middle
        half = np.unique(np.geomspace(1, n / 2, MOST_MARKERS // 2).astype(np.intp)) - 1
        ranks = np.union1d(half, n - 1 - half)

    def expected(rank: np.ndarray) -> np.ndarray:
        offset = 3 / 8 if n <= 10 else 1 / 2  # as in R
        return ndtri((rank + 1 - offset) / (n + 1 - 2 * offset))

    ax.scatter(expected(ranks), ordered[ranks], s=18 if n < 500 else 6, color=POINTS, alpha=0.7, linewidths=0)
    lower, upper = ordered[[n // 4, n - 1 - n // 4]]
    ax.axline((0, (lower + upper) / 2), slope=(upper - lower) / (2 * ndtri(0.75)), color=GUIDE, linestyle=":")
    _number(ax, rows[named], expected(np.searchsorted(ordered, standardised[named])), standardised[named])


def _cook_contours(ax: Axes, rank: int) -> None:
    """Where Cook's distance is 0.5 and 1, if that is in view."""
    limits = {"xlim": (0, ax.get_xlim()[1]), "ylim": ax.get_ylim()}
    leverage = np.linspace(0, min(1, limits["xlim"][1]), 200)[1:]
    for distance, style in ((0.5, "--"), (1, "-.")):
        bound = np.sqrt(distance * rank * (1 - leverage) / leverage)
        if bound.min() < max(map(abs, limits["ylim"])):
            ax.plot(leverage, bound, style, color=GUIDE, linewidth=1, label=f"Cook's distance {distance}")
            ax.plot(leverage, -bound, style, color=GUIDE, linewidth=1)
            ax.legend(loc="lower left", fontsize=8)
    ax.set(**limits)
