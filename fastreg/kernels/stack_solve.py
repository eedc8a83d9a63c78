"""Solve records: across the lanes where float64 is enough, and otherwise one by one in double-double."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.kernels.cholesky import NORM, RESIDUAL, factorise
from fastreg.kernels.moments import MEAN, SCALE, SPREAD, add_outer
from fastreg.kernels.panels import RANGE
from fastreg.kernels.simd.double_double import dd_add, dd_divide, dd_multiply
from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.stack_lanes import (
    COUNT,
    DF,
    FADE,
    FIRST,
    NOBS,
    ORIGIN,
    PLACE,
    SCALARS,
    SECOND,
    Rule,
    Solver,
    solve_lanes,
)
from fastreg.kernels.stacks import QUEUE, Shape, clear, entry, pair_at

_FADED = 1e-280  # a smaller square has lost its low part


class Exact(NamedTuple):
    """The buffers of one fit in double-double, as cholesky.py takes them."""

    cross: np.ndarray
    columns: np.ndarray  # the facts about rounding are set already
    A: np.ndarray
    facts: np.ndarray
    params: np.ndarray
    scratch: np.ndarray
    record: np.ndarray
    scales: np.ndarray  # (1 or fits, q): the powers of two that the rows were multiplied by
    has_ridge: bool  # beside which a tiny predictor's square is nothing, and needs no scale


class Output(NamedTuple):
    results: np.ndarray  # a row for each fit, as stack_lanes.py lays it out
    out_of_range: np.ndarray  # for each fit
    has_gaps: np.ndarray  # (1,): set if some fit with enough rows may have a NaN


@helper
def centre(origin: np.ndarray, record: np.ndarray, shape: Shape, place: int, exact: Exact) -> bool:
    """Turn a record into moments. False if they need other scales."""
    cross, columns, p, m = exact.cross, exact.columns, shape.p, shape.q - 1
    scales, weight = exact.scales[min(place, len(exact.scales) - 1)], pair_at(record, 0, 0, shape)
    (columns[MEAN, m], columns[MEAN + 1, m]), columns[SCALE, m] = weight, scales[0]
    in_range = RANGE**-2 < weight[0] < RANGE**2
    for i in range(m):
        for j in range(min(i, p) + 1):
            cross[0, i, j], cross[1, i, j] = pair_at(record, 0, entry(i + 1, j + 1, p), shape)
        total, square = pair_at(record, 0, entry(i + 1, 0, p), shape), cross[0, i, min(i, p)]
        columns[MEAN, i], columns[MEAN + 1, i] = dd_divide(total, weight)
        columns[SPREAD, i], columns[SCALE, i] = square, scales[i + 1]
        size = square + weight[0] * origin[i + 1] ** 2
        may_be_tiny = not (square or total[0] or origin[i + 1]) or (
            exact.has_ridge and i < p and scales[i + 1] == 1
        )
        in_range &= size < RANGE**3 and (size > RANGE**-3 or may_be_tiny)
    add_outer(cross, (-weight[0], -weight[1]), columns, m, p)
    for i in range(m):
        columns[MEAN, i], columns[MEAN + 1, i] = dd_add(
            (columns[MEAN, i], columns[MEAN + 1, i]), (origin[i + 1], 0.0)
        )
        if cross[0, i, min(i, p)] < _FADED:
            cross[0, i, min(i, p)] = cross[1, i, min(i, p)] = 0.0
    return in_range


@helper
def factor(exact: Exact, count: int, rule: Rule) -> int:
    """Factor the moments that `centre` made, and return how many predictors were kept."""
    cross, columns, A, facts, params, scratch, _, _, _ = exact
    clear(A.reshape(-1), A.size)
    clear(facts.reshape(-1), facts.size)
    p = cross.shape[2] - 1
    most, tols = p if rule.ridge else count - rule.intercept, (rule.tol, rule.rounded_tol)
    extended, first = count >= 0, min(count, 0)  # literals would compile the kernel once more
    return factorise(
        cross, columns, rule.intercept, rule.ridge, tols, most, extended, first, p, A, facts, params, scratch
    )[0]


@helper
def _length(values: np.ndarray, unit: float) -> float:
    """In units of 1 / unit, which keep the squares in range."""
    total = 0.0
    for value in values:
        total += (value * unit) ** 2
    return math.sqrt(total)


@helper
def _write_exact(exact: Exact, count: int, kept: int, rule: Rule, out: np.ndarray) -> None:
    cross, columns, A, facts, params, _, _, _, _ = exact
    m, p = cross.shape[1], cross.shape[2] - 1
    k, df, root_scale = m - p, max(0, count - kept - rule.intercept), math.sqrt(columns[SCALE, m])
    root_weight, errors, has_constant = math.sqrt(columns[MEAN, m]) / root_scale, (p + 1) * k, False
    for j in range(p if rule.finds_constant and not rule.intercept else 0):
        has_constant |= cross[0, j, j] == 0 and facts[RESIDUAL, j] > 0 and columns[MEAN, j] != 0
    out[NOBS], out[DF] = count, df
    for y in range(p, m):
        first, left, total = SCALARS + y - p, facts[RESIDUAL, y], facts[NORM, y]
        if has_constant:
            total = math.sqrt(cross[0, y, p]) / columns[SCALE, y] / root_scale
        sigma = left / math.sqrt(df) if df else math.nan
        r2 = 1 - (left / total) ** 2
        if r2 < 0.5 and not (rule.ridge or has_constant):
            r2 = _length(A[0, y, :p], 1 / total) ** 2  # keeps the digits of a tiny one
        out[first], out[first + k], out[first + 2 * k] = sigma, r2 if total else math.nan, params[0, y - p]
        out[first + 2 * k + errors] = sigma / root_weight * math.hypot(1.0, _length(A[0, m, :p], root_weight))
        for j in range(p):
            at, norm, is_kept = first + (j + 3) * k, facts[RESIDUAL, j], facts[RESIDUAL, j] > 0
            out[at] = params[j + 1, y - p] if is_kept else math.nan
            out[at + errors] = sigma / norm * _length(A[0, m + 1 + j, j:p], norm) if is_kept else math.nan


@helper
def _solve_exactly(
    solver: Solver,
    job: int,
    shape: Shape,
    rule: Rule,
    origins: np.ndarray,
    table: np.ndarray,
    exact: Exact,
    output: Output,
) -> None:
    jobs, record, fade = solver.jobs, exact.record, solver.numbers[FADE, job]
    place, count = jobs[PLACE, job], int(solver.numbers[COUNT, job])
    for at in range(shape.entries):
        total, second = (
            pair_at(table, jobs[FIRST, job], at, shape),
            pair_at(table, jobs[SECOND, job], at, shape),
        )
        if fade:
            total = dd_add(total, dd_multiply(second, (fade, 0.0)))
        record[at], record[shape.entries + at] = total
    in_range = centre(origins[jobs[ORIGIN, job] :], record, shape, place, exact)
    if in_range or not rule.rescaled:
        output.out_of_range[place] = not in_range
        _write_exact(exact, count, factor(exact, count, rule), rule, output.results[place])


@helper
def solve_jobs(
    solver: Solver,
    length: int,
    shape: Shape,
    rule: Rule,
    origins: np.ndarray,
    table: np.ndarray,
    exact: Exact,
    output: Output,
) -> None:
    """Write the results of the first `length` jobs to their places."""
    jobs, found, results = solver.jobs, solver.results, output.results
    width, parameters = np.uint64(results.shape[1]), shape.p + rule.intercept
    for top in range(0, length, LANES):
        solve_lanes(solver, top, shape, rule, origins, table)
        for lane in range(np.uint64(min(LANES, length - top))):
            job = np.uint64(top) + lane
            place, count = np.uint64(jobs[PLACE, job]), solver.numbers[COUNT, job]
            if rule.rescaled and not output.out_of_range[place]:
                continue
            if count < rule.min_rows:
                for at in range(width):
                    results[place, at] = math.nan
                results[place, NOBS], results[place, DF] = count, 0
            elif found[width, lane] and not rule.rescaled:
                for at in range(width):
                    results[place, at] = found[at, lane]
                if not 0 < found[DF, lane] == count - parameters:
                    output.has_gaps[0] = True
            else:
                _solve_exactly(solver, np.int64(job), shape, rule, origins, table, exact, output)
                output.has_gaps[0] = True


@kernel
def solve_groups(
    table: np.ndarray,
    codes: np.ndarray,
    first: int,
    shape: Shape,
    rule: Rule,
    solver: Solver,
    exact: Exact,
    output: Output,
) -> None:
    """Write the results of these groups of a table (see groups.py) to the places from `first` on."""
    flat, size, jobs = table.reshape(-1), table.shape[1], solver.jobs
    for top in range(0, len(codes), QUEUE):
        length = min(QUEUE, len(codes) - top)
        for job in range(length):
            group = (codes[top + job] + 1) * size
            jobs[ORIGIN, job], jobs[PLACE, job] = group, first + top + job
            jobs[FIRST, job] = jobs[SECOND, job] = group + size - 2 * shape.entries
            solver.numbers[COUNT, job] = flat[group + shape.q]
        solve_jobs(solver, length, shape, rule, flat, flat, exact, output)


@kernel
def moments_of(group: np.ndarray, shape: Shape, place: int, exact: Exact) -> None:
    """Of one row of a table."""
    centre(group, group[len(group) - 2 * shape.entries :], shape, place, exact)
