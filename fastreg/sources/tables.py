"""Opening a user's table, with what a formula needs of each of a file's columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from fastreg.data.columns import FACTOR_KINDS
from fastreg.formula.design import Design
from fastreg.formula.functions import FACTOR_FUNCTIONS, SWITCHES, Calendar, bind, class_of
from fastreg.formula.syntax import Call, Name, Node, names_in, parse_expression, walk
from fastreg.readers.arrow_stream import rereadable
from fastreg.readers.dask import DaskStream
from fastreg.readers.files import FileStream
from fastreg.readers.files.common import Roles
from fastreg.readers.files.numerals import is_canonical
from fastreg.readers.frames import Frame, is_frame
from fastreg.readers.streams import LazyStream, Stream, is_path
from fastreg.support.optional import is_instance

Table = Frame | Stream


def clock_columns(design: Design) -> tuple[set[str], set[str]]:
    """The columns that calendar functions read, and those of them that are used in other ways too."""
    terms, nodes = design.terms, list[Node]()
    for text in filter(None, (design.weights, design.subset)):
        with suppress(ValueError):
            nodes.append(parse_expression(text, SWITCHES))
    parts = [
        part for root in (*terms.variables, *terms.responses, *terms.offsets, *nodes) for part in walk(root)
    ]
    read = Counter(name for part in parts if class_of(part) is Calendar for name in names_in(part))
    used = Counter(part.name for part in parts if isinstance(part, Name)) + Counter(
        design.key_columns(observed=True)
    )
    return set(read), {name for name in read if used[name] > read[name]}


def factor_columns(*nodes: Node) -> set[str]:
    """The columns whose own values are levels, as in factor(g) but not factor(x > 0)."""
    calls = (part for node in nodes for part in walk(node) if isinstance(part, Call))
    arguments = (each for call in calls if call.function in FACTOR_FUNCTIONS for each in bind(call).operands)
    return {argument.name for argument in arguments if isinstance(argument, Name)}


def open_table(data: Any, roles: Roles, *, gaps: bool = False) -> Table:
    """The other arguments tell a file's header and types; see FileStream."""
    data = rereadable(data)
    if isinstance(data, Frame | Stream):
        return data
    if is_frame(data):
        return Frame(data)
    if is_path(data):
        return FileStream(data, roles, gaps=gaps)
    if is_instance(data, "polars", "LazyFrame"):
        return LazyStream(data)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return DaskStream(data)
    raise TypeError(
        f"The data is a {type(data).__name__}, but a formula needs named columns. "
        "Pass a data frame, a dict of columns or a file's path."
    )


def reopen_table(data: Any, design: Design, observed: bool, also: Collection[str] = ()) -> Table:
    """New data for a fitted design. A file's columns are read as the kinds that they had in the fit."""
    columns, terms = design.columns(observed), design.terms
    if not is_path(data):
        return open_table(data, Roles(set(columns)))
    levels = {
        name: design.levels[variable]
        for variable, node in zip(terms.variable_names, terms.variables, strict=True)
        if variable in design.levels
        for name in ([node.name] if isinstance(node, Name) else factor_columns(node))
    }
    text, numeric, numerals = [], [], []
    for name in columns:
        kind = design.kinds.get(name)
        # 7.0 names the level 7 only if every level is a number. A column with no kind is a key.
        numbered = name in levels and all(map(is_canonical, levels[name]))
        if kind is None and name not in design.key_columns(observed):
            continue  # it had no values in the fit
        if kind is None or (kind in FACTOR_KINDS and numbered):
            numerals.append(name)
        elif kind == "label":
            text.append(name)
        else:
            numeric.append(name)
    labels = {*levels, *design.key_columns(observed=False)}
    roles = Roles({*columns, *also}, set(text), set(numeric), labels, set(numerals), *clock_columns(design))
    roles.levels.update(*design.levels.values())
    return open_table(data, roles, gaps=True)
