"""Estimates with their intervals: by term, by group, or along the windows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from fastreg.inference.distributions import t_quantiles
from fastreg.inference.statistics import INTERCEPT
from fastreg.plot._drawing import GUIDE, POINTS, label, legend, name_ticks, panels, position
from fastreg.results.fit import Fit, model_of
from fastreg.results.fits import Fits, many_of
from fastreg.results.many import ByWindow

_MOST_NAMED, _MOST_BARS, _MOST_LINES, _MOST_STEPS = 40, 300, 10, 2000


def coefficients(
    fit: Fit | Fits,
    term: str | Sequence[str] | None = None,
    *,
    response: int | str = 0,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot estimates with their confidence intervals.

    term : for a Fit, the parameters or the formula's terms to show, such as "factor(year)" in an event
        study; by default all but the intercept. For Fits, one parameter; by default the first slope.

    Groups that are numbers or dates stand on their own scale. Others are named or, past 40, ranked.
    """
    wanted = [term] if isinstance(term, str) else None if term is None else list(term)
    if isinstance(fit, Fits):
        return _of_many(fit, wanted, response, level, ax)
    schema, names = model_of(fit).schema, fit.names
    which = position(response, schema.response_names, "response")
    terms = (INTERCEPT,) * (len(names) - schema.p) + (schema.terms or schema.predictor_names)
    places = [j for j, name in enumerate(names) if name != INTERCEPT or len(names) == 1]
    if wanted is not None:
        places = [
            j
            for each in wanted
            for j in np.flatnonzero(np.array(terms) == each).tolist() or [position(each, names, "term")]
        ]
    table, axes = fit.table(level=level), panels(ax, 1, 1)[0, 0]
    rows = which * len(names) + np.array(places, int)
    _bars(axes, np.arange(len(places)), *(table[name][rows] for name in ("estimate", "lower", "upper")))
    shown, shared = [names[j] for j in places], {terms[j] for j in places}
    prefix = shared.pop() if len(shared) == 1 < len(places) else ""
    name_ticks(axes, [name.removeprefix(prefix) for name in shown])
    return _finished(axes, prefix, f"Effect on {schema.response_names[which]}", level)


def _of_many(
    fits: Fits, wanted: list[str] | None, response: int | str, level: float, ax: Axes | None
) -> Axes:
    many, names = many_of(fits), fits.names
    if wanted is not None and len(wanted) != 1:
        raise ValueError(
            f"term has {len(wanted)} names, but Fits are drawn one parameter at a time. Give one."
        )
    j = position(wanted[0], names, "term") if wanted else int(names[0] == INTERCEPT and len(names) > 1)
    which = position(response, many.schema.response_names, "response")
    estimate, margin = (
        many.params[:, j, which],
        many.stderr[:, j, which] * t_quantiles(level, fits.df_residual),
    )
    values, keys = np.array([estimate, estimate - margin, estimate + margin]), many.key_columns()
    axes, across = panels(ax, 1, 1)[0, 0], ", ".join(keys)
    if isinstance(many, ByWindow):
        across = _along_windows(axes, many, values)
    elif fits.keys.dtype.kind in "iufM" and len(fits) > 12:
        (_bars if len(fits) <= _MOST_BARS else _band)(axes, fits.keys, *values)
    elif len(fits) <= _MOST_NAMED:
        _bars(axes, np.arange(len(fits)), *values)
        name_ticks(axes, [", ".join(map(str, labels)) for labels in zip(*keys.values(), strict=True)])
    else:
        ranked = values[:, np.argsort(estimate)[: np.count_nonzero(~np.isnan(estimate))]]
        (_bars if len(fits) <= _MOST_BARS else _band)(axes, np.arange(1, ranked.shape[1] + 1), *ranked)
        across += ", ranked by estimate"
    return _finished(axes, across, f"Coefficient of {names[j]}", None if many.obstacle else level)


def _along_windows(axes: Axes, many: ByWindow, values: np.ndarray) -> str:
    """Returns the label of the axis."""
    if many.groups is None or many.codes is None:
        _band(axes, np.arange(values.shape[1]), *values)
        return "Row at which the window ends"
    places, count, labels = many.groups.places.take(many.codes), len(many.groups), []
    for place in range(min(count, _MOST_LINES)):
        own = values[:, places == place]
        _band(axes, np.arange(own.shape[1]), own[0], own[1], own[2], f"C{place}")
        labels.append(", ".join(str(column[place]) for column in many.groups.columns.values()))
    title = ", ".join(many.groups.names) + (
        f" (first {len(labels)} of {count:,})" if count > len(labels) else ""
    )
    legend(axes, list(axes.lines[-len(labels) :]), labels, title)
    return "Row of its group at which the window ends"


def _bars(axes: Axes, x: np.ndarray, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    is_few = len(x) <= _MOST_NAMED
    axes.vlines(x, lower, upper, color=POINTS, linewidth=1.5 if is_few else 0.8, alpha=1 if is_few else 0.5)
    axes.plot(x, estimate, "o", color=POINTS, markersize=5 if is_few else 2.5)


def _band(
    axes: Axes, x: np.ndarray, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, color: str = POINTS
) -> None:
    """Long series keep the extremes of each short run, which look the same."""
    if len(x) > 2 * _MOST_STEPS:
        starts = np.arange(0, len(x), len(x) // _MOST_STEPS)
        x, lower, upper = (
            each.repeat(2)
            for each in (x[starts], np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts))
        )
        estimate = np.column_stack(
            [np.fmin.reduceat(estimate, starts), np.fmax.reduceat(estimate, starts)]
        ).ravel()
    axes.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0)
    axes.plot(x, estimate, color=color, linewidth=1.2)


def _finished(axes: Axes, x: str, y: str, level: float | None) -> Axes:
    limits = axes.get_ylim()
    axes.axhline(0, color=GUIDE, linewidth=0.8, zorder=0)
    axes.set_ylim(limits)  # 0 shows only if it is near
    label(axes, x, y if level is None else f"{y}, with {level * 100:g}% interval")
    return axes
