"""What each command does."""

from __future__ import annotations

import argparse
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import fastreg
from fastreg.cli.inputs import check_outputs, open_data
from fastreg.cli.outputs import as_text, draw, write_tables
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.inference.choice import Errors
from fastreg.minimise.optim import METHODS
from fastreg.readers.files.stream import KEPT
from fastreg.readers.frames import Frame
from fastreg.results.fit import Fit, model_of
from fastreg.results.fits import Fits, many_of
from fastreg.support.output import atomic_write


def _solver(options: argparse.Namespace) -> Solver | None:
    if options.solver == "descent":
        return fastreg.GradientDescent(options.alpha, options.iterations)
    if options.alpha is not None or options.iterations is not None:
        raise ValueError("--alpha and --iterations need --solver descent.")
    return next((fastreg.Optim(method) for method in METHODS if method.lower() == options.solver), None)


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


def fit(options: argparse.Namespace) -> None:
    names = ("weights", "subset", "cluster", "by", "folds", "ridge", "missing", "threads")
    passed = {name: getattr(options, name) for name in names}
    passed |= {"solver": _solver(options), "se": _errors(options), "penalty": _penalty(options)}
    if "~" not in options.formula and any(
        "~" in given[1:] and not os.path.exists(given) for given in options.data
    ):
        raise ValueError("The formula comes last, after the files. Put quotes around it.")
    with open_data(options, [options.save, options.plot]) as data, ExitStack() as outputs:
        image = options.plot and outputs.enter_context(atomic_write(options.plot))
        result = fastreg.lm(options.formula, data, **passed)
        text = as_text(result, as_json=options.json)
        if image:
            draw(result, data, image, Path(options.plot).suffix[1:] or "png")
        if options.save:
            result.save(options.save)
    print(text)


def summary(options: argparse.Namespace) -> None:
    print(as_text(fastreg.load(options.model), as_json=options.json))


def update(options: argparse.Namespace) -> None:
    saved = fastreg.load(options.model)
    if isinstance(saved, Fits) or saved.formula is None:
        raise ValueError(
            f"{options.model} holds groups, or has no formula, so files cannot be added to it. Fit again."
        )
    with open_data(options, [options.save]) as data:
        result = saved.update(data)
    text = as_text(result, as_json=options.json)
    if options.save:
        result.save(options.save)
    print(text)


def predict(options: argparse.Namespace) -> None:
    check_outputs([options.output], [options.model])
    if options.output and options.output.lower().endswith(".gz"):
        raise ValueError(
            f"predict does not compress, so {options.output} would be misnamed. End it in .csv or .parquet."
        )
    saved, kept = fastreg.load(options.model), list(dict.fromkeys(filter(None, options.keep.split(","))))
    model = many_of(saved) if isinstance(saved, Fits) else model_of(saved)
    if isinstance(saved, Fits) and (options.interval or saved.formula is None):
        raise ValueError(
            "Groups give no --interval, and need a formula that names their keys. Use Python for these."
        )
    suffixes = [""] if model.schema.vector else [f"_{name}" for name in model.schema.response_names]

    def table(frame: Frame, precision: object) -> dict[str, Any]:
        if options.interval and isinstance(saved, Fit):
            asked = {"kind": options.interval, "level": options.level, "unseen": options.unseen}
            parts = saved.predict_interval(frame, weights=precision, **asked)._asdict()
        else:
            parts = {"fit": saved.predict(frame, unseen=options.unseen)}
        columns = {
            part + suffix: column
            for part, values in parts.items()
            for suffix, column in zip(suffixes, np.atleast_2d(values.T), strict=True)
        }
        if clash := columns.keys() & kept:
            raise ValueError(f"--keep names {clash.pop()!r}, and so does the output. Rename that column.")
        return {name: frame.column(KEPT + name) for name in kept} | columns

    with open_data(options, [options.output]) as data:
        pieces = model.encoder.file_pieces(data, weighted=options.interval == "prediction", also=kept)
        write_tables((table(*piece) for piece in pieces), options.output)
