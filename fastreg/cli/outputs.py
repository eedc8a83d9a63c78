"""Results as text, JSON, CSV, Parquet and pictures."""

from __future__ import annotations

import io
import json
import math
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

import fastreg
from fastreg.readers.files.common import polars
from fastreg.readers.files.paths import PARQUET_SUFFIXES
from fastreg.results.display import Table
from fastreg.results.fit import Fit, model_of
from fastreg.results.fits import Fits
from fastreg.support.csv_text import SUSPECT, inert
from fastreg.support.optional import require
from fastreg.support.output import atomic_write, held_back

_STATISTICS = ("sigma", "r2", "adj_r2", "within_r2", "fvalue", "f_pvalue", "loglik", "aic", "bic")


def as_text(fit: Fit | Fits, *, as_json: bool) -> str:
    if isinstance(fit, Fit):
        return json.dumps(_report(fit), indent=2) if as_json else fit.summary()
    if as_json:
        return json.dumps(_records(fit.table()), indent=2, default=str)
    return _csv(_frame(fit.table()), header=True).decode()[:-1]


def _frame(table: dict[str, Any]) -> Any:
    pl = polars()
    return pl.DataFrame(
        [pl.Series(name, values, nan_to_null=True, strict=False) for name, values in table.items()]
    )


def _csv(frame: Any, *, header: bool) -> bytes:
    pl, text = polars(), io.BytesIO()  # Polars would write past the buffer of a real file
    for name, dtype in frame.schema.items():
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            column = frame[name].cast(pl.String)
            risky = column.filter(column.str.contains(SUSPECT)).unique()
            frame = frame.with_columns(column.replace({value: inert(value) for value in risky}))
    frame.columns = list(map(inert, frame.columns))
    frame.write_csv(text, include_header=header, null_value="NA")
    return text.getvalue()


def write_tables(tables: Iterable[dict[str, Any]], path: str | None) -> None:
    """One after another, as one table."""
    with atomic_write(path) if path else held_back(sys.stdout.buffer) as output, ExitStack() as writers:
        writer = None
        for number, frame in enumerate(map(_frame, tables)):
            if not (path and path.lower().endswith(PARQUET_SUFFIXES)):
                output.write(_csv(frame, header=not number))
                continue
            if writer is None:
                parquet = require("pyarrow.parquet", "Writing Parquet", "pyarrow")
                writer = writers.enter_context(parquet.ParquetWriter(output, frame.to_arrow().schema))
            writer.write_table(frame.to_arrow().cast(writer.schema))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_plain(each) for each in value.tolist()]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _records(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*map(_plain, table.values()), strict=True)]


def _report(fit: Fit) -> dict[str, Any]:
    model = model_of(fit)
    effects = model.encoder.effects
    return {
        "formula": model.encoder.formula,
        "coefficients": _records(fit.table()),
        "absorbed": {} if effects is None else dict(zip(effects.names, effects.level_counts(), strict=True)),
        "first_stage": _records(fit.first_stage or Table()),
        "se": model.covariance.kind,
        "clusters": model.covariance.clusters,
        "alpha": fit.alpha,
        "cv": fit.cv and {name: _plain(value) for name, value in fit.cv._asdict().items()},
        "dropped": fit.moments.dropped,
        **{
            name: _plain(getattr(fit, name))
            for name in ("nobs", "rank", "df_residual", "converged", "singletons", *_STATISTICS)
        },
    }


def draw(fit: Fit | Fits, data: fastreg.Csv, file: IO[bytes], kind: str) -> None:
    plot = fastreg.plot
    from matplotlib.figure import Figure  # needs no display

    if isinstance(fit, Fits) or (fit.alpha is not None and fit.path is None):
        figure = Figure(layout="constrained")
        plot.coefficients(fit, ax=figure.subplots())
    elif fit.path is not None:
        figure = Figure((10, 4), layout="constrained")
        plot.path(fit, axes=figure.subplots(1, 2))
    elif model_of(fit).encoder.is_a_curve:
        figure = Figure(layout="constrained")
        plot.line(fit, data, ax=figure.subplots())
    else:
        figure = Figure((10, 8), layout="constrained")
        plot.diagnostics(fit, data, axes=figure.subplots(2, 2))
    figure.savefig(file, format=kind)
