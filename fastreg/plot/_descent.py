"""The course of a gradient descent."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg.estimators.solvers.descent import DivergenceError
from fastreg.estimators.solvers.problem import Problem
from fastreg.inference.statistics import parameter_names
from fastreg.plot._drawing import FITTED, GUIDE, POINTS, legend, panels, position
from fastreg.plot._drawing import label as name_axes
from fastreg.results.fit import Fit, model_of


def descent(
    fit: Fit | DivergenceError,
    *,
    response: int | str = 0,
    label: str | None = None,
    color: Any = None,
    axes: Any = None,
) -> Axes | np.ndarray:
    """The cost by iteration, with its minimum, and for two parameters the path over the cost's contours.

    fit : a Fit, or the error that a diverging `alpha` raised.
    label, color : tell runs apart that share their axes.
    axes : one, for the cost alone, or two. Returns the one, or an array of the two.
    """
    if isinstance(fit, DivergenceError):
        factor, history = fit.factor, fit.history
    elif (path := (estimate := model_of(fit).estimate).solution.history) is not None:
        factor, history = estimate.factor, path
    else:
        raise ValueError("This fit has no history. Fit with solver=GradientDescent().")
    schema, problem = factor.sums.schema, Problem(factor, standardise=False)
    which, names = (
        position(response, schema.response_names, "response"),
        parameter_names(schema, intercept=factor.intercept),
    )
    with_path = factor.kept + factor.intercept == len(names) == 2 and (axes is None or np.size(axes) == 2)
    row = panels(axes, 1, 2 if with_path else 1)[0]
    earlier = [line for line in row[0].lines if line.get_gid() == "run"]
    color = color or (f"C{len(earlier)}" if earlier or label else None)
    runs = [
        *earlier,
        *row[0].plot(history.iteration, history.cost[:, which], color=color or POINTS, gid="run"),
    ]
    runs[-1].set_label(label or "descent")
    least = problem.least_norm[which] ** 2 / 2
    floor = row[0].axhline(least, color=GUIDE, linestyle=":", linewidth=1.2)
    legend(row[0], [*runs, floor], [*(str(run.get_label()) for run in runs), "minimum"])
    if history.iteration[-1] > 100:
        # The first few steps often do most of the work.
        row[0].set_xscale("symlog", linthresh=1, linscale=0.3)
        row[0].set_xlim(0, max(np.max(run.get_xdata()) for run in runs))
    if history.cost[:, which].max() > 30 * (least or history.cost[:, which].min()) > 0:
        row[0].set_yscale("log")
    name_axes(row[0], "Iteration", "Cost", "Cost by iteration")
    if not with_path:
        return row[0]
    _path(row[1], problem, history.params[:, :, which], which, color or FITTED)
    name_axes(row[1], names[0], names[1], "Path over the cost's contours")
    return row


def _path(ax: Axes, problem: Problem, path: np.ndarray, which: int, color: Any) -> None:
    best = problem.exact[:, which]
    is_first = not ax.lines
    corners = np.vstack(
        [path, best, *(line.get_xydata() for line in ax.lines if line.get_label() == "descent")]
    )
    margin = 0.25 * np.ptp(corners, axis=0)
    margin = np.where(margin > 0, margin, problem.scales[:, which])
    least, most = corners.min(axis=0) - margin, corners.max(axis=0) + margin
    # The contours are ellipses, and drawing them as such keeps a narrow valley sharp.
    box = np.array([[a, b] for a in (least[0], most[0]) for b in (least[1], most[1])])
    radius = np.linalg.norm((box - best) @ problem.A.T, axis=1).max()
    angles = np.linspace(0, 2 * np.pi, 2000)
    ellipse = np.linalg.solve(problem.A, [np.cos(angles), np.sin(angles)])
    for size in radius * np.linspace(0.12, 1, 12 * is_first) ** 2:
        ax.plot(*(best[:, None] + size * ellipse), color=GUIDE, linewidth=0.6)
    ax.plot(*path.T, ".-", color=color, markersize=3, linewidth=1, label="descent")
    ax.plot(*path[0], "o", color=color, label="start")
    ax.plot(*best, "*", color=POINTS, markersize=12, label="minimum")
    ax.set(xlim=(least[0], most[0]), ylim=(least[1], most[1]))
    if is_first:
        ax.legend(loc="best")
