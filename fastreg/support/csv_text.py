"""Users' text in a CSV that we write stays text: in a spreadsheet, and on a terminal."""

from fastreg.support.messages import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def inert(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run, and control characters spelled out."""
    if not text.isprintable():
        text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
