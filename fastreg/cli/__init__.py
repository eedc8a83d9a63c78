"""The command line. Results go to stdout and messages to stderr."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

import fastreg
from fastreg.cli.arguments import parser
from fastreg.cli.inputs import PIPES
from fastreg.support.messages import printable


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale lacks must not lose the fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_signals(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", fastreg.FitWarning)
            options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        message = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"fastreg: {printable(_with_given_names(message))}", file=sys.stderr)
        return 1
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"fastreg: warning: {printable(_with_given_names(message))}", file=sys.stderr)
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn a request to stop into an exception, so that temporary files are removed."""

    def stop(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # One that is ignored, as under nohup, stays so.
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _with_given_names(message: str) -> str:
    for spool, given in PIPES.items():
        message = message.replace(spool, given)
    return message
