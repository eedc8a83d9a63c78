"""The course of a gradient descent."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg.estimators.solvers.problem import Problem
from fastreg.plot._drawing import FITTED, GUIDE, POINTS, label, panels, position
from fastreg.results.fit import Fit, model_of


def descent(fit: Fit, *, response: int | str = 0, axes: Any = None) -> Axes | np.ndarray:
    """The cost by iteration and, for two parameters, the path over the cost's contours.

    axes : one, for the cost alone, or two. Returns the one, or an array of the two.
    """
    model = model_of(fit)
    which, history = (
        position(response, model.schema.response_names, "response"),
        model.estimate.solution.history,
    )
    if history is None:
        raise ValueError("This fit has no history. Fit with solver=GradientDescent().")
    with_path = fit.rank == len(fit.names) == 2 and (axes is None or np.size(axes) == 2)
    row = panels(axes, 1, 2 if with_path else 1)[0]
    cost = history.cost[:, which]
    row[0].plot(history.iteration, cost, color=POINTS)
    if history.iteration[-1] > 100:
        # The first few steps often do most of the work.
        row[0].set_xscale("symlog", linthresh=1, linscale=0.3)
        row[0].set_xlim(left=0)
    if cost.max() > 100 * cost.min() > 0:
        row[0].set_yscale("log")
    label(row[0], "Iteration", "Cost", "Cost by iteration")
    if not with_path:
        return row[0]
    _path(row[1], Problem(model.estimate.factor, standardise=False), history.params[:, :, which], which)
    label(row[1], fit.names[0], fit.names[1], "Path over the cost's contours")
    return row


def _path(ax: Axes, problem: Problem, path: np.ndarray, which: int) -> None:
    best = problem.exact[:, which]
    corners = np.vstack([path, best])
    margin = 0.25 * np.ptp(corners, axis=0)
    margin = np.where(margin > 0, margin, problem.scales[:, which])
    least, most = corners.min(axis=0) - margin, corners.max(axis=0) + margin
    # The contours are ellipses, and drawing them as such keeps a narrow valley sharp.
    box = np.array([[a, b] for a in (least[0], most[0]) for b in (least[1], most[1])])
    radius = np.linalg.norm((box - best) @ problem.A.T, axis=1).max()
    angles = np.linspace(0, 2 * np.pi, 2000)
    ellipse = np.linalg.solve(problem.A, [np.cos(angles), np.sin(angles)])
    for size in radius * np.linspace(0.12, 1, 12) ** 2:
        ax.plot(*(best[:, None] + size * ellipse), color=GUIDE, linewidth=0.6)
    ax.plot(*path.T, ".-", color=FITTED, markersize=3, linewidth=1, label="descent")
    ax.plot(*path[0], "o", color=FITTED, label="start")
    ax.plot(*best, "*", color=POINTS, markersize=12, label="minimum")
    ax.set(xlim=(least[0], most[0]), ylim=(least[1], most[1]))
    ax.legend(loc="best")
