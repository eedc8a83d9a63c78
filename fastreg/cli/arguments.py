"""The commands' options."""

from __future__ import annotations

import argparse
from typing import NoReturn

import fastreg
from fastreg import demo
from fastreg.cli import commands
from fastreg.inference.heteroskedastic import HC_KINDS
from fastreg.minimise.optim import METHODS
from fastreg.support.messages import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = " Put quotes around a glob or a formula." if message.startswith("unrecognized") else ""
        self.exit(2, f"fastreg: {printable(message)}.{hint} See {self.prog} --help.\n")


def parser() -> _Parser:
    parser = _Parser(prog="fastreg", description="Fast, accurate linear regression.")
    parser.add_argument("--version", action="version", version=fastreg.__version__)
    choices = parser.add_subparsers(required=True, metavar="command")

    fit = choices.add_parser("fit", help="fit a formula to files")
    fit.set_defaults(run=commands.fit)
    _add_data(fit)
    fit.add_argument("formula", help='an R formula, such as "y ~ x + factor(g)"')
    fit.add_argument("--weights", metavar="EXPRESSION", help="precision weights")
    fit.add_argument("--subset", metavar="EXPRESSION", help='the rows to fit, such as "year >= 2000"')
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

    predict = choices.add_parser("predict", help="write a CSV row of predictions for each row of a file")
    predict.set_defaults(run=commands.predict)
    predict.add_argument("model", help="a file from fit --save")
    _add_data(predict)
    predict.add_argument(
        "--keep", metavar="COLUMNS", default="", help="copy these columns too, such as id,date"
    )
    predict.add_argument(
        "--unseen", choices=("raise", "nan"), default="raise", help="for a level that the fit never saw"
    )
    predict.add_argument(
        "--interval", choices=("confidence", "prediction"), help="add lower and upper limits"
    )
    predict.add_argument("--level", type=float, default=0.95, help="of the interval; default: 0.95")
    predict.add_argument(
        "-o", "--output", metavar="FILE", help="write here in place of stdout; as Parquet if it is named so"
    )

    summary = choices.add_parser("summary", help="print a saved model's summary")
    summary.set_defaults(run=commands.summary)
    summary.add_argument("model", help="a file from fit --save")

    update = choices.add_parser("update", help="add rows to a saved model")
    update.set_defaults(run=commands.update)
    update.add_argument("model", help="a file from fit --save")
    _add_data(update)
    update.add_argument("--save", "-o", metavar="MODEL", help="save the new model, which may replace the old")
    for command in (summary, update):
        command.add_argument("--json", action="store_true", help="print JSON in place of the summary")

    choices.add_parser("demo", help="compare with numpy.linalg.lstsq").set_defaults(run=lambda _: demo.run())
    return parser


def _alpha(text: str) -> float | str:
    try:
        return text if text == "cv" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a penalty. Give a number, or cv") from None


def _folds(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _header(text: str) -> int | bool:
    if not (text.isdecimal() or text in ("yes", "no")):
        raise argparse.ArgumentTypeError(f"{text!r} is not yes, no or a line number")
    return int(text) if text.isdecimal() else text == "yes"


def _add_data(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "data", nargs="+", help="CSV, TSV or Parquet files, a folder, a glob, or - for standard input"
    )
    text = command.add_argument_group("text files, where their form is ambiguous")
    text.add_argument("--encoding", help="such as latin-1; default: UTF-8")
    text.add_argument("--separator", help="one character, or tab; a space stands for any run of them")
    text.add_argument("--header", type=_header, help="yes, no, or its line number")
    text.add_argument(
        "--na", metavar="TEXT", action="append", help="what is missing (Csv's `missing`); repeat it for more"
    )
    text.add_argument("--decimal", choices=(".", ","), help="the decimal mark")
    text.add_argument("--dates", help="dmy, mdy or a format such as %%d.%%m.%%y")
    text.add_argument("--rows", type=int, help="read only so many rows of each file")
