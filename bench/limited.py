"""Times a peer that may take minutes, in a process of its own that can be stopped."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress

from bench.measure import extra_memory

_MOST_ROUNDS, _ENOUGH_SECONDS = 5, 1.2


def time_limited(prepare, limit):
    """The rounds' seconds and the peak MB. There are no rounds if the first passed the limit.

    prepare : warms up, and returns the call to time and the process that does its work.
    """
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(prepare, theirs))
    child.start()
    theirs.close()
    try:
        ours.recv()
        rounds = []
        while (
            len(rounds) < _MOST_ROUNDS
            and sum(seconds for seconds, _ in rounds) < _ENOUGH_SECONDS
            and ours.poll(limit)
        ):
            rounds.append(ours.recv())
        return [seconds for seconds, _ in rounds], rounds[0][1] if rounds else None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()


def _serve(prepare, pipe):
    os.setsid()
    (run, process), seconds = prepare(), []

    def timed():
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)

    pipe.send("ready")
    peak = extra_memory(timed, process)
    while True:
        if seconds:
            pipe.send((seconds.pop(), peak))
        timed()
