"""A table seen through a formula: the Source whose batches a Design encodes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fastreg.data.batch import Batch
from fastreg.data.columns import FACTOR_KINDS, Chunk
from fastreg.data.source import COLUMN_VIEWS, Result, Slices, Source, fold_slices, sample_rows, split_rows
from fastreg.formula.design import Design, UnseenLevelError
from fastreg.formula.evaluate import FACTOR_FUNCTIONS, bind
from fastreg.formula.learning import TooFewValuesError, learn_constants, with_levels
from fastreg.formula.syntax import Call, Name, Node, names_in, walk
from fastreg.formula.terms import Terms
from fastreg.readers.dask import DaskStream
from fastreg.readers.files import FileStream
from fastreg.readers.files.common import MixedColumnError
from fastreg.readers.files.numerals import is_canonical
from fastreg.readers.frames import Frame, check_columns, is_frame
from fastreg.readers.streams import LazyStream, Stream, is_path
from fastreg.sums.precision import measure
from fastreg.sums.sums import Moments
from fastreg.support.optional import is_instance

Table = Frame | Stream
_GLANCE_ROWS = 8192


def measure_formula(draft: Design, data: Any, drop: bool, threads: int | None) -> tuple[Source, Moments]:
    """Complete the design from the data, and return the encoded rows with their moments."""
    terms = draft.terms
    extra = [name for name in (draft.weights, draft.cluster) if name is not None]
    numeric = {node.name for node in terms.responses if isinstance(node, Name)} | {draft.weights or ""}
    factors = (
        node for node in terms.variables if isinstance(node, Call) and node.function in FACTOR_FUNCTIONS
    )
    may_be_text = set(names_in(*factors)) - numeric
    # Clusters are only told apart, so any labels will do, unless the model uses that column too.
    used = {*names_in(*terms.variables, *terms.offsets, *terms.responses), *numeric}
    in_dot = terms.dotted and draft.cluster not in terms.mentioned
    clusters = {draft.cluster or ""}
    if not in_dot:
        may_be_text |= clusters - used
    labels = clusters | _factor_columns(*terms.variables)
    text: set[str] = set()
    numerals: set[str] = set()
    while True:
        table = open_table(
            data, terms.mentioned + extra, text, numeric, threads, labels=labels, numerals=numerals
        )
        check_columns(terms.mentioned + extra, table.names)
        design = replace(draft, dot=Terms(draft.formula, table.names).dot if terms.dotted else [], learned={})
        try:
            return _measure(table, design, drop, threads)
        except MixedColumnError as error:
            # Labels are read as numbers, which sort as numbers, unless some are too long or are words.
            wider = numerals if error.too_long else text
            if error.column not in may_be_text - wider:
                raise
            wider.add(error.column)


def _factor_columns(*nodes: Node) -> set[str]:
    """The columns whose own values are levels, as in factor(g) but not factor(x > 0)."""
    calls = (part for node in nodes for part in walk(node) if isinstance(part, Call))
    arguments = (bind(call)["x"] for call in calls if call.function in FACTOR_FUNCTIONS)
    return {argument.name for argument in arguments if isinstance(argument, Name)}


def _measure(table: Table, design: Design, drop: bool, threads: int | None) -> tuple[Source, Moments]:
    check_columns(design.columns(True), table.names)
    everything = partial(_scan, table, threads)
    learn_constants(design, everything)
    # A glance usually sees every level, which spares a pass. If not, the first unseen level says so.
    with suppress(TooFewValuesError, UnseenLevelError):
        source = modelled(table, with_levels(design, partial(glance, table)), True, drop, threads)
        return source, measure(source)
    source = modelled(table, with_levels(design, everything), True, drop, threads)
    return source, measure(source)


def open_table(
    data: Any,
    mentioned: Collection[str],
    text: Collection[str],
    numeric: Collection[str],
    threads: int | None,
    gaps: bool = False,
    *,
    labels: Collection[str] = (),
    numerals: Collection[str] = (),
) -> Table:
    """The other arguments tell a file's header and types; see FileStream."""
    if isinstance(data, Frame | Stream):
        return data
    if is_frame(data):
        return Frame(data)
    if is_path(data):
        return FileStream(data, mentioned, text, numeric, gaps, threads, labels=labels, numerals=numerals)
    if is_instance(data, "polars", "LazyFrame"):
        return LazyStream(data, threads)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return DaskStream(data)
    raise TypeError(
        f"The data is a {type(data).__name__}, but a formula needs named columns. "
        "Pass a data frame, a dict of columns or a file's path."
    )


def reopen_table(data: Any, design: Design, observed: bool) -> Table:
    """New data for a fitted design. A file's columns are read as the kinds that they had in the fit."""
    columns, terms = design.columns(observed), design.terms
    if not is_path(data):
        return open_table(data, columns, (), (), None)
    levels = {
        name: design.levels[variable]
        for variable, node in zip(terms.variable_names, terms.variables, strict=True)
        if variable in design.levels
        for name in ([node.name] if isinstance(node, Name) else _factor_columns(node))
    }
    text, numeric, numerals = [], [], []
    for name in columns:
        kind = design.kinds.get(name)
        # 7.0 names the level 7 only if every level is a number. A column with no kind is the cluster.
        numbered = name in levels and all(map(is_canonical, levels[name]))
        if kind is None or (kind in FACTOR_KINDS and numbered):
            numerals.append(name)
        elif kind == "label":
            text.append(name)
        else:
            numeric.append(name)
    return open_table(data, columns, text, numeric, None, gaps=True, labels=levels, numerals=numerals)


def _scan(
    table: Table,
    threads: int | None,
    columns: list[str],
    fn: Callable[[Chunk], Result],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Fold over all the rows."""
    if isinstance(table, Stream):
        return table.fold(columns, partial(_scan, threads=1, columns=columns, fn=fn, merge=merge), merge)
    selection = table.select(columns)
    parts = split_rows(selection.rows, 1, len(columns))
    return fold_slices(parts, lambda rows: fn(selection.chunk(rows)), merge, threads)


def glance(table: Table, columns: list[str], fn: Callable[[Chunk], Result], merge: Any = None) -> Result:
    """A scan of a few rows: evenly spaced ones in memory, and the first ones of a stream."""
    selection = (table.head(columns) if isinstance(table, Stream) else table).select(columns)
    rows = sample_rows(selection.rows, _GLANCE_ROWS)
    chunk = selection.chunk(rows)
    return fn(chunk._replace(locate=lambda row: selection.locate(row * rows.step)))


def modelled(
    table: Table, design: Design, observed: bool, drop: bool = True, threads: int | None = None
) -> Source:
    """The table's predictors and, if `observed`, its responses, weights and clusters."""
    check_columns(design.columns(observed), table.names)
    if isinstance(table, Stream):
        return _StreamRows(table, design, observed, drop)
    return _FrameRows(table, design, observed, drop, threads)


class _FrameRows(Slices):
    def __init__(self, frame: Frame, design: Design, observed: bool, drop: bool, threads: int | None) -> None:
        self.selection = frame.select(design.columns(observed))
        self.encode = partial(design.encode, observed=observed, drop=drop)
        self.schema, self.rows, self.threads = design.schema, self.selection.rows, threads
        terms = design.terms
        if all(len(term) == 1 for term in terms.terms) and all(
            isinstance(node, Name) for node in terms.variables
        ):
            self.sizes = COLUMN_VIEWS

    def batch(self, rows: slice) -> Batch:
        return self.encode(self.selection.chunk(rows))


class _StreamRows(Source):
    def __init__(self, stream: Stream, design: Design, observed: bool, drop: bool) -> None:
        self.stream, self.schema, self.columns = stream, design.schema, design.columns(observed)
        self.open = partial(_FrameRows, design=design, observed=observed, drop=drop, threads=1)

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        return self.stream.fold(self.columns, partial(_fold_frame, self.open, fn, merge), merge)


def _fold_frame(rows_of: Callable[[Frame], Slices], fn: Any, merge: Any, frame: Frame) -> Any:
    return rows_of(frame).fold(fn, merge)
