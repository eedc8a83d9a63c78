"""A line on the terminal for work that turns out to be long."""

from __future__ import annotations

import sys
import time

_DELAY, _PERIOD = 1.0, 0.2  # seconds


class Status:
    def __init__(self, delay: float = _DELAY) -> None:
        self._due, self._width = time.monotonic() + delay, 0

    def __enter__(self) -> Status:
        return self

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due and sys.stderr and sys.stderr.isatty():
            print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
            self._due, self._width = time.monotonic() + _PERIOD, len(text)

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
