"""Users' text in a CSV that we write stays text: in a spreadsheet, and on a terminal."""

import re

from fastreg.support.messages import printable

SUSPECT = r"^\s*[-=+@]|[^ -~]"  # only such text can need a change
_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")


def inert(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run, and control characters spelled out."""
    if not text.isprintable():
        text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text
