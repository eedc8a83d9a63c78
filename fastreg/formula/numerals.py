"""Text that is probably a column of numbers, and would make a factor with a level for each value."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import partial

from fastreg.data.columns import Chunk
from fastreg.data.key import Key
from fastreg.formula.design import Design
from fastreg.formula.functions import class_of
from fastreg.formula.learning import Scan
from fastreg.formula.levels import Found, label_in_row
from fastreg.formula.syntax import Node, deparse, names_in, walk

_MOST_LABELS = 12  # so many numbers can be the points of a scale, months or school years
# With a currency, thousands separators or a percent sign, if any.
_NUMERAL = re.compile(r"\s*[-+\u2212]?[$£€¥]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s?[%€]?\s*")
_WHOLE = re.compile(r"[0-9]{1,18}")


def is_mostly_numerals(node: Node, found: Found) -> bool:
    """Whether a factor that nobody asked for has many levels, and most of them spell numbers."""
    if len(found.present) <= _MOST_LABELS or found.declared:
        return False
    if any(class_of(part).makes_factor for part in walk(node)):
        return False
    texts = [value for value in found.present.values() if isinstance(value, str)]
    count = sum(1 for text in texts if _NUMERAL.fullmatch(text))
    return count > _MOST_LABELS and 2 * count > len(found.present)


def stray_complaint(design: Design, scan: Scan, node: Node, levels: Collection[str]) -> str | None:
    """A message about the first value that is no number, if there is one. Finding its row takes a pass."""
    strays = [level for level in levels if not _NUMERAL.fullmatch(level)]
    if not strays:
        return None
    first = scan(names_in(node), partial(_first_of, design, node, strays), _earlier)
    column = deparse(node)
    return (
        f"{column!r} is text that holds {len(levels) - len(strays):,} different numbers, but also "
        f"{first or repr(strays[0])}. Convert it to numbers, with such values as missing, "
        f"or write factor({column}) if it holds labels."
    )


def numerals_caution(node: Node, levels: Collection[str]) -> str | None:
    """For levels that are all numbers, unless they look like codes: padded with zeros, or consecutive."""
    if all(map(_WHOLE.fullmatch, levels)):
        numbers = [int(level) for level in levels]
        is_padded = any(level.startswith("0") and level != "0" for level in levels)
        if is_padded or max(numbers) - min(numbers) < len(numbers):
            return None
    column = deparse(node)
    return (
        f"{column!r} holds numbers as text, so it is a factor of {len(levels):,} levels. "
        f"Convert it to numbers, or write factor({column}) if it holds labels."
    )


def _first_of(design: Design, node: Node, labels: list[str], chunk: Chunk) -> str | None:
    column = design.scope(chunk).variable(node)
    matches = Key(labels).find(column) >= 0
    if not matches.any():
        return None
    row = int(matches.argmax())
    return f"{label_in_row(column, row)!r} in {chunk.locate(chunk.start + row)}"


def _earlier(first: str | None, second: str | None) -> str | None:
    return first or second
