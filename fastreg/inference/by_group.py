"""Rows under their own groups' fits: predictions, residuals, and HC errors."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.collect import collect
from fastreg.data.columns import MISSING_CODE
from fastreg.data.groups import Groups
from fastreg.data.key import Key, grown
from fastreg.data.source import Source
from fastreg.inference.covariance import Covariance, noise_for, vetted
from fastreg.inference.heteroskedastic import POWERS
from fastreg.inference.leverage import is_far
from fastreg.kernels import group_rows
from fastreg.kernels.buffers import for_kernels
from fastreg.kernels.group_rows import GroupMaps
from fastreg.kernels.stack_lanes import Rule
from fastreg.sums import stack
from fastreg.sums.group_sums import GroupSums
from fastreg.support.linear import norm
from fastreg.support.messages import warn

_SLAB_GROUPS = 1 << 14


class Router(NamedTuple):
    """Sends each row to its group's fit."""

    groups: Groups
    maps: GroupMaps
    lightest: float

    def apply(
        self, rows: np.ndarray, shape: stack.Shape, places: np.ndarray, whitened: np.ndarray
    ) -> tuple[np.ndarray, int]:
        maps = GroupMaps(*(for_kernels(part, np.float64) for part in self.maps))
        out, work = np.empty((maps.slopes.shape[1], len(rows))), np.empty(2 * shape.q)
        return out, group_rows.apply_maps(rows, places, shape, maps, self.lightest, work, out, whitened)


def row_results(source: Source, router: Router) -> np.ndarray:
    """(k, rows): residuals if the source has responses, and otherwise predictions."""
    values = collect(source, partial(_row_results, router), router.maps.slopes.shape[1] + 1)
    if values[-1].any():
        warn("Some rows are NaN, as their group has no fit, or has one whose rows do not determine theirs.")
    return values[:-1]


def _row_results(router: Router, batch: Batch) -> np.ndarray:
    """The last row tells whether any were undetermined."""
    is_observed = bool(batch.Y)
    plain = batch._replace(weights=None, schema=batch.schema._replace(k=batch.schema.k * is_observed))
    (rows, shape), codes = stack.rows_of(plain, checked=is_observed), router.groups.key.find(*batch.keys)
    rows[(codes == MISSING_CODE) | np.isnan(batch.dense_weights()), 0] = np.nan
    values, undetermined = router.apply(rows, shape, router.groups.places.take(codes), np.empty((0, 0)))
    if batch.offset is not None and not is_observed:
        values += batch.offset
    return np.vstack([values, np.full(batch.rows, undetermined)])


class GroupErrors(NamedTuple):
    """Each group's Covariance. The last root of a group spans its blind directions."""

    kind: str
    roots: np.ndarray  # (groups, k + 1, 1 + p, 1 + p)

    def of_group(self, place: int, amplification: float) -> Covariance:
        *roots, blind = self.roots[place]
        directions, sizes, _ = np.linalg.svd(blind)
        blind = directions[:, sizes > 0.5]
        return Covariance(
            self.kind, np.array(roots), blind if blind.size else None, float(noise_for(amplification))
        )

    def stderr(self, maps: GroupMaps, sigma: np.ndarray) -> np.ndarray:
        """(groups, 1 + p, k)."""
        errors = np.empty((len(sigma), sigma.shape[1], maps.basis.shape[1]))
        for top in range(0, len(errors), _SLAB_GROUPS):
            own = slice(top, top + _SLAB_GROUPS)
            basis, noise = maps.basis[own, None], noise_for(maps.amplification[own, None, None])
            lengths = norm(basis @ self.roots[own], -1)
            errors[own] = (
                vetted(lengths[:, :-1], norm(basis, -1), lengths[:, -1:], noise) * sigma[own, :, None]
            )
        return errors.swapaxes(1, 2)


class _Scores(NamedTuple):
    """What some rows add to the roots."""

    key: Key  # of their groups' places
    roots: np.ndarray  # by its codes, as kernels/group_rows.py rotates them
    far: list[tuple[np.ndarray, stack.Shape, np.ndarray, np.ndarray]]  # rows set aside, with their places


def robust_errors(
    source: Source, sums: GroupSums, rule: Rule, router: Router, solved: stack.Solved, kind: str
) -> GroupErrors:
    """A second pass. Rows of leverage next to 1 are set aside, and resolved in double-double."""
    power, units = POWERS[kind], np.where(solved.sigma == 0, 1.0, solved.sigma)
    found = source.fold(partial(_scores, router, units, power), _merged)
    rotated = np.zeros((len(units), *found.roots.shape[1:]))
    rotated[found.key.tokens] = found.roots[: len(found.key)]
    for rows, shape, places, whitened in found.far:
        room, residuals = np.empty(len(rows)), np.empty((units.shape[1], len(rows)))
        rows, work = for_kernels(rows, np.float64), np.empty((2, shape.q - 1))
        places = for_kernels(places, np.int32)
        group_rows.resolve_far(
            rows, shape, sums.rows_at(places), places, rule, sums.exact(rule.ridge), work, room, residuals
        )
        squares = _squares(rows[:, 0], residuals / units[places].T, np.where(room > 0, room, np.nan), power)
        squares[-1] = room == 0
        _rotate(rotated, places, whitened, squares)
    diagonal = np.arange(rotated.shape[-1])
    sizes = np.sqrt(rotated[..., diagonal, diagonal])
    if kind == "HC1":
        sizes[:, :-1] *= np.sqrt(solved.nobs / np.maximum(solved.df, 1))[:, None, None]
    rotated[..., diagonal, diagonal] = 1.0
    roots = (rotated * sizes[..., None]).swapaxes(-1, -2)
    roots[:, :-1][solved.sigma == 0] = np.eye(
        len(diagonal)
    )  # an exact fit has errors of 0 under any covariance
    return GroupErrors(kind, roots)


def _squares(weights: np.ndarray, residuals: np.ndarray, room: np.ndarray, power: int) -> np.ndarray:
    """The squared scores' factors for rows that are whitened and weighted, and a last row for blindness."""
    squares = np.zeros((len(residuals) + 1, len(room)))
    squares[:-1] = np.where(room > 0, (residuals * np.sqrt(weights)) ** 2 / room**power, 0.0)
    return squares


def _rotate(roots: np.ndarray, codes: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> None:
    vectors, weights = for_kernels(vectors, np.float64), for_kernels(weights, np.float64)
    group_rows.rotate(roots, codes, vectors, weights, np.empty(vectors.shape[1]))


@np.errstate(all="ignore")
def _scores(router: Router, units: np.ndarray, power: int, batch: Batch) -> _Scores:
    key, (p, k), far = Key(), batch.schema[:2], []
    places = router.groups.find(batch.keys)
    codes = key.number(np.maximum(places, 0))
    roots = np.zeros((len(key), k + 1, p + 1, p + 1))
    for slab in batch.slabs(2 * p + k + 2):
        own, (rows, shape) = (
            slice(slab.start - batch.start, slab.start - batch.start + slab.rows),
            stack.rows_of(slab),
        )
        whitened = np.zeros((slab.rows, p + 1))
        residuals = router.apply(rows, shape, places[own], whitened)[0] / units.take(places[own], 0).T
        whitened *= np.sqrt(rows[:, :1])
        leverage = np.einsum("ij,ij->i", whitened, whitened)
        if (aside := is_far(leverage) & ~np.isnan(residuals[0])).any():
            far.append((rows[aside], shape, places[own][aside], whitened[aside]))
            leverage[aside] = np.nan
        _rotate(roots, codes[own], whitened, _squares(rows[:, 0], residuals, 1 - leverage, power))
    return _Scores(key, roots, far)


def _merged(total: _Scores, more: _Scores) -> _Scores:
    held, codes = len(total.key), total.key.absorb(more.key)
    roots = for_kernels(grown(total.roots, held, len(total.key)), np.float64)
    group_rows.merge_roots(roots, codes, for_kernels(more.roots, np.float64), np.empty(roots.shape[-1]))
    return _Scores(total.key, roots, total.far + more.far)
