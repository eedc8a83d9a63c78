"""Each row under its own group's fit: fitted values, whitened coordinates, and the roots of robust errors."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.kernels.cholesky import ARITHMETIC, NOISE, NORM, RESIDUAL, TOLERANCE
from fastreg.kernels.moments import MEAN, ROUNDING, SCALE
from fastreg.kernels.simd.double_double import dd_add, dd_divide, dd_dot, dd_multiply, dd_subtract
from fastreg.kernels.simd.policy import inlined, kernel
from fastreg.kernels.stack_lanes import Rule
from fastreg.kernels.stack_solve import Exact, centre, factor
from fastreg.kernels.stacks import Shape, copy_values

_SLACK = 4  # for rows that were rounded as the fitted ones were, but lie further out


class GroupMaps(NamedTuple):
    """Each has a first axis of groups. They start as zeros, and are in the data's units."""

    means: np.ndarray  # (2, m), high and low parts; 0 with no intercept
    slopes: np.ndarray  # (k, p)
    lower: np.ndarray  # (p, p): L, with the inverses of its diagonal; an aliased column has -its tolerance
    basis: np.ndarray  # (1 + p, 1 + p): the parameters as combinations of the whitened coordinates
    amplification: np.ndarray  # as in a Factor
    aliased: np.ndarray  # how many predictors are; -1 if the group has no rows


@kernel
def make_maps(
    table: np.ndarray, codes: np.ndarray, first: int, shape: Shape, rule: Rule, exact: Exact, maps: GroupMaps
) -> None:
    """For these groups of a table (see groups.py), to the places from `first` on."""
    p, m, columns, A, facts = shape.p, shape.q - 1, exact.columns, exact.A[0], exact.facts
    for place in range(first, first + len(codes)):
        group, maps.aliased[place] = table[codes[place - first] + 1], -1
        if not (
            group[shape.q] and centre(group, group[len(group) - 2 * shape.entries :], shape, place, exact)
        ):
            continue
        maps.aliased[place] = p - factor(exact, int(group[shape.q]), rule)
        for i in range(m if rule.intercept else 0):
            for part in range(2):
                maps.means[place, part, i] = columns[MEAN + part, i] / columns[SCALE, i]
        maps.basis[place, 0, 0] = rule.intercept * math.sqrt(columns[SCALE, m]) / math.sqrt(columns[MEAN, m])
        squares = 0.0
        for i in range(p):
            for y in range(m - p):
                maps.slopes[place, y, i] = exact.params[i + 1, y]
            maps.basis[place, 0, i + 1] = -A[m, i] * rule.intercept
            for j in range(p):
                maps.lower[place, i, j], maps.basis[place, i + 1, j + 1] = A[i, j], A[m + 1 + i, j]
                squares += (A[m + 1 + i, j] * facts[NORM, i]) ** 2
            maps.lower[place, i, i] = 1 / A[i, i] if facts[RESIDUAL, i] else -facts[TOLERANCE, i]
        maps.amplification[place] = math.sqrt(squares)


@inlined
def _whiten(z: np.ndarray, lower: np.ndarray, out: np.ndarray) -> float:
    """Write the coordinates after the first. Returns how far the row breaks a relation, in tolerances."""
    broken = 0.0
    for i in range(np.uint64(len(lower))):
        left, size = z[i], abs(z[i])
        for j in range(i):
            part = lower[i, j] * out[j]
            left, size = left - part, size + abs(part)
        out[i] = left * lower[i, i] if lower[i, i] > 0 else 0.0
        if lower[i, i] <= 0 and abs(left) > 2.0**-44 * size:
            broken = max(broken, abs(left) / abs(lower[i, i]))
    return broken


@kernel
def apply_maps(
    rows: np.ndarray,
    places: np.ndarray,
    shape: Shape,
    maps: GroupMaps,
    lightest: float,
    work: np.ndarray,
    out: np.ndarray,
    whitened: np.ndarray,
) -> int:
    """Write the rows' fitted values or, with responses, their residuals. Returns how many are undetermined.

    Those are NaN, like incomplete rows. whitened : (rows, 1 + p), or empty if they are not wanted.
    """
    p, k, undetermined = shape.p, out.shape[0], 0
    for r in range(np.uint64(len(places))):
        row, place = rows[r], np.uint64(places[r])
        if places[r] < 0 or math.isnan(row[0]) or maps.aliased[place] < 0:
            undetermined += not math.isnan(row[0])
            for y in range(k):
                out[y, r] = math.nan
            continue
        means, slopes, blank = maps.means[place], maps.slopes[place], 0.0
        for i in range(np.uint64(shape.q - 1)):
            low = row[shape.lows + np.int64(i) + 1] if shape.lows else 0.0
            work[i] = (row[i + np.uint64(1)] - means[0, i]) + (low - means[1, i])
        if len(whitened):
            whitened[r, 0] = maps.basis[place, 0, 0]
            _whiten(work, maps.lower[place], whitened[r, 1:])
        elif maps.aliased[place]:
            own = work[shape.q :]
            broken, distance = _whiten(work, maps.lower[place], own), maps.basis[place, 0, 0] ** 2
            for i in range(p):
                distance += own[i] ** 2
            if broken**2 > max(1 / lightest, _SLACK**2 * distance):
                blank, undetermined = math.nan, undetermined + 1
        for y in range(k):
            fitted = blank
            for i in range(np.uint64(p)):
                fitted += slopes[y, i] * work[i]
            out[y, r] = work[p + y] - fitted if shape.q > p + 1 else means[0, p + y] + fitted
    return undetermined


@kernel
def resolve_far(
    rows: np.ndarray,
    row_shape: Shape,
    groups: np.ndarray,
    places: np.ndarray,
    rule: Rule,
    exact: Exact,
    work: np.ndarray,
    room: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """1 - leverage and the residuals in double-double, for rows with their own rows of a table.

    The first is exactly 0 where the fit passes through the row. work : (2, m).
    """
    p, m, columns, A = row_shape.p, row_shape.q - 1, exact.columns, exact.A
    plane, pitch = A.shape[1] * A.shape[2], A.shape[2]
    for r in range(len(rows)):
        group, scales = groups[r], exact.scales[min(places[r], len(exact.scales) - 1)]
        centre(group, group[len(group) - 2 * row_shape.entries :], row_shape, places[r], exact)
        for i in range(m + 1):
            columns[SCALE, i] = 1.0  # so that the factor stays on the scales of the sums
        factor(exact, int(group[m + 1]), rule)
        for i in range(m):
            low = rows[r, row_shape.lows + i + 1] if row_shape.lows else 0.0
            value = (rows[r, i + 1] * scales[i + 1], low * scales[i + 1])
            if rule.intercept:
                value = dd_subtract(value, (columns[MEAN, i], columns[MEAN + 1, i]))
            value = dd_subtract(value, dd_dot((A, plane, i * pitch), (work, m, 0), min(i, p)))
            if i >= p:
                residuals[i - p, r] = value[0] / scales[i + 1]
            else:
                work[0, i], work[1, i] = (
                    dd_divide(value, (A[0, i, i], A[1, i, i])) if A[0, i, i] else (0.0, 0.0)
                )
        distance, weight = dd_dot((work, m, 0), (work, m, 0), p), rows[r, 0] * scales[0]
        if rule.intercept:
            distance = dd_add(distance, dd_divide((1.0, 0.0), (columns[MEAN, m], columns[MEAN + 1, m])))
        left, noise = dd_subtract((1.0, 0.0), dd_multiply(distance, (weight, 0.0)))[0], 0.0
        for i in range(p):
            slope = dd_dot((A, plane, (m + 1 + i) * pitch), (work, m, 0), p)[0]
            noise += abs(slope) * exact.facts[NOISE, i] * ARITHMETIC / max(ARITHMETIC, columns[ROUNDING, i])
            noise += abs(slope) * 4 * ARITHMETIC * exact.facts[NORM, i]
        room[r] = left if left > weight * noise**2 + ARITHMETIC**2 else 0.0


@inlined
def _rotate_in(root: np.ndarray, weight: float, vector: np.ndarray) -> None:
    """Add weight v v' to L' D L, where L is a unit upper triangle that has D in place of its diagonal.

    These are Givens rotations with no square roots (Gentleman, 1973), so a singular or very uneven sum
    keeps its digits. The vector is used up.
    """
    q = np.uint64(len(root))
    for i in range(q):
        value = vector[i]
        total = root[i, i] + weight * value * value
        if value == 0 or total < 1e-200:
            continue
        inverse = 1 / total
        kept, gained = root[i, i] * inverse, weight * value * inverse
        root[i, i], weight = total, weight * kept
        for j in range(i + np.uint64(1), q):
            vector[j], root[i, j] = vector[j] - value * root[i, j], kept * root[i, j] + gained * vector[j]


@kernel
def rotate(
    roots: np.ndarray, codes: np.ndarray, vectors: np.ndarray, weights: np.ndarray, work: np.ndarray
) -> None:
    """Add vectors[r] with the weight weights[o, r] to roots[codes[r], o]."""
    for r in range(np.uint64(len(codes))):
        for o in range(np.uint64(len(weights))):
            if weights[o, r] > 0:
                copy_values(work, vectors[r], len(work))
                _rotate_in(roots[np.uint64(codes[r]), o], weights[o, r], work)


@kernel
def merge_roots(roots: np.ndarray, codes: np.ndarray, more: np.ndarray, work: np.ndarray) -> None:
    """Add more[r] to roots[codes[r]]."""
    for r in range(len(codes)):
        for o in range(more.shape[1]):
            for i in range(len(work)):
                if more[r, o, i, i] > 0:
                    copy_values(work, more[r, o, i], len(work))
                    work[i] = 1.0
                    _rotate_in(roots[codes[r], o], more[r, o, i, i], work)
