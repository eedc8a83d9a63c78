"""Alphabetical order as R has it in an English locale, whatever the locale of this process.

This is the outline of the Unicode Collation Algorithm: compare letters, then accents, then case. Letters
outside the Latin alphabet go by their code points.
"""

from __future__ import annotations

import unicodedata
from functools import lru_cache
from typing import NamedTuple

# Each is in order. A character that is not listed follows those of its group that are.
_PUNCTUATION = "\t\n\r _-\u2010\u2012\u2013\u2014,;:!¡?¿.'\"«»()[]{}§@*/\\&#%"
_SYMBOLS = "`^°+±÷\u00d7<=>¬|~\u2212≤≥"
_CURRENCIES = "¢$£¥€"
_STROKE, _BAR, _VARIANT = "\u0338", "\u0335", "\u036f"
_ACCENTS = f"\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307{_STROKE}\u0327\u0328\u0304{_BAR}"
# Characters that sort as accented ones, though Unicode does not decompose them.
_SPELLINGS = {
    "ø": f"o{_STROKE}", "ł": f"l{_BAR}", "đ": f"d{_BAR}", "ħ": f"h{_BAR}", "ð": f"d{_VARIANT}",
    "æ": f"a{_VARIANT}e", "œ": f"o{_VARIANT}e", "ß": f"s{_VARIANT}s",
    "\u2018": f"'{_BAR}", "\u2019": f"'{_VARIANT}", "“": f'"{_BAR}', "”": f'"{_VARIANT}',
}  # fmt: skip
# Letters of their own, each directly after another.
_FOLLOWS = {"\u0131": "i", "ŋ": "n", "ə": "e", "й": "и"}
_Rank = tuple[int, float]  # a group, and a place in it


class _Weights(NamedTuple):
    """What one character adds at each stage of a comparison."""

    letters: tuple[_Rank, ...]
    accents: tuple[int, ...]
    is_upper: bool


def alphabetical(text: str) -> tuple[list[_Rank], list[int], list[bool], str]:
    """A key for sorting. The text itself comes last, so that no two differing texts tie."""
    letters: list[_Rank] = []
    accents: list[int] = []
    cases = []
    for weights in map(_weights, unicodedata.normalize("NFC", text)):
        letters += weights.letters
        accents += weights.accents
        cases.append(weights.is_upper)
    return letters, accents, cases, text


@lru_cache(maxsize=4096)
def _weights(char: str) -> _Weights:
    lower = char.lower()
    if lower in _FOLLOWS:
        group, place = _rank(_FOLLOWS[lower])
        return _Weights(((group, place + 0.5),), (0,), char != lower)
    parts = "".join(
        _SPELLINGS.get(part, part.casefold()) for part in unicodedata.normalize("NFKD", char).lower()
    )
    return _Weights(
        tuple(_rank(part) for part in parts if not _is_accent(part)),
        tuple(1 + _place(part, _ACCENTS) if _is_accent(part) else 0 for part in parts),
        char != lower,
    )


def _is_accent(char: str) -> bool:
    return unicodedata.combining(char) > 0


def _rank(char: str) -> _Rank:
    category = unicodedata.category(char)
    if char in _PUNCTUATION or category[0] in "PZ":
        return 0, _place(char, _PUNCTUATION)
    if category == "Sc":
        return 2, _place(char, _CURRENCIES)
    if category[0] == "S":
        return 1, _place(char, _SYMBOLS)
    if category == "Nd":
        return 3, unicodedata.digit(char)
    return 4, ord(char)


def _place(char: str, order: str) -> int:
    return order.index(char) if char in order else len(order) + ord(char)
