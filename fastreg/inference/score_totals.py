"""The scores' sums by key, from which clustered and autocorrelation-consistent errors are made."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, Grouping, dense
from fastreg.data.columns import MISSING_CODE, take
from fastreg.data.key import CombinedKey
from fastreg.data.source import Source
from fastreg.data.totals import Totals
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import noise_of, residual_units
from fastreg.sums.accumulate import Partial, absorb, sum_batch
from fastreg.sums.roots import root_about
from fastreg.support.blas import product
from fastreg.support.linear import lower_root, norm

_Pass = tuple[list[Totals], list[Batch]]  # by grouping, and the rows that were set aside
_NEARLY_SINGULAR = 1e-4  # a root's diagonal is near 1 where the errors are near the classical ones
_FEW_CLUSTERS = 4  # for each parameter; up to this many, the totals are factored as they are


class Scores(NamedTuple):
    """In units of sigma. Lists run over the groupings. `blind` and `noise` are a Covariance's."""

    totals: list[Totals]
    roots: list[list[np.ndarray]]  # for each response, of the whitened totals' products
    blind: np.ndarray | None
    noise: float


def sum_scores(source: Source, estimate: Estimate, groupings: list[Grouping], checked: int) -> Scores:
    """Directions that lie within one group are sought for the first `checked` groupings."""
    maps, units, noise = estimate.maps, residual_units(estimate), noise_of(estimate)
    totals, _ = source.fold(partial(_scores, maps, units, groupings, careful=False), _merge)
    found = [_roots(each, estimate) for each in totals]
    doubtful = [
        place
        for place in range(checked)
        if len(totals[place].key) > 1
        and any(_is_nearly_singular(*each, estimate) for each in zip(*found[place], strict=True))
    ]
    blind = []
    if doubtful:
        totals, pieces = source.fold(partial(_scores, maps, units, groupings, careful=True), _merge)
        if pieces:
            far = leverage.resolve(pieces, estimate, leverage.extended_sums(source, estimate))
            _add_pieces(totals, maps, groupings, pieces, far.weights * (far.residuals / units))
            found = [_roots(each, estimate) for each in totals]
        for place in doubtful:
            roots, imbalance = found[place]
            null = _null_directions(roots[0], imbalance[0], estimate)
            blind.append(_within_one_group(source, estimate, totals[place].key, groupings[place], null))
        noise += 4 * max(float(norm(found[place][1], 1).max()) for place in doubtful)
    directions = np.hstack(blind) if blind else np.empty(0)
    return Scores(totals, [roots for roots, _ in found], directions if directions.size else None, noise)


def whitened_totals(totals: Totals, response: int, estimate: Estimate) -> np.ndarray:
    """(labels, 1 + p)."""
    return product(
        dense(totals.rows(response).X), totals.reordered(estimate.maps.whitening, estimate.maps.shift).T
    )


def weighted_scores(batch: Batch, residuals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """In place. They are NaN in rows that the fit left out."""
    residuals *= 1 / units
    if batch.weights is not None:
        weights = batch.dense_weights()
        residuals *= np.where(weights > 0, weights, np.nan)
    return residuals


def _scores(
    maps: Maps, units: np.ndarray, groupings: list[Grouping], batch: Batch, *, careful: bool
) -> _Pass:
    """If `careful`, far rows are set aside."""
    hat, residuals = maps.leverage_and_residuals(batch) if careful else (None, maps.residuals(batch))
    scores = weighted_scores(batch, residuals, units)
    numbered = [_numbered(batch, grouping, np.isnan(scores[0])) for grouping in groupings]
    pieces = [] if hat is None else leverage.set_aside(batch, hat, scores)
    for _, codes in numbered if pieces else ():
        codes[np.isnan(scores[0])] = MISSING_CODE
    return [Totals(batch, maps.shift, key, codes, scores) for key, codes in numbered], pieces


def _numbered(batch: Batch, grouping: Grouping, left_out: np.ndarray) -> tuple[CombinedKey, np.ndarray]:
    key, columns = CombinedKey(len(grouping)), [batch.keys[place] for place in grouping]
    if not left_out.any():
        return key, key.number(*columns)
    codes = np.full(batch.rows, MISSING_CODE, np.int32)
    codes[~left_out] = key.number(*(take(column, ~left_out) for column in columns))
    return key, codes


def _merge(total: _Pass, more: _Pass) -> _Pass:
    return list(map(Totals.absorb, total[0], more[0])), total[1] + more[1]


def _add_pieces(
    totals: list[Totals], maps: Maps, groupings: list[Grouping], pieces: list[Batch], scores: np.ndarray
) -> None:
    """`scores` has a column for each of the pieces' rows."""
    borders = np.cumsum([piece.rows for piece in pieces])
    for piece, own in zip(pieces, np.split(scores, borders[:-1], axis=1), strict=True):
        for each, grouping in zip(totals, groupings, strict=True):
            each.absorb(
                Totals(piece, maps.shift, *_numbered(piece, grouping, np.zeros(piece.rows, bool)), own)
            )


def _roots(totals: Totals, estimate: Estimate) -> tuple[list[np.ndarray], np.ndarray]:
    """For each response a root, and the sum of the whitened totals, which is 0 but for rounding."""
    whitening, roots, imbalance = totals.reordered(estimate.maps.whitening, estimate.maps.shift), [], []
    for response in range(estimate.sums.schema.k):
        rows = totals.rows(response)
        if rows.rows <= _FEW_CLUSTERS * len(whitening):
            whitened = product(whitening, dense(rows.X).T)
            roots.append(whitened if rows.rows <= len(whitening) else lower_root(whitened))
            imbalance.append(whitened.sum(axis=1))
        else:
            root, overall = _root_of_rows(rows)
            roots.append(product(whitening, root))
            imbalance.append(whitening @ overall)
    return roots, np.array(imbalance)


def _root_of_rows(rows: Batch, *, extended: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A root of the rows' uncentred products, and the rows' sum."""
    sums = sum_batch(rows, extended=extended).finished()
    root = root_about(sums, np.zeros(rows.schema.p))
    return _root_of_rows(rows, extended=True) if root is None else (root[1:], sums.means * sums.nobs)


def _is_nearly_singular(root: np.ndarray, imbalance: np.ndarray, estimate: Estimate) -> bool:
    used = root[estimate.coordinates]
    try:
        least = np.linalg.cholesky(product(used, used.T)).diagonal().min(initial=1.0)
    except np.linalg.LinAlgError:
        return True
    return bool(
        least < max(_NEARLY_SINGULAR * norm(used, 1).max(initial=1.0), 1e7 * np.linalg.norm(imbalance))
    )


def _null_directions(root: np.ndarray, imbalance: np.ndarray, estimate: Estimate) -> np.ndarray:
    """(coordinates in use, any): those in which the totals are no more than rounding would leave."""
    used = estimate.coordinates
    vectors, values, _ = np.linalg.svd(root[used], full_matrices=root.shape[1] < len(root))
    floor, first = noise_of(estimate) * max(1.0, values.max(initial=0.0)), 0
    for _ in range(2):  # only the imbalance within the null directions can account for them
        first = int(
            np.count_nonzero(values > floor + 2 * np.linalg.norm(imbalance[used] @ vectors[:, first:]))
        )
    return vectors[:, first:]


def _within_one_group(
    source: Source, estimate: Estimate, key: CombinedKey, grouping: Grouping, null: np.ndarray
) -> np.ndarray:
    """The directions in which only one group's rows vary, as for its own dummy.

    The fit makes that group's score 0 there, so they are among the root's null directions. Give each
    group's rows a random extra weight: those directions are then eigenvectors, with just that eigenvalue.
    """
    used = estimate.coordinates
    if not null.size:
        return np.empty((len(used), 0))
    marks = np.random.default_rng(0).uniform(1, 2, len(key))
    marked = root_about(
        source.fold(partial(_marked_sums, key, grouping, marks), absorb).finished(), estimate.maps.shift
    )
    along = null.T @ estimate.maps.whitening[used] @ marked
    found, turns = np.linalg.eigh(along @ along.T)
    marks = np.sort(marks)
    nearest = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, found)]
    matches = abs(found - nearest) < 1e-10 + 10 * noise_of(estimate)
    blind = np.zeros((len(used), np.count_nonzero(matches)))
    blind[used] = null @ turns[:, matches]
    return blind


def _marked_sums(key: CombinedKey, grouping: Grouping, marks: np.ndarray, batch: Batch) -> Partial:
    codes = key.find(*(batch.keys[place] for place in grouping))
    return sum_batch(
        batch._replace(weights=batch.dense_weights() * marks[np.maximum(codes, 0)]), extended=True
    )
