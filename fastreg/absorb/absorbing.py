"""From a source to the effects of its keys, and to the rows and sums that those leave."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastreg.absorb.cells import ONES, Cells, find_cells
from fastreg.absorb.effects import Effects
from fastreg.absorb.level_sums import LevelSums, sum_levels
from fastreg.absorb.rows import Codes, within
from fastreg.absorb.solve import FINEST, solve
from fastreg.absorb.system import System
from fastreg.data.batch import Grouping
from fastreg.data.source import Slices, Source
from fastreg.kernels import buffers
from fastreg.kernels import effects as kernels
from fastreg.kernels.levels import QUAD
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums
from fastreg.support.threads import for_each

_PROBE_TOLERANCE = 1e-10
_ERROR_MARGIN = 10  # the solver's own measure of its error can fall short by about this


class Absorbed(NamedTuple):
    effects: Effects
    raw: Source  # the rows before absorbing
    source: Source
    sums: Sums
    spreads: np.ndarray  # each column's norm about its mean, before absorbing
    nested_rank: int  # what the keys that lie within a cluster key add to the rank
    errors: np.ndarray  # the most that the solver may have left in each column
    has_ties: bool  # whether some predictor is mostly one value, as a dummy is


def absorb(source: Source, keys: dict[str, Grouping], clusters: list[Grouping], tol: float) -> Absorbed:
    """The absorbed columns come last in a batch's keys. `tol` is relative to spreads before absorbing."""
    absorbed, count = list(keys.values()), len(keys)
    groupings = absorbed + [grouping for grouping in clusters if grouping not in absorbed]
    cells = find_cells(source, groupings)
    firsts = np.cumsum([0, *map(len, cells.keys[:count])])
    rows, singletons = _rows_by_level(cells, firsts)
    weights = [cells.tally(key, cells.weights) for key in range(count)] if len(cells.weights) else rows
    system = System(cells, rows, weights)

    assert cells.sample is not None
    m, overlaps = cells.sample.shape[1], system.overlaps()
    blank = Effects(
        names=list(keys),
        keys=cells.keys[:count],
        shift=np.sort(cells.sample, axis=0)[len(cells.sample) // 2].copy(),
        table=np.empty(0),
        components=_components(system, rows),
        probe=np.empty(0),
        rank=_rank(system, overlaps, system.order),
        singletons=singletons,
        means=np.empty(0),
    )
    kept = cells.codes[:count] if isinstance(source, Slices) else None
    scales = _scales(cells.sample)
    sums = sum_levels(source, Codes(blank, kept), scales, m + (count > 2))
    total = float(weights[0].sum())
    means = sums.table[: firsts[1]].sum(axis=0)[:m] / total
    squares = np.maximum(sums.squares - total * means**2, 0)
    if not np.isfinite(squares).all():
        raise ValueError("The values are too far apart for their effects to be found. Rescale the columns.")
    errors, probe = _solve_in_place(system, sums, firsts, squares)
    table = sums.table
    if (scales != 1).any():
        table[:, :m] /= scales
    table[-1] = np.nan
    effects = replace(blank, table=table, probe=probe, means=blank.shift + means / scales)

    demeaned, spreads = within(source, Codes(effects, kept)), np.sqrt(squares) / scales
    result = measure(demeaned)
    result.tally = result.tally._replace(dropped=cells.incomplete)
    stored = sums.rounding * np.hypot(spreads, np.sqrt(total) * effects.means)[: len(sums.rounding)]
    errors = _ERROR_MARGIN * np.sqrt(errors) / scales
    result.blur(stored + (tol * spreads + errors)[: len(stored)])
    outer = [groupings.index(grouping) for grouping in clusters]
    free = [
        key for key in system.order if not any(key == other or cells.is_nested(key, other) for other in outer)
    ]
    nested_rank = effects.rank - max(1, _rank(system, overlaps, free))
    ties = (cells.sample == blank.shift).mean(axis=0)[: len(stored)]
    return Absorbed(
        effects, source, demeaned, result, spreads, nested_rank, errors, bool((ties >= 0.5).any())
    )


def _rows_by_level(cells: Cells, firsts: np.ndarray) -> tuple[list[np.ndarray], int]:
    """For each key, once the singletons are gone, and how many those were."""
    rows = np.empty(firsts[-1])
    parts = [rows[start:stop] for start, stop in pairwise(firsts)]
    for_each(range(len(parts)), lambda key: np.copyto(parts[key], cells.tally(key, cells.counts)))
    singletons = cells.drop_singletons(firsts, rows)
    if not rows.any():
        raise ValueError(
            f"All {singletons:,} rows are alone in an absorbed level, or become so. Absorb a coarser key."
            if singletons
            else "No row is complete and has a positive weight. Give the model at least two."
        )
    return parts, singletons


def _rank(system: System, overlaps: np.ndarray, keys: list[int]) -> int:
    """Each key adds its levels, less the most that it shares with one earlier key."""
    return int(
        sum(system.live[key] - overlaps[key, keys[:place]].max(initial=0) for place, key in enumerate(keys))
    )


def _components(system: System, rows: list[np.ndarray]) -> np.ndarray:
    if not system.others:
        return np.where(rows[0] > 0, np.int32(0), np.int32(-1))
    others, largest = system.components(system.largest, slice(0, system.size))
    return np.concatenate(
        [largest if key == system.largest else others[system.own(key)] for key in range(len(rows))]
    )


def _scales(sample: np.ndarray) -> np.ndarray:
    """Powers of two that keep each column's squares in range. They are 1 on ordinary data."""
    exponents = np.frexp(abs(sample).max(axis=0))[1]
    return np.ldexp(1.0, np.where(abs(exponents) > 100, np.clip(-exponents, -1000, 1000), 0))


def _solve_in_place(
    system: System, sums: LevelSums, firsts: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the levels' sums into effects. Returns each column's squared error, and the probe."""
    (m,), width = squares.shape, sums.table.shape[1]
    parts = [sums.table[start:stop] for start, stop in pairwise(firsts)]
    largest = parts[system.largest]
    if not system.others:
        kernels.scale_rows(largest, system.largest_inverse, largest)
        return FINEST**2 * squares, ONES
    b = system.reduced(largest, np.vstack([parts[key] for key in system.others]))
    left, floors, explained, means = (
        np.zeros(width),
        np.zeros(width),
        buffers.zeros(width),
        np.empty_like(largest),
    )
    kernels.scale_rows(largest, system.largest_inverse, means)
    kernels.dot_columns(largest, means, explained)
    left[:m], floors[:m] = sums.squares - explained[:m], FINEST**2 * sums.squares
    drawn = None
    if len(parts) > 2:  # solve for effects that are known: what the solution misses, no row can tell
        drawn = np.zeros((system.size, QUAD))
        drawn[:, 0] = np.random.default_rng(0).normal(size=system.size)
        b[:, m], floors[m] = system.apply(drawn)[:, 0], _PROBE_TOLERANCE**2 * system.weights.sum()
    x, errors = solve(system, b, left, floors)
    if drawn is not None:
        x[:, m] -= drawn[:, 0]
    system.substitute(x, largest)
    for key in system.others:
        parts[key][:] = x[system.own(key)]
    return errors[:m], ONES if drawn is None else sums.table[:-1, m].copy()
