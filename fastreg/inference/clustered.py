"""Clustered errors, from the scores' sums by key."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import take
from fastreg.data.combine import add_rows, sum_by_key
from fastreg.data.key import Key, grown
from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import Covariance, finished_roots, noise_of, residual_units
from fastreg.kernels.blocks import MISSING_CODE
from fastreg.sums.accumulate import sum_batch
from fastreg.sums.roots import root_about
from fastreg.sums.sums import Sums
from fastreg.support.linear import lower_root, norm

_NEARLY_SINGULAR = 1e-4  # a root's diagonal is near 1 where the errors are near the classical ones
_FEW_CLUSTERS = 4  # for each parameter; up to this many, the totals are factored as they are


class Clustered(NamedTuple):
    kind: str  # HC0 or HC1
    keys: tuple[str, ...] = ("cluster",)

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        maps, units, noise = estimate.maps, residual_units(estimate), noise_of(estimate)
        totals = source.fold(partial(_Totals, maps, units, careful=False), _Totals.absorb)
        count = len(totals.key)
        if count < 2:
            raise ValueError("cluster has only one value among the rows used, and needs at least two.")
        roots, imbalance = totals.roots(estimate)
        blind = None
        if any(_is_nearly_singular(*each, estimate) for each in zip(roots, imbalance, strict=True)):
            totals = source.fold(partial(_Totals, maps, units, careful=True), _Totals.absorb)
            if totals.pieces:
                far = leverage.resolve(totals.pieces, estimate, leverage.extended_sums(source, estimate))
                totals.add_pieces(maps, far.weights * (far.residuals / units))
            roots, imbalance = totals.roots(estimate)
            blind = _within_one_cluster(
                source, estimate, totals.key, _null_directions(roots[0], imbalance[0], estimate)
            )
            noise += 4 * float(norm(imbalance, 1).max())
        scale = count / (count - 1)
        if self.kind == "HC1":
            scale *= (estimate.sums.nobs - 1) / estimate.df_residual
        return Covariance(self.kind, finished_roots(roots, scale, estimate), blind, noise, count)


class _Totals:
    """Each cluster's sum of weight * residual * [1, x - shift]. If `careful`, far rows are set aside."""

    def __init__(self, maps: Maps, units: np.ndarray, batch: Batch, *, careful: bool) -> None:
        self.key, self.pieces = Key(), list[Batch]()
        hat, scores = maps.leverage_and_residuals(batch) if careful else (None, maps.residuals(batch))
        scores *= 1 / units
        if batch.weights is not None:
            weights = batch.dense_weights()
            scores *= np.where(weights > 0, weights, np.nan)
        left_out = np.isnan(scores[0])
        if left_out.any():
            codes = np.full(batch.rows, MISSING_CODE, np.int32)
            codes[~left_out] = self.key.number(take(batch.keys[0], ~left_out))
        else:
            codes = self.key.number(batch.keys[0])
        if hat is not None and (pieces := leverage.set_aside(batch, hat, scores)):
            self.pieces, codes[np.isnan(scores[0])] = pieces, MISSING_CODE
        self.sums = sum_by_key(batch, maps.shift, codes, len(self.key), scores)

    def absorb(self, other: _Totals) -> _Totals:
        held, places = len(self.key), self.key.absorb(other.key)
        self.sums = grown(self.sums, held, len(self.key))
        add_rows(self.sums, places, other.sums)
        self.pieces += other.pieces
        return self

    def add_pieces(self, maps: Maps, scores: np.ndarray) -> None:
        """`scores` has a column for each row that was set aside."""
        borders = np.cumsum([piece.rows for piece in self.pieces])
        for piece, own in zip(self.pieces, np.split(scores, borders[:-1], axis=1), strict=True):
            sums = sum_by_key(piece, maps.shift, np.arange(piece.rows, dtype=np.int32), piece.rows, own)
            add_rows(self.sums, self.key.find(piece.keys[0]), sums)

    def roots(self, estimate: Estimate) -> tuple[list[np.ndarray], np.ndarray]:
        """For each response a root, and the sum of the whitened totals, which is 0 but for rounding."""
        whitening, roots, imbalance = estimate.maps.whitening, [], []
        count, width = len(self.key), len(whitening)
        for totals in self.sums[:count, :, :width].swapaxes(0, 1):
            if count <= _FEW_CLUSTERS * width:
                roots.append(lower_root(whitening @ totals.T))
                overall = totals.sum(axis=0)
            else:
                root, overall = _root_of_rows(Batch(Schema(width, 0), count, (totals,)))
                roots.append(whitening @ root)
            imbalance.append(whitening @ overall)
        return roots, np.array(imbalance)


def _root_of_rows(rows: Batch) -> tuple[np.ndarray, np.ndarray]:
    """A root of the rows' uncentred products, and the rows' sum."""
    origin = np.zeros(rows.schema.p)
    sums = sum_batch(rows, extended=False)
    root = root_about(sums, origin)
    if root is None:
        root = root_about(sum_batch(rows, extended=True), origin)
    assert root is not None
    return root[1:], sums.means * sums.nobs


def _coordinates(estimate: Estimate) -> np.ndarray:
    """Which whitened coordinates are in use."""
    return np.append(estimate.factor.intercept, ~estimate.factor.aliased)


def _is_nearly_singular(root: np.ndarray, imbalance: np.ndarray, estimate: Estimate) -> bool:
    used = root[_coordinates(estimate)]
    try:
        least = np.linalg.cholesky(used @ used.T).diagonal().min(initial=1.0)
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
    marked = root_about(source.fold(partial(_marked_sums, key, marks), Sums.absorb), estimate.maps.shift)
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


def _marked_sums(key: Key, marks: np.ndarray, batch: Batch) -> Sums:
    codes = key.find(batch.keys[0])
    return sum_batch(
        batch._replace(weights=batch.dense_weights() * marks[np.maximum(codes, 0)]), extended=True
    )
