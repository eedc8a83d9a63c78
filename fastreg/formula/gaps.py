"""Why no row is left: a count of what is missing, and the message that it gives."""

from __future__ import annotations

from collections import Counter

import numpy as np

from fastreg.data.columns import Column, Labels, is_missing
from fastreg.formula.errors import TooFewValuesError
from fastreg.support.messages import listing

_MOST_SHOWN = 5


def first_row_is_complete(columns: list[Column]) -> bool:
    """A quick way to tell, most of the time, that some row is complete. There must be a row."""
    for column in columns:
        if isinstance(column, Labels):
            missing = column.codes[0] < 0
        else:
            missing = column[0] != column[0] if column.ndim == 1 else np.isnan(column[0]).any()
        if missing:
            return False
    return True


def count_gaps(names: list[str], columns: list[Column]) -> Counter[str]:
    """How many rows each named value is missing in."""
    return Counter({name: int(is_missing(column).sum()) for name, column in zip(names, columns, strict=True)})


def no_complete_row(rows: int, empty: list[str], gaps: Counter[str]) -> TooFewValuesError:
    """`empty` has the columns with no values at all, which are the cause if there are any."""
    if not rows:
        return TooFewValuesError("The data has no rows.")
    if empty:
        subject = f"Column {empty[0]!r} is" if len(empty) == 1 else f"Columns {listing(empty)} are"
        return TooFewValuesError(
            f"{subject} missing in every row (of {rows:,}), so no row is left. "
            "Fill in the values, or fit other columns."
        )
    counts = [f"{name!r} is missing in {count:,}" for name, count in gaps.most_common() if count]
    more = f", and {len(counts) - _MOST_SHOWN} more have gaps" if len(counts) > _MOST_SHOWN else ""
    return TooFewValuesError(
        f"Every row (of {rows:,}) has a missing value: {', '.join(counts[:_MOST_SHOWN])}{more}. "
        "Fill in the values, or leave out what is most often missing."
    )
