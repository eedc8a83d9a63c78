"""The rows of a table that `subset` keeps, as a smaller table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.columns import Column, take
from fastreg.data.source import split_rows
from fastreg.formula.design import Design
from fastreg.readers.frames import Frame, Selection
from fastreg.readers.series import Reader
from fastreg.support.threads import fold_all

Select = Callable[[Frame, list[str]], Selection]


def selector(design: Design) -> Select:
    """Like Frame.select, for the rows that the design is fitted to."""
    return Frame.select if design.subset is None else partial(_select, design)


def _select(design: Design, frame: Frame, columns: list[str]) -> Selection:
    whole, tested = frame.select(columns), frame.select(design.subset_columns)
    runs = split_rows(whole.rows, len(design.subset_columns), 0)
    kept = np.concatenate(
        fold_all(runs, lambda rows: [rows.start + design.kept_rows(tested.chunk(rows))], list.__iadd__)
    )
    readers = {name: partial(_read, read, kept) for name, read in whole.readers.items()}
    return Selection(dict(readers), len(kept), lambda row: whole.locate(int(kept[row])), None, whole.first)


def _read(read: Reader, kept: np.ndarray, rows: slice) -> Column:
    places = kept[rows]
    if not len(places):
        return read(slice(0, 0))
    return take(read(slice(int(places[0]), int(places[-1]) + 1)), places - places[0])
