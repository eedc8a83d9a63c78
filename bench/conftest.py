"""`pytest bench` times every contender side by side and prints Markdown tables."""

import os

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would handicap NumPy, so go before it loads
    os.environ.pop(name, None)
os.environ.setdefault("MPLBACKEND", "agg")

import time  # noqa: E402

import pytest  # noqa: E402
from numba.core import event  # noqa: E402

from bench import report  # noqa: E402
from bench.measure import extra_memory  # noqa: E402
from fastreg.demo import correct_digits  # noqa: E402

RESULTS = []
LONG_SECONDS = 6  # beside so long a call, warming up is nothing


def timed(run):
    start, result = time.perf_counter(), run()
    return time.perf_counter() - start, result


def pytest_addoption(parser):
    parser.addoption("--publish", action="store_true", help="write the tables and the chart to docs/")


def pytest_configure(config):
    config.option.benchmark_quiet = True
    config.addinivalue_line("filterwarnings", "ignore:Benchmark fixture was not used")


@pytest.fixture
def record(request):
    """record(case, name, seconds, spread, digits, megabytes) adds a row to the test's table."""
    page, title = request.module.__name__.rpartition("test_")[2], request.function.__doc__
    return lambda *row: RESULTS.append(report.Result(page, title, *row))


@pytest.fixture
def race(benchmark, record, request):
    """race(case, name, run) times `run` for one contender in a case. The test's docstring heads the table.

    exact : the true parameters, if `run` returns estimates of them.
    share : the part of the work that `run` does, for contenders too slow to do it all.
    memory : measures the peak in MB, in place of this process's extra memory.
    floor : the seconds that the hardware needs, which get a row of their own.
    """

    def race(case, name, run, exact=None, share=1.0, memory=None, floor=None):
        time.sleep(0.25)  # the last contender's BLAS threads are still spinning
        first = []
        with event.install_recorder("numba:compile") as compiled:
            peak = extra_memory(lambda: first.extend(timed(run)))
        (seconds, result), spread = first, 0.0
        digits = None if exact is None else correct_digits(result, exact)
        del result, first[:]
        if seconds < LONG_SECONDS or compiled.buffer:
            seconds = timed(run)[0] if seconds < 3 else seconds
            rounds = 1 if seconds > 3 and not compiled.buffer else max(3, min(21, int(0.6 / seconds)))
            benchmark.group = f"{request.function.__name__}: {case}"
            benchmark.pedantic(run, rounds=rounds, iterations=max(1, int(0.005 / seconds)))
            stats = benchmark.stats.stats
            seconds, spread = stats.median, stats.iqr / stats.median
            peak = None if seconds < 0.002 or memory else peak if rounds == 1 else extra_memory(run)
        peak = memory() if memory else peak if share == 1 else None
        record(case, name, seconds / share, spread, digits, peak)
        if floor is not None:
            record(case, "floor", floor, 0.0, None, None)
        return seconds

    return race


def pytest_terminal_summary(terminalreporter, config):
    if RESULTS:
        terminalreporter.write_line(f"\n{report.machine()}\n\n{report.tables(RESULTS)}")
        if config.getoption("--publish"):
            report.publish(RESULTS)
