"""Errors that several stages of a formula raise, or that their callers catch."""

from fastreg.data.schema import MAX_COLUMNS


class TooFewValuesError(ValueError):
    """The rows looked at give no design. If they were only a sample, the rest may."""


class UnseenLevelError(ValueError):
    """A factor has a level that the design does not know."""


def too_wide(term: str) -> ValueError:
    return ValueError(
        f"{term!r} takes the model past the limit of {MAX_COLUMNS:,} columns. "
        "If it is an ID, leave it out or pass it as cluster=. If it holds numbers as text, convert it."
    )
