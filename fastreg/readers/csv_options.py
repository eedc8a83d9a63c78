"""How to read text files whose form is ambiguous."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from fastreg.support.checks import check_count

DATE_ORDERS = ("dmy", "mdy")


@dataclass(frozen=True)
class Csv:
    """Text files, with options in place of what would be worked out from them.

    path : a file, a glob, a folder or a list.
    encoding : any that Python knows, such as "latin-1" or "utf-16". By default UTF-8.
    separator : one character. A space stands for any run of spaces and tabs.
    header : False if there is none, True if it is the first line, or its line number, from 1.
    missing : what is missing, beside an empty cell. Among labels it replaces the usual spellings, such as NA.
    decimal : "." or ",". The other may then separate thousands.
    dates : "dmy" or "mdy" for 01/02/2024, or a format such as "%d.%m.%y".
    rows : read only so many rows of each file, which leaves out a footer or a second table.
    """

    path: Any
    _: KW_ONLY
    encoding: str | None = None
    separator: str | None = None
    header: bool | int | None = None
    missing: str | Sequence[str] | None = None
    decimal: str | None = None
    dates: str | None = None
    rows: int | None = None

    def __post_init__(self) -> None:
        paths = self.path if isinstance(self.path, list | tuple) else [self.path]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise TypeError(
                f"path is a {type(self.path).__name__}. Pass a file's name, a glob, a folder or a list."
            )
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f'encoding is {self.encoding!r}. Use a name such as "latin-1" or "utf-16".'
            ) from None
        separator, dates = self.separator, self.dates
        if separator is not None and not (
            isinstance(separator, str)
            and len(separator) == 1
            and separator.isascii()
            and separator not in '"\r\n'
        ):
            raise ValueError(f'separator is {separator!r}. Use one character, such as ";" or " ".')
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal is {self.decimal!r}. Use "." or ",".')
        if dates is not None and dates not in DATE_ORDERS and not (isinstance(dates, str) and "%" in dates):
            raise ValueError(f'dates is {dates!r}. Use "dmy", "mdy" or a format such as "%d.%m.%y".')
        if self.header is not None and not isinstance(self.header, bool):
            object.__setattr__(self, "header", check_count("header", self.header))
        if self.rows is not None:
            object.__setattr__(self, "rows", check_count("rows", self.rows))

    @property
    def missing_spellings(self) -> list[str] | None:
        if self.missing is None:
            return None
        return [
            str(each).strip()
            for each in (self.missing if isinstance(self.missing, list | tuple | set) else [self.missing])
        ]
