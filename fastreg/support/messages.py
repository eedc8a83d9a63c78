"""Warnings, suggestions, and users' text made safe to show."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType


class FitWarning(UserWarning):
    """The fit is usable, but not all that was asked for."""


def warn(message: str) -> None:
    """Warn at the first caller outside fastreg."""
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "fastreg":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FitWarning, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    if not known:
        return "There are none at all."
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold()[:200], folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(known)}."


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
