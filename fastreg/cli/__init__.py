"""The command line. Results go to stdout and messages to stderr."""

from __future__ import annotations

import argparse
import io
import json
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

import fastreg
from fastreg import demo
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.inference.choice import Errors
from fastreg.inference.heteroskedastic import HC_KINDS
from fastreg.minimise.optim import METHODS
from fastreg.readers.files import expand
from fastreg.readers.files.common import polars
from fastreg.readers.files.paths import is_parquet
from fastreg.results.display import Table
from fastreg.results.fit import Fit, model_of
from fastreg.results.fits import Fits, many_of
from fastreg.support.csv_text import inert
from fastreg.support.messages import printable
from fastreg.support.output import atomic_write, held_back

_DATA_HELP = "a CSV, TSV or Parquet file, a folder of them, or a quoted glob"
_STATISTICS = ("sigma", "r2", "adj_r2", "within_r2", "fvalue", "f_pvalue", "loglik", "aic", "bic")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = " Put quotes around a glob or a formula." if message.startswith("unrecognized") else ""
        self.exit(2, f"fastreg: {printable(message)}.{hint} See {self.prog} --help.\n")


def _parser() -> _Parser:
    parser = _Parser(prog="fastreg", description="Fast, accurate linear regression.")
    parser.add_argument("--version", action="version", version=fastreg.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    fit = commands.add_parser("fit", help="fit a formula to files")
    fit.set_defaults(run=_fit)
    fit.add_argument("data", help=_DATA_HELP)
    fit.add_argument("formula", help='an R formula, such as "y ~ x + factor(g)"')
    fit.add_argument("--weights", metavar="COLUMN", help="precision weights")
    fit.add_argument(
        "--se",
        choices=(*HC_KINDS, "NW", "DK"),
        type=str.upper,
        help="robust standard errors: heteroskedasticity-consistent, Newey-West or Driscoll-Kraay",
    )
    fit.add_argument("--lags", type=int, help="for NW and DK")
    fit.add_argument("--time", metavar="COLUMN", help="for NW and DK; NW's default is the rows' order")
    fit.add_argument("--unit", metavar="COLUMN", help="for NW on a panel")
    fit.add_argument(
        "--cluster",
        metavar="COLUMN",
        action="append",
        help="clustered standard errors; repeat it for more keys",
    )
    fit.add_argument(
        "--by",
        metavar="COLUMN",
        action="append",
        help="fit each group, and write the table as CSV; repeat it for more keys",
    )
    fit.add_argument("--ridge", type=float, default=0.0, help="the penalty on the slopes")
    fit.add_argument(
        "--lasso",
        metavar="ALPHA",
        nargs="?",
        const="cv",
        type=_alpha,
        help="a lasso; with no ALPHA, cross-validation chooses it",
    )
    fit.add_argument("--l1-ratio", type=float, help="under 1, for the elastic net")
    fit.add_argument(
        "--folds", type=_folds, help="cross-validate: a number of folds, or the column that has each row's"
    )
    solvers = ["cholesky", "descent", *map(str.lower, METHODS)]
    fit.add_argument(
        "--solver", choices=solvers, type=str.lower, default="cholesky", help="default: cholesky"
    )
    fit.add_argument("--alpha", type=float, help="the step size, for textbook descent")
    fit.add_argument("--iterations", type=int, help="the number of descent steps")
    fit.add_argument(
        "--missing", choices=("drop", "raise"), default="drop", help="for incomplete rows; default: drop"
    )
    fit.add_argument("--threads", type=int, help="the most threads to fit with")
    fit.add_argument("--json", action="store_true", help="print JSON in place of the summary")
    fit.add_argument("--save", metavar="MODEL", help="save the model, for predict")
    fit.add_argument(
        "--plot", metavar="IMAGE", help="draw the line if there is one predictor, or else diagnostics"
    )

    predict = commands.add_parser("predict", help="write a CSV row of predictions for each row of a file")
    predict.set_defaults(run=_predict)
    predict.add_argument("model", help="a file from fit --save")
    predict.add_argument("data", help=_DATA_HELP)
    predict.add_argument(
        "--interval", choices=("confidence", "prediction"), help="add lower and upper limits"
    )
    predict.add_argument("--level", type=float, default=0.95, help="of the interval; default: 0.95")
    predict.add_argument("-o", "--output", metavar="FILE", help="write here in place of stdout")

    commands.add_parser("demo", help="compare with numpy.linalg.lstsq").set_defaults(run=lambda _: demo.run())
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale lacks must not lose the fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_signals(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", fastreg.FitWarning)
            options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        message = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"fastreg: {printable(message)}", file=sys.stderr)
        return 1
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"fastreg: warning: {printable(message)}", file=sys.stderr)
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn a request to stop into an exception, so that temporary files are removed."""

    def stop(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # One that is ignored, as under nohup, stays so.
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _solver(options: argparse.Namespace) -> Solver | None:
    if options.solver == "descent":
        return fastreg.GradientDescent(options.alpha, options.iterations)
    if options.alpha is not None or options.iterations is not None:
        raise ValueError("--alpha and --iterations need --solver descent.")
    return next((fastreg.Optim(method) for method in METHODS if method.lower() == options.solver), None)


def _alpha(text: str) -> float | str:
    return text if text == "cv" else float(text)


def _folds(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _penalty(options: argparse.Namespace) -> fastreg.Lasso | None:
    if options.lasso is None:
        if options.l1_ratio is not None:
            raise ValueError("--l1-ratio needs --lasso.")
        return None
    ratio = 1.0 if options.l1_ratio is None else options.l1_ratio
    return fastreg.Lasso(None if options.lasso == "cv" else options.lasso, l1_ratio=ratio)


def _errors(options: argparse.Namespace) -> Errors:
    if options.se not in ("NW", "DK"):
        if (options.lags, options.time, options.unit) != (None, None, None):
            raise ValueError("--lags, --time and --unit need --se NW or --se DK.")
        return options.se
    if options.lags is None:
        raise ValueError(f"--se {options.se} needs --lags.")
    if options.se == "NW":
        return fastreg.NeweyWest(options.lags, options.time, options.unit)
    if options.time is None or options.unit is not None:
        raise ValueError("--se DK needs --time, and takes no --unit.")
    return fastreg.DriscollKraay(options.lags, options.time)


def _check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    taken = {Path(path).resolve() for path in inputs}
    for path in filter(None, outputs):
        if (target := Path(path).expanduser().resolve()) in taken:
            raise ValueError(f"{path} is already one of this command's files. Write to another name.")
        taken.add(target)


def _fit(options: argparse.Namespace) -> None:
    _check_outputs([options.save, options.plot], expand(options.data))
    passed = {
        name: getattr(options, name)
        for name in ("weights", "cluster", "by", "folds", "ridge", "missing", "threads")
    }
    with ExitStack() as outputs:
        image = options.plot and outputs.enter_context(atomic_write(options.plot))
        fit = fastreg.lm(
            options.formula,
            options.data,
            solver=_solver(options),
            se=_errors(options),
            penalty=_penalty(options),
            **passed,
        )
        if isinstance(fit, Fits):
            text = (
                json.dumps(_records(fit.table()), indent=2, default=str)
                if options.json
                else _csv(fit.table()).decode()[:-1]
            )
        else:
            text = json.dumps(_report(fit), indent=2) if options.json else fit.summary()
        if image:
            _draw(fit, options.data, image, Path(options.plot).suffix[1:] or "png")
        if options.save:
            fit.save(options.save)
    print(text)


def _csv(table: dict[str, Any], *, header: bool = True) -> bytes:
    def column(values: Any) -> Any:
        if not isinstance(values, list):
            return values
        safe = {value: inert(value) if isinstance(value, str) else str(value) for value in set(values)}
        return list(map(safe.__getitem__, values))

    text = io.BytesIO()  # Polars would write past the buffer of a real file
    columns = [
        polars().Series(str(place), column(values), nan_to_null=True)
        for place, values in enumerate(table.values())
    ]
    frame = polars().DataFrame(columns)
    frame.columns = list(map(inert, table))
    frame.write_csv(text, include_header=header, null_value="NA")
    return text.getvalue()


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


def _draw(fit: Fit | Fits, data: str, file: IO[bytes], kind: str) -> None:
    plot = fastreg.plot
    from matplotlib.figure import Figure  # needs no display

    if isinstance(fit, Fits):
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


def _predict(options: argparse.Namespace) -> None:
    _check_outputs([options.output], [options.model, *expand(options.data)])
    if options.output and (is_parquet(options.output) or options.output.lower().endswith(".gz")):
        raise ValueError(f"predict writes plain CSV, so {options.output} would be misnamed. End it in .csv.")
    fit = fastreg.load(options.model)
    model = many_of(fit) if isinstance(fit, Fits) else model_of(fit)
    if isinstance(fit, Fits) and (options.interval or fit.formula is None):
        raise ValueError(
            "Groups give no --interval, and need a formula that names their keys. Use Python for these."
        )
    pieces = model.encoder.file_pieces(options.data, weighted=options.interval == "prediction")
    schema = model.schema
    # The prefix also keeps a spreadsheet from taking a response's name for a formula.
    suffixes = [""] if schema.vector else [f"_{name}" for name in schema.response_names]
    with atomic_write(options.output) if options.output else held_back(sys.stdout.buffer) as output:
        for index, (frame, precision) in enumerate(pieces):
            if options.interval and isinstance(fit, Fit):
                limits = fit.predict_interval(
                    frame, kind=options.interval, level=options.level, weights=precision
                )
                parts = limits._asdict()
            else:
                parts = {"fit": fit.predict(frame)}
            table = {
                part + suffix: column
                for part, values in parts.items()
                for suffix, column in zip(suffixes, np.atleast_2d(values.T), strict=True)
            }
            output.write(_csv(table, header=not index))
