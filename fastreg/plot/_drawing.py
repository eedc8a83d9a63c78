"""What the plots share: axes, labels and clouds of points."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, LogNorm
from matplotlib.patheffects import withStroke

from fastreg.data.source import split_rows
from fastreg.support.messages import printable, suggestion
from fastreg.support.threads import fold_all

POINTS, FITTED, GUIDE = "#3b75af", "#c0392b", "#777777"
MOST_MARKERS = 5000  # more points than this are drawn as a density
_BINS = 200
# It starts well away from white, so that a lone outlier still shows.
_DENSITY = LinearSegmentedColormap.from_list("density", ["#7fa9d4", POINTS, "#0b2545"])
GREYS = LinearSegmentedColormap.from_list("greys", ["#dddddd", GUIDE])
LINE: dict[str, Any] = {
    "color": FITTED,
    "path_effects": [withStroke(linewidth=3, foreground="white", alpha=0.7)],
}


def panels(given: Any, rows: int, columns: int) -> np.ndarray:
    """The caller's axes, or those of a new figure, in an array of this shape."""
    if given is None:
        import matplotlib.pyplot as plt

        size = (6.4, 4.6) if columns == 1 else (5 * columns, 4 * rows)
        return plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]
    if np.size(given) != rows * columns:
        raise ValueError(f"This plot needs {rows * columns} axes, but got {np.size(given)}.")
    return np.reshape(given, (rows, columns))


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    for write, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text:
            write(printable(text), parse_math=False, usetex=False)  # a name is text, whatever signs it holds


def name_ticks(ax: Axes, names: list[str]) -> None:
    """Label the places 0, 1, ... along x, or as many of them as can be read."""
    places = range(0, len(names), len(names) // 41 + 1)
    texts = [printable(names[place])[:40] for place in places]
    is_crowded = len(texts) * max(map(len, texts), default=0) > 60
    slant: dict[str, Any] = {
        "rotation": 45 if len(texts) < 20 else 90,
        "rotation_mode": "anchor",
        "ha": "right",
        "va": "center",
    }
    ax.set_xticks(places, texts, parse_math=False, usetex=False, **(slant if is_crowded else {}))
    ax.set_xlim(-0.6, len(names) - 0.4)


def legend(ax: Axes, handles: list[Any], names: list[str], title: str = "") -> None:
    box = ax.legend(handles, ["?"] * len(names), title=" " if title else None, fontsize="small", loc="best")
    for text, name in zip([box.get_title(), *box.get_texts()], [title, *names], strict=True):
        text.set(text=printable(name)[:60], parse_math=False, usetex=False)


def position(choice: int | str, names: tuple[str, ...], argument: str) -> int:
    if choice in names:
        return names.index(choice)
    if isinstance(choice, int) and 0 <= choice < len(names):
        return choice
    raise ValueError(f"{argument} is {choice!r}. {suggestion(str(choice), names)}")


def complete(*values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows in which every value is finite."""
    kept = np.logical_and.reduce([np.isfinite(each) for each in values])
    if not kept.any():
        raise ValueError("There is no complete row to plot.")
    return values if kept.all() else tuple(each[kept] for each in values)


def cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, shade: Colormap = _DENSITY
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw finite points. Returns the count, mean x and mean y in narrow bins of x, for a smoother."""
    if len(x) <= MOST_MARKERS:
        ax.scatter(
            x, y, s=18 if len(x) < 500 else 6, color=POINTS, alpha=0.7 if len(x) < 500 else 0.4, linewidths=0
        )
        return np.ones(len(x)), x, y
    (left, right), (bottom, top) = _range(x), _range(y)

    def count(rows: slice) -> np.ndarray:
        across, up = (
            (x[rows] - left) * (_BINS / (right - left)),
            (y[rows] - bottom) * (_BINS / (top - bottom)),
        )
        return np.bincount(up.astype(np.intp) * _BINS + across.astype(np.intp), minlength=_BINS**2)

    counts = fold_all(split_rows(len(x), 1, 1), count, operator.add).reshape(_BINS, _BINS)
    scale = LogNorm(1, max(10, counts.max()))
    extent = (left, right, bottom, top)
    ax.imshow(counts, shade, scale, aspect="auto", interpolation="nearest", origin="lower", extent=extent)
    # A bin is about a pixel, so the points that lie apart get markers too.
    padded = np.pad(counts, 2)
    around = sum(padded[i : i + _BINS, j : j + _BINS] for i in range(5) for j in range(5))
    up, across = np.nonzero((counts > 0) & (around <= 2))
    places = left + (across + 0.5) * (right - left) / _BINS, bottom + (up + 0.5) * (top - bottom) / _BINS
    ax.scatter(*places, s=7, color=shade(0.5), linewidths=0)
    middles = (np.arange(_BINS) + 0.5) / _BINS
    totals = counts.sum(axis=0)
    heights = bottom + (top - bottom) * (middles @ counts) / np.maximum(totals, 1)
    return totals[totals > 0], (left + (right - left) * middles)[totals > 0], heights[totals > 0]


def _range(values: np.ndarray) -> tuple[float, float]:
    least, most = float(values.min()), float(values.max())
    margin = max(0.03 * (most - least), 1e-12 * abs(most)) or 1.0
    return least - margin, most + margin
