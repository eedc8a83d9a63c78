"""R's four diagnostic panels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastreg.data.batch import Batch
from fastreg.estimators.model import Model
from fastreg.plot._drawing import (
    GUIDE,
    LINE,
    MOST_MARKERS,
    POINTS,
    chosen_response,
    cloud,
    complete,
    label,
    panels,
)
from fastreg.results import rowwise
from fastreg.results.fit import Fit

_NAMED = 3  # rows numbered in each panel
_SPAN = 2 / 3  # of the rows, in each local fit of the smoother


def diagnostics(
    fit: Fit, *data: Any, weights: Any = None, response: int | str = 0, axes: Any = None
) -> np.ndarray:
    """Residuals against fitted values, a normal Q-Q plot, scale-location, and residuals against leverage.

    data, weights : as for `Fit.influence`. The most extreme rows are numbered, from 0.
    axes : four of them. Returns them in a 2 x 2 array.
    """
    which = chosen_response(fit, response)
    if fit._obstacle or not fit._sigma[which]:
        raise ValueError(f"There are no diagnostics, because {fit._obstacle or 'the fit is exact'}.")
    source = rowwise.open_weighted(fit.moments, data, weights)
    values = rowwise.collect(source, partial(_per_row, fit._model, fit._sigma, fit.rank, which), 5)
    rows, fitted, residuals, leverage, standardised, cook = complete(np.arange(values.shape[1]), *values)
    outliers, influential = _largest(abs(standardised)), _largest(cook)
    grid = panels(axes, 2, 2)
    (first, second), (third, fourth) = grid

    root = np.sqrt(abs(standardised))
    for ax, x, y, named in (
        (first, fitted, residuals, outliers),
        (third, fitted, root, outliers),
        (fourth, leverage, standardised, influential),
    ):
        ax.plot(*_smooth(*cloud(ax, x, y)), linewidth=1.2, **LINE)
        _number(ax, rows[named], x[named], y[named])
    for ax in (first, fourth):
        ax.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    _quantiles(second, standardised, rows, outliers)
    _cook_contours(fourth, fit.rank)
    label(first, "Fitted values", "Residuals", "Residuals vs Fitted")
    label(second, "Theoretical quantiles", "Standardised residuals", "Normal Q-Q")
    label(third, "Fitted values", "sqrt(|standardised residuals|)", "Scale-Location")
    label(fourth, "Leverage", "Standardised residuals", "Residuals vs Leverage")
    return grid


def _per_row(model: Model, sigma: np.ndarray, rank: int, which: int, batch: Batch) -> np.ndarray:
    errors = rowwise.residuals(model, batch)
    measures = rowwise.influence(model, sigma, rank, batch, errors)[[0, 1 + which, 1 + len(sigma) + which]]
    return np.vstack([model.predict(batch)[which], errors[which], measures])


def _largest(values: np.ndarray) -> np.ndarray:
    sample = np.sort(values[:: len(values) // 1000 + 1])
    candidates = np.flatnonzero(values >= sample[-min(_NAMED, len(sample))])
    return candidates[np.argsort(values[candidates])[-_NAMED:]]


def _number(ax: Any, rows: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Labels are stacked towards the middle, since the extreme points often lie together."""
    for order, index in enumerate(np.argsort(-abs(y))):
        left, high = x[index] > np.mean(ax.get_xlim()), y[index] > np.mean(ax.get_ylim())
        offset = (-8 if left else 8, (-9 if high else 9) * order)
        style = {
            "fontsize": 8,
            "va": "center",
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


def _quantiles(ax: Any, standardised: np.ndarray, rows: np.ndarray, named: np.ndarray) -> None:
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


def _cook_contours(ax: Any, rank: int) -> None:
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
