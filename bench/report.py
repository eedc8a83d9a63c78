"""Results as Markdown tables, and the README's chart."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from fastreg.kernels.simd.policy import LANES
from fastreg.support.threads import usable_cpus

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = "numba numpy scipy polars pandas scikit-learn scikit-learn-intelex"
PACKAGES += " statsmodels polars-ds polars-ols pyfixest tabmat dask"


class Result(NamedTuple):
    page: str
    title: str
    case: str
    name: str
    seconds: float
    spread: float
    digits: float | None
    megabytes: float | None


def machine():
    info = Path("/proc/cpuinfo")
    fields = (
        dict(re.findall(r"^(model name|cpu family)\s*: (.*)", info.read_text(), re.M))
        if info.exists()
        else {}
    )
    cpu = (
        f"{fields['model name']} (family {fields['cpu family']})" if len(fields) == 2 else platform.machine()
    )
    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed)
    return f"{cpu}, {usable_cpus()} CPUs, {LANES} lanes. Python {platform.python_version()}, {versions}."


def _grouped(results, field):
    groups = {}
    for result in results:
        groups.setdefault(getattr(result, field), []).append(result)
    return groups


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def tables(results):
    """A ratio is a time over that of the case's first contender."""
    lines = []
    for title, table in _grouped(results, "title").items():
        lines += [
            f"## {title}",
            "",
            "| case | contender | ms | spread | ratio | digits | peak MB |",
            "|---|---|--:|--:|--:|--:|--:|",
        ]
        for case, rows in _grouped(table, "case").items():
            for row in rows:
                digits = "" if row.digits is None else f"{max(0, row.digits):.1f}"
                memory = "" if row.megabytes is None else f"{row.megabytes:,.0f}"
                times = (
                    _figure(row.seconds * 1e3),
                    f"{row.spread:.0%}",
                    _figure(row.seconds / rows[0].seconds),
                )
                lines.append(
                    f"| {' | '.join((case if row is rows[0] else '', row.name, *times, digits, memory))} |"
                )
        lines.append("")
    return "\n".join(lines)


def publish(results):
    for page, rows in _grouped(results, "page").items():
        heading = f"# Results: {page.replace('_', '-')}\n\nMade by `pytest bench/test_{page}.py --publish`."
        text = f"{heading} See [the method](../benchmarks.md).\n\n{machine()}\n\n{tables(rows)}"
        (DOCS / "results" / f"{page.replace('_', '-')}.md").write_text(text)
        if page == "fit":
            _chart(_grouped(rows, "title")[rows[0].title])


def _chart(results):
    from matplotlib.figure import Figure

    cases = [
        (case, rows)
        for case, rows in _grouped(results, "case").items()
        if case.split()[-1] in ("1", "10", "100")
    ]
    figure = Figure((10.5, 2.5), layout="constrained")
    figure.suptitle(
        "Speed of a fit to 320 MB (longer is faster), and each one's time over fastreg's", fontsize=11
    )
    for ax, (case, rows) in zip(figure.subplots(1, len(cases), sharey=True), cases, strict=True):
        ours, *peers = rows = [row for row in rows if not row.name.startswith(("naive", "reading"))]
        speeds = [ours.seconds / row.seconds for row in rows]
        bars = ax.barh([row.name for row in rows], speeds, color=["#c0392b", *["#9aa7b4"] * len(peers)])
        ratios = [f"{1 / speed:.{int(speed > 0.1)}f}\N{MULTIPLICATION SIGN}" for speed in speeds[1:]]
        ax.bar_label(bars, [f"{ours.seconds * 1e3:.0f} ms", *ratios], padding=3, fontsize=9)
        ax.set(xticks=[], xlim=(0, 1.25 * max(speeds)), ylim=(len(rows) - 0.4, -0.6))
        ax.set_title(case, fontsize=10, loc="left")
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "benchmark.png", dpi=100)
