"""Errors that allow for correlation over time, with Bartlett's weights 1 - lag / (lags + 1)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import Labels, as_numbers, kind_of
from fastreg.data.combine import RowMap
from fastreg.data.source import Source, mapped
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.maps import Maps
from fastreg.inference import leverage
from fastreg.inference.covariance import Covariance, finished_roots, noise_of, psd_root, residual_units
from fastreg.inference.score_totals import sum_scores, weighted_scores, whitened_totals
from fastreg.kernels import buffers
from fastreg.kernels.lags import add_earlier
from fastreg.support.checks import check_number
from fastreg.support.threads import checkpoint

_CALL_PRODUCTS, _CALL_VALUES = 1 << 27, 1 << 17


@dataclass(frozen=True, eq=False)
class NeweyWest:
    """Heteroskedasticity- and autocorrelation-consistent errors, for `se=`.

    lags : the most steps over which errors are correlated. A step is one among the data's distinct times.
    time : a column's name in `lm`, or an array in `fit`. With none, the rows are in order of time.
    unit : in a panel, what each series belongs to. Different units are then independent.
    """

    lags: int
    time: Any = None
    unit: Any = None

    def __post_init__(self) -> None:
        _check_lags(self.lags)
        if self.time is None and self.unit is not None:
            raise ValueError("unit needs time, to line the units' rows up. Pass both.")

    @property
    def keys(self) -> dict[str, Any]:
        return {
            name: value for name, value in (("time", self.time), ("unit", self.unit)) if value is not None
        }

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        if self.time is None:
            return _in_row_order(source, estimate, int(self.lags))
        return _by_time(
            "Newey-West", source, estimate, int(self.lags), tuple(range(len(self.keys))), once=True
        )


@dataclass(frozen=True, eq=False)
class DriscollKraay:
    """Panel errors that allow for correlation between units as well as over time, for `se=`.

    lags, time : as for `NeweyWest`.
    """

    lags: int
    time: Any

    def __post_init__(self) -> None:
        _check_lags(self.lags)
        if self.time is None:
            raise TypeError("time is None. Pass the periods: a column's name in lm, or an array in fit.")

    @property
    def keys(self) -> dict[str, Any]:
        return {"time": self.time}

    def compute(self, source: Source, estimate: Estimate) -> Covariance:
        return _by_time("Driscoll-Kraay", source, estimate, int(self.lags), (0,), once=False)


def _check_lags(lags: object) -> None:
    check_number(
        "lags", lags, lambda count: 0 <= count < 2**31 and count % 1 == 0, "a whole number, 0 or more"
    )


def _by_time(
    kind: str, source: Source, estimate: Estimate, lags: int, grouping: tuple[int, ...], *, once: bool
) -> Covariance:
    """The grouping is the time, and perhaps the unit. If `once`, each of its labels may have only one row."""
    scores = sum_scores(mapped(source, _with_time_as_bits, source.schema), estimate, [grouping], checked=1)
    (totals,) = scores.totals
    if once and len(totals.key) < estimate.sums.nobs:
        labels, remedy = (
            ("unit and time", "Keep one row for each")
            if len(grouping) > 1
            else ("time", "For a panel, pass unit=")
        )
        raise ValueError(
            f"{estimate.sums.nobs - len(totals.key):,} rows repeat an earlier row's {labels}. "
            f"{remedy}, or use DriscollKraay."
        )
    times, *units = totals.key.codes()
    periods, steps = np.unique(totals.key.tokens(0).view(float), return_inverse=True)
    steps = steps[times]
    if len(periods) < 2:
        raise ValueError("time has only one value among the rows used, and needs at least two.")
    if units:  # so far apart that no lag reaches from one unit to the next
        steps = steps + units[0].astype(np.int64) * (len(periods) + lags)
    order, k = np.argsort(steps, kind="stable"), estimate.sums.schema.k
    meats = [
        _bartlett(whitened_totals(totals, response, estimate)[order], steps[order], lags)
        for response in range(k)
    ]
    return _covariance(kind, estimate, meats, lags, len(periods))._replace(
        blind=scores.blind, noise=scores.noise
    )


def _with_time_as_bits(batch: Batch) -> Batch:
    """A time's label is then its value, which can be sorted, whatever type each batch has it in."""
    time = batch.keys[0]
    if kind_of(time) == "label":
        raise TypeError("time holds text, whose order is not known. Convert it to numbers or dates.")
    numbers = as_numbers(time, "time", "number" if isinstance(time, Labels) else "time").astype(float) + 0.0
    return batch._replace(keys=(numbers.view(np.int64), *batch.keys[1:]))


def _covariance(
    kind: str, estimate: Estimate, meats: list[np.ndarray], lags: int, periods: int
) -> Covariance:
    scale = periods / (periods - 1) * (estimate.sums.nobs - 1) / estimate.df_residual
    roots = finished_roots([psd_root(meat)[0] for meat in meats], scale, estimate)
    return Covariance(
        kind, roots, noise=noise_of(estimate), detail=f", {lags} lags over {periods} periods", df=periods - 1
    )


def _bartlett(scores: np.ndarray, steps: np.ndarray, lags: int) -> np.ndarray:
    """The weighted products of all pairs of rows. `steps` has their times, which rise."""
    scores, (rows, width) = buffers.for_kernels(scores, np.float64), scores.shape
    half, most = (
        np.zeros((width, width)),
        min(_CALL_PRODUCTS // (min(lags, rows) + 1), _CALL_VALUES) // width + 1,
    )
    for start in range(0, rows, most):
        checkpoint()
        own = scores[start : start + most]
        earlier = own / 2
        add_earlier(scores, steps, lags, start, earlier)
        half += own.T @ earlier
    return half + half.T


class _Run(NamedTuple):
    """Of consecutive rows: their weighted products, and the scores of those within `lags` of each end."""

    meats: np.ndarray  # (k, 1 + p, 1 + p)
    head: np.ndarray  # (k, rows, 1 + p)
    tail: np.ndarray
    far: list[Batch]


def _in_row_order(source: Source, estimate: Estimate, lags: int) -> Covariance:
    """Rows that the fit left out are no gap."""
    source.require_order()
    maps = estimate.maps
    task = partial(_run_of, maps, RowMap(maps.whitening, maps.shift), residual_units(estimate), lags)
    run = source.fold(task, partial(_joined, lags))
    covariance = _covariance("Newey-West", estimate, list(run.meats), lags, estimate.sums.nobs)
    if not run.far:
        return covariance
    return covariance._replace(
        blind=leverage.resolve(run.far, estimate, leverage.extended_sums(source, estimate)).blind
    )


def _run_of(maps: Maps, whiten: RowMap, units: np.ndarray, lags: int, batch: Batch) -> _Run:
    def of_slab(slab: Batch) -> _Run:
        hat, residuals = maps.leverage_and_residuals(slab)
        factors = weighted_scores(slab, residuals, units)
        used = ~np.isnan(factors[0])
        scores = factors[:, used, None] * whiten(slab).T[used]
        far = leverage.set_aside(slab, hat, factors)
        return _Run(_consecutive(scores, lags), scores[:, :lags], _last(scores, lags), far)

    return reduce(partial(_joined, lags), map(of_slab, batch.slabs(whiten.outputs * len(units))))


def _joined(lags: int, first: _Run, second: _Run) -> _Run:
    seam = np.hstack([first.tail, second.head])
    across = _consecutive(seam, lags) - _consecutive(first.tail, lags) - _consecutive(second.head, lags)
    head, tail = (
        np.hstack([first.head, second.head])[:, :lags],
        _last(np.hstack([first.tail, second.tail]), lags),
    )
    return _Run(first.meats + second.meats + across, head, tail, first.far + second.far)


def _consecutive(scores: np.ndarray, lags: int) -> np.ndarray:
    return np.array([_bartlett(own, np.arange(len(own)), lags) for own in scores])


def _last(scores: np.ndarray, count: int) -> np.ndarray:
    return scores[:, max(0, scores.shape[1] - count) :]
