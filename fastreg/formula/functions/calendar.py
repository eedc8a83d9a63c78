"""Parts of a date or a time, on the clock of the column's own zone."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from fastreg.data.columns import Labels, kind_of
from fastreg.formula.functions.base import Function, Value

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope

_DAY = 86_400
_PARTS: dict[
    str, Callable[[np.ndarray], np.ndarray]
] = {  # from seconds since 1970, which began on a Thursday
    "year": lambda seconds: seconds.view("M8[s]").astype("M8[Y]").view(np.int64) + 1970,
    "month": lambda seconds: seconds.view("M8[s]").astype("M8[M]").view(np.int64) % 12 + 1,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7 + 1,
    "hour": lambda seconds: seconds // 3600 % 24,
}


class Calendar(Function):
    names = tuple(_PARTS)

    def apply(self, scope: Scope) -> Value:
        times = scope.value(self.x)
        if (isinstance(times, Labels) or (isinstance(times, np.ndarray) and times.ndim)) and kind_of(
            times
        ) is None:
            return np.full(scope.rows, np.nan)
        if not isinstance(times, np.ndarray) or times.dtype.kind != "M":
            raise TypeError(
                f"formula has {self.text}, which needs a column of dates or times. Convert it to those."
            )
        missing = np.isnat(times)
        seconds = np.where(missing, 0, times.astype("M8[s]").view(np.int64))
        if times.dtype.metadata:
            seconds += _offsets(seconds, _as_zone(times.dtype.metadata["zone"]))
        parts = _PARTS[self.call.function](seconds)
        return np.where(missing, np.nan, parts) if missing.any() else parts


def _as_zone(zone: tzinfo | str) -> tzinfo | None:
    if not isinstance(zone, str):
        return zone
    return datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)


def _offsets(seconds: np.ndarray, zone: tzinfo | None) -> np.ndarray:
    """Looked up for each day, and for each minute only on the days when the clocks change."""

    def look_up(instants: np.ndarray) -> np.ndarray:
        offsets = (datetime.fromtimestamp(instant, zone).utcoffset() for instant in instants.tolist())
        return np.array([int(offset.total_seconds()) if offset else 0 for offset in offsets], np.int64)

    days, places = np.unique(seconds // _DAY, return_inverse=True)
    at_start, at_end = look_up(days * _DAY), look_up(days * _DAY + _DAY - 1)
    offsets, changing = at_start[places], (at_start != at_end)[places]
    minutes, places = np.unique(seconds[changing] // 60, return_inverse=True)
    offsets[changing] = look_up(minutes * 60)[places]
    return offsets
