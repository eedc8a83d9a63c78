"""Errors clustered by one key or more (Cameron, Gelbach and Miller, 2011)."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.inference.covariance import Covariance, finished_roots, psd_root
from fastreg.inference.score_totals import sum_scores
from fastreg.support.blas import product

MAX_CLUSTER_KEYS = 3


class Clustered(NamedTuple):
    kind: str  # HC0 or HC1
    keys: dict[str, Any]

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        count = len(self.keys)
        groupings = [each for size in range(1, count + 1) for each in combinations(range(count), size)]
        scores = sum_scores(source, estimate, groupings, checked=count)
        groups = [len(totals.key) for totals in scores.totals[:count]]
        if min(groups) < 2:
            name = list(self.keys)[groups.index(min(groups))]
            raise ValueError(f"{name} has only one value among the rows used, and needs at least two.")
        roots, clipped = scores.roots[0], False
        if count > 1:
            signs = [1 if len(grouping) % 2 else -1 for grouping in groupings]
            found = [_combined(signs, own, estimate) for own in zip(*scores.roots, strict=True)]
            roots, clipped = [root for root, _ in found], any(negative for _, negative in found)
        scale = min(groups) / (min(groups) - 1)
        if self.kind == "HC1":
            scale *= (estimate.sums.nobs - 1) / (estimate.df_residual + estimate.nested)
        detail = f", clustered in {' and '.join(map(str, groups))} groups"
        return Covariance(
            self.kind,
            finished_roots(roots, scale, estimate),
            scores.blind,
            scores.noise,
            detail=detail,
            df=min(groups) - 1,
            clusters=min(groups),
            clipped=clipped,
        )


def _combined(signs: list[int], roots: tuple[np.ndarray, ...], estimate: Estimate) -> tuple[np.ndarray, bool]:
    """A root of the roots' signed squares, and whether negative eigenvalues had to be set to 0 for it."""
    whitened = np.sum([sign * product(root, root.T) for sign, root in zip(signs, roots, strict=True)], axis=0)
    root, is_indefinite = psd_root(whitened)
    if not is_indefinite:
        return root, False
    # The eigenvalues that are clipped are those of the parameters' covariance, as elsewhere.
    used = estimate.coordinates
    basis = estimate.maps.basis[np.ix_(used, used)]
    basis = basis / abs(basis).max()
    root = np.zeros_like(root)
    root[np.ix_(used, used)] = np.linalg.solve(
        basis, psd_root(basis @ whitened[np.ix_(used, used)] @ basis.T)[0]
    )
    return root, True
