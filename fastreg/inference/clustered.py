"""Clustered errors, from the scores' sums by key."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, dense
from fastreg.data.columns import MISSING_CODE, take
from fastreg.data.key import Key
from fastreg.data.source import Source
from fastreg.data.totals import Totals
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import Covariance, finished_roots, noise_of, residual_units
from fastreg.sums.accumulate import Partial, absorb, sum_batch
from fastreg.sums.roots import root_about
from fastreg.support.blas import product
from fastreg.support.linear import lower_root, norm

_NEARLY_SINGULAR = 1e-4  # a root's diagonal is near 1 where the errors are near the classical ones
_Scores = tuple[Totals, list[Batch]]  # by cluster, and the rows that were set aside
_FEW_CLUSTERS = 4  # for each parameter; up to this many, the totals are factored as they are


class Clustered(NamedTuple):
    kind: str  # HC0 or HC1
    keys: tuple[str, ...] = ("cluster",)

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        maps, units, noise = estimate.maps, residual_units(estimate), noise_of(estimate)
        totals, _ = source.fold(partial(_scores, maps, units, careful=False), _merge)
        count = len(totals.key)
        if count < 2:
            raise ValueError("cluster has only one value among the rows used, and needs at least two.")
        roots, imbalance = _roots(totals, estimate)
        blind = None
        if any(_is_nearly_singular(*each, estimate) for each in zip(roots, imbalance, strict=True)):
            totals, pieces = source.fold(partial(_scores, maps, units, careful=True), _merge)
            if pieces:
                far = leverage.resolve(pieces, estimate, leverage.extended_sums(source, estimate))
                _add_pieces(totals, maps, pieces, far.weights * (far.residuals / units))
                roots, imbalance = _roots(totals, estimate)
            null = _null_directions(roots[0], imbalance[0], estimate)
            blind = _within_one_cluster(source, estimate, totals.key, null)
            noise += 4 * float(norm(imbalance, 1).max())
        scale = count / (count - 1)
        if self.kind == "HC1":
            scale *= (estimate.sums.nobs - 1) / estimate.df_residual
        return Covariance(self.kind, finished_roots(roots, scale, estimate), blind, noise, count)


def _scores(maps: Maps, units: np.ndarray, batch: Batch, *, careful: bool) -> _Scores:
    """If `careful`, far rows are set aside."""
    hat, scores = maps.leverage_and_residuals(batch) if careful else (None, maps.residuals(batch))
    scores *= 1 / units
    if batch.weights is not None:
        weights = batch.dense_weights()
        scores *= np.where(weights > 0, weights, np.nan)
    key, left_out = Key(), np.isnan(scores[0])
    if left_out.any():
        codes = np.full(batch.rows, MISSING_CODE, np.int32)
        codes[~left_out] = key.number(take(batch.keys[0], ~left_out))
    else:
        codes = key.number(batch.keys[0])
    pieces = [] if hat is None else leverage.set_aside(batch, hat, scores)
    if pieces:
        codes[np.isnan(scores[0])] = MISSING_CODE
    return Totals(batch, maps.shift, key, codes, scores), pieces


def _merge(total: _Scores, more: _Scores) -> _Scores:
    return total[0].absorb(more[0]), total[1] + more[1]


def _add_pieces(totals: Totals, maps: Maps, pieces: list[Batch], scores: np.ndarray) -> None:
    """`scores` has a column for each of the pieces' rows."""
    borders = np.cumsum([piece.rows for piece in pieces])
    for piece, own in zip(pieces, np.split(scores, borders[:-1], axis=1), strict=True):
        key = Key()
        totals.absorb(Totals(piece, maps.shift, key, key.number(piece.keys[0]), own))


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


def _coordinates(estimate: Estimate) -> np.ndarray:
    """Which whitened coordinates are in use."""
    return np.append(estimate.factor.intercept, ~estimate.factor.aliased)


def _is_nearly_singular(root: np.ndarray, imbalance: np.ndarray, estimate: Estimate) -> bool:
    used = root[_coordinates(estimate)]
    try:
        least = np.linalg.cholesky(product(used, used.T)).diagonal().min(initial=1.0)
    except np.linalg.LinAlgError:
        return True
    return bool(
        least < max(_NEARLY_SINGULAR * norm(used, 1).max(initial=1.0), 1e7 * np.linalg.norm(imbalance))
    )


def _null_directions(root: np.ndarray, imbalance: np.ndarray, estimate: Estimate) -> np.ndarray:
    """(coordinates in use, any): those in which the totals are no more than rounding would leave."""
    used = _coordinates(estimate)
    vectors, values, _ = np.linalg.svd(root[used], full_matrices=root.shape[1] < len(root))
    floor, first = noise_of(estimate) * max(1.0, values.max(initial=0.0)), 0
    for _ in range(2):  # only the imbalance within the null directions can account for them
        first = int(
            np.count_nonzero(values > floor + 2 * np.linalg.norm(imbalance[used] @ vectors[:, first:]))
        )
    return vectors[:, first:]


def _within_one_cluster(source: Source, estimate: Estimate, key: Key, null: np.ndarray) -> np.ndarray | None:
    """The directions in which only one cluster's rows vary, as for its own dummy, if there are any.

    The fit makes that cluster's score 0 there, so they are among the root's null directions. Give each
    cluster's rows a random extra weight: those directions are then eigenvectors, with just that eigenvalue.
    """
    used = _coordinates(estimate)
    if not null.size:
        return None
    marks = np.random.default_rng(0).uniform(1, 2, len(key))
    marked = root_about(
        source.fold(partial(_marked_sums, key, marks), absorb).finished(), estimate.maps.shift
    )
    along = null.T @ estimate.maps.whitening[used] @ marked
    found, turns = np.linalg.eigh(along @ along.T)
    marks = np.sort(marks)
    nearest = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, found)]
    matches = abs(found - nearest) < 1e-10 + 10 * noise_of(estimate)
    if not matches.any():
        return None
    blind = np.zeros((len(used), np.count_nonzero(matches)))
    blind[used] = null @ turns[:, matches]
    return blind


def _marked_sums(key: Key, marks: np.ndarray, batch: Batch) -> Partial:
    codes = key.find(batch.keys[0])
    return sum_batch(
        batch._replace(weights=batch.dense_weights() * marks[np.maximum(codes, 0)]), extended=True
    )
