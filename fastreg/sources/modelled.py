"""A table seen through a formula: the Source whose batches a Design encodes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from fastreg.data.batch import Batch
from fastreg.data.columns import Chunk, Column
from fastreg.data.passes import Witness
from fastreg.data.source import (
    COLUMN_VIEWS,
    COPIES,
    KEYED_VIEWS,
    Result,
    Slices,
    Source,
    sample_rows,
    split_rows,
)
from fastreg.formula.design import Design
from fastreg.formula.errors import TooFewValuesError, UnseenLevelError
from fastreg.formula.functions import FACTOR_FUNCTIONS, check_calls
from fastreg.formula.learning import learn_constants
from fastreg.formula.survey import with_levels, with_more_levels
from fastreg.formula.syntax import CONSTANTS, Call, Name, names_in
from fastreg.readers.files.common import MixedColumnError, Roles
from fastreg.readers.frames import Frame, Selection, check_columns
from fastreg.readers.streams import Stream, is_path
from fastreg.sources.subsets import Select, selector
from fastreg.sources.tables import Table, clock_columns, factor_columns, open_table, reopen_table
from fastreg.support.threads import fold_all

_GLANCE_ROWS = 8192


def with_design(
    draft: Design, data: Any, use: Callable[[Design, Source], Result], *, drop: bool, again: bool
) -> Result:
    """Complete the design from the data, and `use` it with the encoded rows.

    That must read them all, and starts anew if it meets a level or a kind of label that was not foreseen.
    again : whether there will be more than one pass over them.
    """
    terms = draft.terms
    if not is_path(data):
        return _fit_table(draft, open_table(data, Roles(set())), use, drop=drop, again=again)
    # A header's names count in any letter case, and a column PI must not take the place of pi.
    possible = set(draft.possible_columns()) - CONSTANTS.keys()
    numeric = {node.name for node in terms.responses if isinstance(node, Name)} | {draft.weights or ""}
    factors = (
        node for node in terms.variables if isinstance(node, Call) and node.function in FACTOR_FUNCTIONS
    )
    may_be_text = set(names_in(*factors)) - numeric
    # Keys are only told apart, so any labels will do, unless the model uses that column too.
    used = {*names_in(*terms.variables, *terms.offsets, *terms.responses), *numeric}
    keys = set(draft.key_columns(observed=True))
    may_be_text |= (keys & set(terms.mentioned) if terms.dotted else keys) - used
    labels = keys | factor_columns(*terms.variables)
    text: set[str] = set()
    numerals: set[str] = set()
    while True:
        table = open_table(data, Roles(possible, text, numeric, labels, numerals, *clock_columns(draft)))
        try:
            return _fit_table(draft, table, use, drop=drop, again=again)
        except MixedColumnError as error:
            # Labels are read as numbers, which sort as numbers, unless some are too long or are words.
            wider = numerals if error.too_long else text
            if error.column not in may_be_text - wider:
                raise
            wider.add(error.column)


def _check_names(design: Design, names: list[str]) -> None:
    terms, extras = design.terms, design.extras.values()
    try:
        check_columns([*terms.mentioned, *names_in(*extras), *design.keys, *design.by], names)
    except ValueError:
        for node in (*terms.variables, *terms.responses, *extras):
            check_calls(node)
        raise


def with_new_levels(design: Design, data: Any) -> Design:
    """A fitted design, with any levels that these rows add put last."""
    if not design.levels:
        return design
    table = reopen_table(data, design, observed=True)
    check_columns(design.columns(observed=True), table.names)
    return with_more_levels(design, partial(_scan, table, None, select=selector(design)))


def _fit_table(
    draft: Design, table: Table, use: Callable[[Design, Source], Result], *, drop: bool, again: bool
) -> Result:
    design = draft.for_columns(table.names)
    _check_names(design, table.names)
    check_columns(design.columns(observed=True), table.names)
    witness = Witness()
    # Constants are learned from all the rows, and levels from the subset, whose passes are not comparable.
    learn_constants(design, partial(_scan, table, witness if design.subset is None else None))
    select = selector(design)

    def used(design: Design, witness: Witness | None) -> Result:
        source = modelled(table, design, observed=True, drop=drop, witness=witness)
        return use(design, source)

    # A glance usually sees every level, which spares a pass. If not, the first unseen level says so.
    with suppress(TooFewValuesError, UnseenLevelError):
        return used(
            with_levels(design, partial(glance, table, select=select), is_sample=True),
            witness if again or design.learned else None,
        )
    return used(with_levels(design, partial(_scan, table, witness, select=select)), witness)


def _scan(
    table: Table,
    witness: Witness | None,
    columns: list[str],
    fn: Callable[[Chunk], Result],
    merge: Callable[[Result, Result], Result],
    split: Callable[[int], list[slice]] | None = None,
    select: Select = Frame.select,
) -> Result:
    """Fold over all the rows. `split` cuts up a frame of so many rows."""
    if isinstance(table, Frame):
        selection = select(table, columns)
        parts = split(selection.rows) if split else split_rows(selection.rows, 1, len(columns), COLUMN_VIEWS)
        return fold_all(parts, lambda rows: fn(selection.chunk(rows)), merge)
    if witness is not None:
        return witness.fold(
            partial(_scan, table, None, columns, split=split, select=select), _columns_of, fn, merge
        )
    on_frame = partial(_scan, witness=None, columns=columns, fn=fn, merge=merge, split=split, select=select)
    return table.fold(columns, on_frame, merge)


def _columns_of(chunk: Chunk) -> tuple[int, Mapping[str, Column]]:
    return chunk.rows, chunk.columns


def glance(
    table: Table,
    columns: list[str],
    fn: Callable[[Chunk], Result],
    merge: object = None,
    select: Select = Frame.select,
) -> Result:
    """A scan of a few rows: evenly spaced ones in memory, and the first ones of a stream."""
    selection = select(table.head(columns) if isinstance(table, Stream) else table, columns)
    rows = sample_rows(selection.rows, _GLANCE_ROWS)
    chunk = selection.chunk(rows)
    return fn(chunk._replace(locate=lambda row: selection.locate(row * rows.step)))


def modelled(
    table: Table,
    design: Design,
    *,
    observed: bool,
    drop: bool = True,
    witness: Witness | None = None,
    fitted: bool = False,
) -> Source:
    """The table's predictors and, if `observed`, its responses, weights and keys.

    If either that or `fitted`, the rows are those of the design's subset.
    """
    columns, encode = design.columns(observed), partial(design.encode, observed=observed, drop=drop)
    select: Select = Frame.select
    if observed or fitted:
        columns, select = list(dict.fromkeys(columns + design.subset_columns)), selector(design)
    check_columns(columns, table.names)
    if isinstance(table, Stream):
        return _StreamRows(table, design, columns, encode, witness, select)
    return _FrameRows(select(table, columns), design, encode)


def _batch_sizes(design: Design) -> tuple[int, int]:
    """Larger if most of the values are read where they lie."""
    if design.coding.copies_most:
        return COPIES
    return KEYED_VIEWS if design.levels or design.key_columns(observed=True) else COLUMN_VIEWS


class _FrameRows(Slices):
    def __init__(self, selection: Selection, design: Design, encode: Callable[[Chunk], Batch]) -> None:
        self.selection, self.encode = selection, encode
        self.sparsity = design.coding.sparsity
        self.schema, self.rows, self.sizes = design.schema, selection.rows, _batch_sizes(design)

    def batch(self, rows: slice) -> Batch:
        return self.encode(self.selection.chunk(rows))


class _StreamRows(Source):
    def __init__(
        self,
        stream: Stream,
        design: Design,
        columns: list[str],
        encode: Callable[[Chunk], Batch],
        witness: Witness | None,
        select: Select,
    ) -> None:
        self.select = select
        self.stream, self.schema, self.columns, self.encode, self.witness = (
            stream,
            design.schema,
            columns,
            encode,
            witness,
        )
        self.split = partial(
            split_rows,
            p=self.schema.p,
            k=self.schema.k,
            sizes=_batch_sizes(design),
            sparsity=design.coding.sparsity,
        )

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        task = partial(_encoded, self.encode, fn)
        return _scan(self.stream, self.witness, self.columns, task, merge, self.split, self.select)

    def require_order(self) -> None:
        self.stream.require_order()

    def placed(self) -> Source:
        placed = copy.copy(self)
        placed.stream = self.stream.placed(self.columns, partial(_height, self.select, self.columns))
        return placed


def _height(select: Select, columns: list[str], frame: Frame) -> int:
    return select(frame, columns).rows


def _encoded(encode: Callable[[Chunk], Batch], fn: Callable[[Batch], Result], chunk: Chunk) -> Result:
    return fn(encode(chunk))
