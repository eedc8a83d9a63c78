"""Polars' threads do not survive a fork, and a child that needs them waits for ever."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_started = _orphaned = False


def claim_polars() -> None:
    """Call before giving Polars any work."""
    global _started
    if _orphaned:
        raise RuntimeError(
            "This process was forked from one that had used Polars, which would now hang. Start it with "
            'multiprocessing.get_context("spawn"), or use threads.'
        )
    _started = True


def _look_for_threads() -> None:
    """The caller may have used Polars too. Linux shows that by the names of its threads."""
    global _started
    if "polars" in sys.modules and not _started:
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # the thread has ended
                _started |= bool(re.match(rb"polars-\d", name.read_bytes()))


def _inherit() -> None:
    global _orphaned
    _orphaned = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_look_for_threads, after_in_child=_inherit)
