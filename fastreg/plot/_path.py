"""A lasso's coefficients and cross-validated error, along its path."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg.plot._drawing import FITTED, GUIDE, POINTS, label, legend, panels
from fastreg.results.fit import Fit, model_of

_MOST_NAMED = 10


def path(fit: Fit, *, axes: Any = None) -> np.ndarray:
    """Two panels, with the chosen alpha marked. Slopes are per standard deviation, so that they compare."""
    model, steps = model_of(fit), fit.path
    if steps is None:
        raise ValueError("This fit has no path. Fit with penalty=Lasso(), and no alpha.")
    sums, (left, right) = model.estimate.sums, panels(axes, 1, 2)[0]
    slopes = steps.coef * (sums.norms[:-1] / sums.root_weight)
    order = np.argsort(-abs(slopes).sum(axis=0), kind="stable")[: np.count_nonzero(slopes.any(axis=0))]
    if len(order) > _MOST_NAMED:
        left.plot(steps.alpha, slopes[:, order[_MOST_NAMED:]], color=GUIDE, linewidth=0.5, alpha=0.4)
    named = order[:_MOST_NAMED]
    lines = [left.plot(steps.alpha, slopes[:, j], color=f"C{n}")[0] for n, j in enumerate(named)]
    if lines:
        legend(left, lines, [model.schema.predictor_names[j] for j in named])
    right.fill_between(
        steps.alpha,
        steps.cv_mse - steps.cv_stderr,
        steps.cv_mse + steps.cv_stderr,
        color=POINTS,
        alpha=0.2,
        linewidth=0,
    )
    right.plot(steps.alpha, steps.cv_mse, color=POINTS)
    if steps.cv_mse.max() > 30 * steps.cv_mse.min() > 0:
        right.set_yscale("log")
    for ax in (left, right):
        ax.set_xscale("log")
        ax.axvline(fit.alpha or 0, color=FITTED, linestyle="--", linewidth=1)
    label(left, "alpha", "Coefficient times its column's standard deviation", "Coefficients")
    kept = np.count_nonzero(fit.coef)
    label(
        right,
        "alpha",
        "Mean squared error, with its standard error",
        f"Least error at alpha = {fit.alpha:.3g}, keeping {kept:,}",
    )
    return np.array([left, right])
