"""What a covariance estimator is, and what it gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.support.blas import product
from fastreg.support.linear import lower_root, norm
from fastreg.support.records import Record, read_array, read_optional, read_value, require

Share = TypeVar("Share", float, np.ndarray)
_BLIND_SHARE = 1e-6  # of a combination's length; less than this would add 1e-12 to its variance


class Covariance(NamedTuple):
    """In whitened coordinates and in units of sigma, where the classical covariance is the identity."""

    kind: str
    roots: np.ndarray | None = None  # (k, 1 + p, any): S, where the covariance is S S'
    blind: np.ndarray | None = None  # (1 + p, any): unit directions of which residuals say nothing
    noise: float = 0.0  # an error under this share of the classical one is only rounding
    detail: str = ""  # follows the kind in its label
    df: int | None = None  # for t and F tests, if they are not the residual ones
    clusters: int | None = None  # the fewest, over the keys
    clipped: bool = False  # negative eigenvalues were set to 0
    doubtful: bool = False  # it was saved by a release that could get it wrong

    @property
    def label(self) -> str:
        return self.kind + self.detail

    def errors(self, combinations: np.ndarray) -> np.ndarray:
        """(rows, k): the standard errors of combinations of the coordinates."""
        lengths = norm(combinations, 1)
        if self.roots is None:
            return lengths[:, None]
        unseen = None if self.blind is None else norm(product(combinations, self.blind), 1)
        errors = np.array([norm(product(combinations, root), 1) for root in self.roots])
        return vetted(errors, lengths, unseen, self.noise).T

    def standardised(self, effects: np.ndarray, root: np.ndarray, unseen: np.ndarray | None) -> np.ndarray:
        """Effects over the root of their covariance, for a joint test. NaN if that is singular or not known.

        root, unseen : the rows of `roots` and of `blind` for the effects' directions.
        """
        unknown = unseen is not None and norm(unseen, 0).max() > _BLIND_SHARE
        if unknown or (self.df or np.inf) < len(effects):
            return np.full_like(effects, np.nan)
        triangle = lower_root(root)
        pivots = abs(triangle.diagonal())
        if pivots.min() <= max(100 * self.noise, 1e-14 * pivots.max()):
            return np.full_like(effects, np.nan)
        return np.linalg.solve(triangle, effects)

    def to_record(self) -> Record:
        return {
            "kind": self.kind,
            "roots": self.roots,
            "blind": self.blind,
            "noise": self.noise,
            "detail": self.detail,
            "df": self.df,
            "clusters": self.clusters,
            "clipped": self.clipped,
            "doubtful": self.doubtful,
        }

    @classmethod
    def from_record(cls, record: Record, estimate: Estimate) -> Covariance:
        (p, k), roots, blind = estimate.sums.schema[:2], record["roots"], record["blind"]
        df = read_optional(record, "df", int)
        require(df is None or 0 < df < estimate.sums.nobs, "df")
        return cls(
            read_value(record, "kind", str),
            None if roots is None else read_array(record, "roots", k, p + 1, len(roots[0][0])),
            None if blind is None else read_array(record, "blind", p + 1, len(blind[0])),
            read_value(record, "noise", float),
            read_value(record, "detail", str),
            df,
            read_optional(record, "clusters", int),
            read_value(record, "clipped", bool),
            read_value(record, "doubtful", bool),
        )


CLASSICAL = Covariance("classical")


class CovarianceEstimator(Protocol):
    """It needs a pass over the rows, whose batches have the keys that it names."""

    @property
    def keys(self) -> Mapping[str, object]:
        """By what errors call them: columns' names in `lm`, and arrays in `fit`."""

    def compute(self, source: Source, estimate: Estimate) -> Covariance: ...


def psd_root(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A root with any negative eigenvalues taken as 0, and whether one was more than rounding."""
    values, vectors = np.linalg.eigh(matrix)
    rounding = 1e-14 * abs(values).max()
    return vectors * np.sqrt(np.where(values > rounding, values, 0.0)), bool(values[0] < -1e4 * rounding)


def vetted(errors: np.ndarray, lengths: np.ndarray, unseen: np.ndarray | None, noise: Share) -> np.ndarray:
    """The errors of some combinations, with NaN for those that residuals cannot tell.

    lengths, unseen : of the combinations, and of their parts in the blind directions.
    """
    untold = errors < noise * lengths
    if unseen is not None:
        untold |= unseen > _BLIND_SHARE * lengths
    return np.where(untold, np.nan, errors)


def noise_for(amplification: Share) -> Share:
    """What rounding leaves in a root, from the residuals and from whitening."""
    return 1e-12 + 4e-15 * amplification


def noise_of(estimate: Estimate) -> float:
    return noise_for(estimate.factor.amplification())


def residual_units(estimate: Estimate) -> np.ndarray:
    """(k, 1): dividing residuals by these keeps their squares in range."""
    return np.where(estimate.sigma > 0, estimate.sigma, 1.0)[:, None]


def finished_roots(roots: list[np.ndarray], scale: float, estimate: Estimate) -> np.ndarray:
    """Stacked and scaled. An exact fit has errors of 0 under any covariance, so it gets the classical one."""
    stacked = np.zeros(
        (len(roots), len(roots[0]), roots[0].shape[1] if estimate.sigma.all() else max(roots[0].shape))
    )
    for root, target, sigma in zip(roots, stacked, estimate.sigma, strict=True):
        target[:, : root.shape[1]] = root * np.sqrt(scale)
        if not sigma:
            target[:] = np.eye(*target.shape)
    return stacked
