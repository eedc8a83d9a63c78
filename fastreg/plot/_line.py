"""The data with the fitted line."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from fastreg.data.batch import Batch, column_of, dense
from fastreg.data.columns import TIME_KINDS, Chunk, Labels, zoned
from fastreg.formula.design import Design
from fastreg.formula.encoding import complete_rows
from fastreg.formula.syntax import Name, deparse, names_in
from fastreg.plot._drawing import FITTED, LINE, chosen_response, cloud, complete, label, panels, position
from fastreg.results.fit import Fit
from fastreg.results.rowwise import collect, fitted_and_errors, open_observed
from fastreg.results.statistics import t_quantile
from fastreg.sources.modelled import glance, modelled, reopen_table

_GRID, _AVERAGED_ROWS = 200, 256


def line(
    fit: Fit,
    *data: Any,
    x: int | str | None = None,
    response: int | str = 0,
    level: float | None = 0.95,
    ax: Any = None,
) -> Any:
    """Plot the response against one predictor, with the fitted line. The other predictors are at their means.

    data : `X, y`, or the table given to `lm`.
    x : the predictor, by name or position. By default it is the first numeric one that varies.
    level : of the confidence and prediction bands, or None for no bands. After a weighted fit, the
        prediction band is for a row of average weight.
    """
    which, schema = chosen_response(fit, response), fit.moments._schema
    design, names = schema.design, _candidates(fit)
    if not names:
        raise ValueError("line needs a numeric predictor. For this fit, use plot.diagnostics.")
    varying = np.argmax(fit.moments._squares[: schema.p] > 0) if design is None else 0
    index = int(varying) if x is None else position(x, names, "x")
    source = open_observed(schema, data)
    if design is None:
        across = collect(source, lambda batch: dense((column_of(batch.X, index),)).T, 1)
    else:
        alone = Design(f"y ~ I({deparse(Name(names[index]))})", [], kinds=design.kinds)
        across = collect(
            modelled(reopen_table(data[0], design, True), alone, False), lambda batch: dense(batch.X).T, 1
        )
    across, up = complete(*across, *collect(source, lambda batch: dense((column_of(batch.Y, which),)).T, 1))

    grid = np.linspace(across.min(), across.max(), _GRID)
    rows = np.tile(fit.moments.means[: schema.p], (_GRID, 1))
    if design is None:
        rows[:, index] = grid
    else:
        sample = glance(reopen_table(data[0], design, False), design.columns(False), lambda chunk: chunk)
        _vary(design, sample, names[index], grid, rows)
    values = fitted_and_errors(
        fit._model, fit._robust and fit._robust.roots, schema.k, Batch(schema, _GRID, (rows,))
    )
    fitted, error = values[which], values[schema.k + which]

    ax = panels(ax, 1, 1)[0, 0]
    if design is not None and design.kinds[names[index]] != "number":
        day = 1 if design.kinds[names[index]] == "date" else 86400
        across, grid = (values / day + date2num(np.datetime64(0, "D")) for values in (across, grid))
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    cloud(ax, across, up)
    ax.plot(grid, fitted, label="fit", **LINE)
    if level is not None and not fit._obstacle:
        scale = t_quantile(level, fit._df_tests) * fit._sigma[which]
        inner, outer = scale * error, scale * np.hypot(error, fit.nobs**0.5 / fit.moments._root_weight)
        shade = {"color": FITTED, "alpha": 0.25, "linewidth": 0, "label": f"{level * 100:g}% confidence"}
        ax.fill_between(grid, fitted - inner, fitted + inner, **shade)
        ax.plot(grid, fitted + outer, "--", linewidth=1, label=f"{level * 100:g}% prediction", **LINE)
        ax.plot(grid, fitted - outer, "--", linewidth=1, **LINE)
        ax.legend(loc="upper left" if fitted[-1] > fitted[0] else "upper right")
    less_offset = " less the offset" if design is not None and design.terms.offsets else ""
    label(ax, names[index], schema.response_names[which] + less_offset)
    return ax


def _candidates(fit: Fit) -> tuple[str, ...]:
    design = fit.moments._schema.design
    if design is None:
        return fit.moments.names
    numeric = [
        node
        for node, name in zip(design.terms.variables, design.terms.variable_names, strict=True)
        if name not in design.levels
    ]
    return tuple(name for name in names_in(*numeric) if design.kinds[name] in ("number", *TIME_KINDS))


def _vary(design: Design, sample: Chunk, name: str, grid: np.ndarray, rows: np.ndarray) -> None:
    """Set the columns that depend on `name` to their averages over some rows, at each value in the grid."""
    terms, kind = design.terms, design.kinds[name]
    moving = {place for place, node in enumerate(terms.variables) if name in names_in(node)}
    affected = np.repeat([bool(moving & set(term)) for term in terms.terms], design.widths)
    usable = np.flatnonzero(complete_rows(list(sample.columns.values()), sample.rows))
    picked = usable[:: max(1, len(usable) // _AVERAGED_ROWS)]
    columns = {
        key: column._replace(codes=column.codes[picked]) if isinstance(column, Labels) else column[picked]
        for key, column in sample.columns.items()
    }
    for row, value in zip(rows, grid, strict=True):
        values = np.full(len(picked), value)
        if kind in TIME_KINDS:
            values = (values * (86400e6 if kind == "date" else 1e6)).astype(np.int64).view("M8[us]")
        columns[name] = zoned(values) if kind == "zoned time" else values
        chunk = sample._replace(columns=columns, rows=len(picked))
        row[affected] = np.nanmean(dense(design.encode(chunk, False, True).X), axis=0)[affected]
