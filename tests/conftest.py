import os

from hypothesis import HealthCheck, settings

from tests.reference import DATA, NO_DATA

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    # Reports are counted, as under xdist this process collects no tests.
    skipped = sum(NO_DATA in str(report.longrepr) for report in terminalreporter.stats.get("skipped", []))
    if skipped:
        terminalreporter.write_sep("!", "no reference data", yellow=True, bold=True)
        terminalreporter.write_line(
            f"{skipped} tests were skipped because {DATA} is absent, each with all the cases that it lists."
        )
