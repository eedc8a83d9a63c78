"""Tables as R prints them, in text and in HTML. Users' names are escaped in both."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastreg.support.messages import printable

SIGNIFICANCE = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_MOST_ROWS = 200  # of a Table that print
Grid = list[list[str]]  # a header row, then rows that each start with their name
Section = str | Grid


def numbers(values: Iterable[float], digits: int = 4) -> list[str]:
    """In one format for all, fixed or scientific, whichever is shorter at `digits` significant digits."""
    values = [float(value) for value in values]
    powers = [math.floor(math.log10(abs(value))) for value in values if value and math.isfinite(value)]
    decimals = max(0, digits - 1 - min(powers, default=0))
    fixed = max(1, max(powers, default=0) + 1) + (decimals + 1 if decimals else 0) <= digits + 6
    spec = f".{decimals}f" if fixed else f".{digits - 1}e"
    return [format(value, spec) if math.isfinite(value) else number(value) for value in values]


def number(value: float, spec: str = ".4g") -> str:
    if math.isfinite(value):
        return (
            f"{float(format(value, spec)):.0f}"
            if spec == ".4g" and 1e4 <= abs(value) < 1e9
            else format(value, spec)
        )
    return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def p_value(p: float, floor: str = "< 2e-16", digits: int = 3) -> str:
    return floor if p < 2.2e-16 else number(p, f".{digits - 1}e" if p < 1e-4 else f"#.{digits}g")


def stars(p: float) -> str:
    return next(
        (mark for limit, mark in ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")) if p < limit), ""
    )


def as_text(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        if isinstance(section, str):
            lines.append(printable(section))
            continue
        cells = [[printable(cell) for cell in row] for row in section]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            # Names and stars have no heading, and keep to the left.
            padded = (
                c.rjust(w) if head else c.ljust(w) for c, w, head in zip(row, widths, cells[0], strict=True)
            )
            lines.append(" ".join(padded).rstrip())
    return "\n".join(lines)


def as_html(sections: Sequence[Section]) -> str:
    def cell(tag: str, text: str, side: str) -> str:
        return f'<{tag} style="text-align:{side}">{html.escape(printable(text))}</{tag}>'

    def row(cells: list[str], tag: str) -> str:
        values = "".join(cell(tag, text, "right") for text in cells[1:])
        return f"<tr>{cell('th', cells[0], 'left')}{values}</tr>"

    def block(section: Section) -> str:
        if isinstance(section, str):
            return cell("div", section, "left") if section else "<br>"
        body = "".join(row(cells, "td") for cells in section[1:])
        return f"<table><thead>{row(section[0], 'th')}</thead><tbody>{body}</tbody></table>"

    # The classes keep notebooks from typesetting a name with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(block, sections))}</div>'


class Summary(str):
    """Text that also shows itself, unquoted, at a prompt and as HTML in a notebook."""

    sections: Sequence[Section]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self.sections)


def summary_of(sections: Sequence[Section]) -> Summary:
    summary = Summary(as_text(sections))
    summary.sections = sections
    return summary


class Table(dict[str, Any]):
    """A dict of columns, which any frame library takes, and which prints as a table."""

    title = ""

    def _sections(self) -> list[Section]:
        def shown(name: str, values: Any) -> list[str]:
            if np.asarray(values).dtype.kind != "f":
                return list(map(str, values))
            texts = list(map(p_value, values)) if name == "p" else numbers(values)
            return ["" if math.isnan(value) else text for value, text in zip(values, texts, strict=True)]

        columns = [
            [name if index else "", *shown(name, values[:_MOST_ROWS])]
            for index, (name, values) in enumerate(self.items())
        ]
        more = max(map(len, self.values()), default=0) - _MOST_ROWS
        grid = list(map(list, zip(*columns, strict=True)))
        return [
            *([self.title] if self.title else []),
            grid,
            *([f"... and {more:,} more rows"] if more > 0 else []),
        ]

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())
