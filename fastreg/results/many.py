"""All that a Fits holds, for groups or for windows, and how each is made from rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg.data.batch import Batch, dense, incomplete_rows
from fastreg.data.collect import collect
from fastreg.data.encoder import Encoder
from fastreg.data.groups import Groups
from fastreg.data.schema import Schema
from fastreg.data.source import NO_ROWS, Slices, Source
from fastreg.estimators.least_squares import RIDGE_BIAS, LeastSquares
from fastreg.inference.by_group import GroupErrors, Router, robust_errors, row_results
from fastreg.inference.covariance import CLASSICAL
from fastreg.inference.heteroskedastic import HC_KINDS, Heteroskedastic
from fastreg.results.model import Model
from fastreg.results.plan import Plan
from fastreg.sources.encoders import read_encoder
from fastreg.sums import stack
from fastreg.sums.by_group import sum_groups, sum_rescaled
from fastreg.sums.group_sums import GroupSums
from fastreg.sums.stack import Rule, Solved
from fastreg.sums.windows import Window, Windows
from fastreg.support.checks import check_unseen
from fastreg.support.messages import warn
from fastreg.support.records import Record, read_array, require


def _rule(encoder: Encoder, estimator: LeastSquares) -> Rule:
    return stack.rule_for(
        estimator.intercept, estimator.ridge, estimator.rule, finds_constant=encoder.intercept is None
    )


@dataclass
class Many:
    """solved : as each fit gives them. `unanchored` (fits, 1 + p) marks those that lack a reference level."""

    encoder: Encoder
    estimator: LeastSquares
    schema: Schema
    solved: Solved
    unanchored: np.ndarray | None

    @property
    def obstacle(self) -> str | None:
        """Why no fit has standard errors, if none has."""
        return RIDGE_BIAS if self.estimator.ridge else None

    @cached_property
    def params(self) -> np.ndarray:
        return self._shown(self.solved.params)

    @cached_property
    def stderr(self) -> np.ndarray:
        errors = self._shown(self.solved.stderr)
        return np.broadcast_to(np.nan, errors.shape) if self.obstacle else errors

    def _shown(self, values: np.ndarray) -> np.ndarray:
        if self.unanchored is not None:
            values = np.where(self.unanchored[..., None], np.nan, values)
        return values if self.estimator.intercept else values[:, 1:]

    def warn_of_gaps(self, noun: str, least_rows: int) -> None:
        """One warning, that counts the fits with so many rows that have a NaN."""
        solved = self.solved
        if least_rows and solved.nobs[-1] < least_rows and solved.nobs.max() < least_rows:
            warn(f"All the {noun} are NaN, as none has {least_rows:,} complete rows. Lower min_rows.")
        if self.unanchored is None and not solved.has_gaps:
            return
        counted, unfit = solved.nobs >= least_rows, np.isnan(self.params).any(axis=(1, 2))
        untested = ~unfit & (
            np.zeros_like(unfit) if self.obstacle else np.isnan(self.stderr).any(axis=(1, 2))
        )
        reasons = {
            "NaN estimates, for too few rows, a collinear column or an absent level": unfit,
            "NaN errors, for want of residuals to measure the noise by": untested,
        }
        counts = {reason: np.count_nonzero(mask & counted) for reason, mask in reasons.items()}
        if any(counts.values()):
            parts = (
                f"{count:,} {'has' if count == 1 else 'have'} {reason}"
                for reason, count in counts.items()
                if count
            )
            warn(f"Of {np.count_nonzero(counted):,} {noun}, {'; and '.join(parts)}.")

    def key_columns(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def model_of(self, key: object) -> Model:
        raise NotImplementedError

    def predictions(self, new: Any, by: Sequence[Any] | None, unseen: str) -> np.ndarray:
        """(k, rows), as are residuals."""
        raise NotImplementedError

    def residuals(self, data: tuple[Any, ...], by: Sequence[Any] | None) -> np.ndarray:
        raise NotImplementedError

    def to_record(self) -> Record:
        return {
            "schema": self.schema.to_record(),
            "encoder": self.encoder.to_record(),
            "estimator": self.estimator.to_record(),
            "fits": {name: values for name, values in self.solved._asdict().items() if name != "has_gaps"},
            "unanchored": self.unanchored,
        }


@dataclass
class ByGroup(Many):
    sums: GroupSums
    errors: GroupErrors | None = None

    @cached_property
    def router(self) -> Router:
        return Router(
            self.sums.groups, self.sums.maps(_rule(self.encoder, self.estimator)), self.sums.lightest
        )

    def key_columns(self) -> dict[str, np.ndarray]:
        return self.sums.groups.columns

    def model_of(self, key: object) -> Model:
        groups = self.sums.groups
        labels = key if isinstance(key, tuple) else (key,)
        if len(labels) != len(groups.names):
            raise KeyError(f"{key!r} is not a group. Give one label for each of {', '.join(groups.names)}.")
        place = groups.place_of(labels)
        if place < 0:
            raise KeyError(f"There is no group {key!r}. Choose one of .keys.")
        if not self.solved.nobs[place]:
            raise KeyError(f"The group {key!r} has no complete row with a weight, and so no fit.")
        estimate, covariance = self.estimator.estimate(self.sums.of_group(place)), CLASSICAL
        if self.errors is not None and not estimate.obstacle:
            covariance = self.errors.of_group(place, estimate.factor.amplification())
        return Model(self.encoder.ungrouped(), self.estimator, estimate, covariance)

    def _keys(self, by: Sequence[Any] | None) -> dict[str, Any] | None:
        names = self.sums.groups.names
        if self.encoder.formula is not None:
            if by is not None:
                raise TypeError("A fit from a formula finds its groups in the table. Leave out by=.")
            return None
        if by is None or len(by) != len(names):
            raise TypeError(
                f"Pass by= with each row's group, in {len(names)} key{'s' * (len(names) > 1)} as for the fit."
            )
        return dict(zip(key_roles(len(names)), by, strict=True))

    def predictions(self, new: Any, by: Sequence[Any] | None, unseen: str) -> np.ndarray:
        encoder = self.encoder.tolerant() if check_unseen(unseen) else self.encoder
        return row_results(encoder.predictors(new, self._keys(by)), self.router)

    def residuals(self, data: tuple[Any, ...], by: Sequence[Any] | None) -> np.ndarray:
        return row_results(self.encoder.observations(data, keys=self._keys(by)), self.router)

    def to_record(self) -> Record:
        errors = self.errors and {"kind": self.errors.kind, "roots": self.errors.roots}
        return super().to_record() | {"group_sums": self.sums.to_record(), "errors": errors}

    @classmethod
    def from_record(cls, record: Record) -> ByGroup:
        schema = Schema.from_record(record["schema"])
        sums, (p, k), errors = (
            GroupSums.from_record(record["group_sums"], schema),
            schema[:2],
            record["errors"],
        )
        count, encoder = len(sums.groups), read_encoder(record["encoder"], schema)
        require(
            encoder.formula is None or record["encoder"]["design"]["by"] == list(sums.groups.names), "keys"
        )
        shapes = {"nobs": (), "df": (), "sigma": (k,), "r2": (k,), "params": (p + 1, k), "stderr": (p + 1, k)}
        fields = {name: read_array(record["fits"], name, count, *shape) for name, shape in shapes.items()}
        unanchored = (
            None if record["unanchored"] is None else read_array(record, "unanchored", count, p + 1) > 0
        )
        require(
            all(((fields[name] >= 0) & (fields[name] < 2**62)).all() for name in ("nobs", "df")), "counts"
        )
        if errors is not None:
            require(errors["kind"] in HC_KINDS, "kind of errors")
            errors = GroupErrors(errors["kind"], read_array(errors, "roots", count, k + 1, p + 1, p + 1))
        estimator = LeastSquares.from_record(record["estimator"])
        return cls(encoder, estimator, schema, Solved(**fields, has_gaps=True), unanchored, sums, errors)


@dataclass
class ByWindow(Many):
    window: Window
    groups: Groups | None
    codes: np.ndarray | None  # each row's, in the groups' key

    @property
    def obstacle(self) -> str | None:
        return "a half-life's weights are not precision weights" if self.window.halflife else super().obstacle

    def key_columns(self) -> dict[str, np.ndarray]:
        if self.groups is None or self.codes is None:
            return {}
        places = self.groups.places.take(self.codes)
        columns = self.groups.columns
        if places.min() < 0:  # a row with no label
            columns = {name: np.append(labels.astype(object), [None]) for name, labels in columns.items()}
        return {name: labels.take(places) for name, labels in columns.items()}

    def model_of(self, key: object) -> Model:
        raise TypeError("Windows keep no sums to make a Fit from. Index .params and the other arrays by row.")

    def predictions(self, new: Any, by: Sequence[Any] | None, unseen: str) -> np.ndarray:
        raise ValueError(
            "Windows cannot predict, as a new row belongs to none. Use the rows of .params you want."
        )

    def residuals(self, data: tuple[Any, ...], by: Sequence[Any] | None) -> np.ndarray:
        source, count = self.encoder.observations(data), len(self.solved.nobs)
        if not isinstance(source, Slices) or source.rows != count:
            raise ValueError(f"The windows end at {count:,} rows. Pass those very rows again, in memory.")
        return collect(source, partial(_last_residuals, self.solved.params), self.schema.k)


def _last_residuals(params: np.ndarray, batch: Batch) -> np.ndarray:
    own, incomplete = params[batch.start : batch.start + batch.rows], incomplete_rows(batch)
    slopes = np.where(np.isnan(own[:, 1:]), 0.0, own[:, 1:])
    residuals = dense(batch.Y) - own[:, 0]
    if batch.X:
        residuals -= np.einsum("rj,rjk->rk", dense(batch.X), slopes)
    if incomplete is not None:
        residuals[incomplete] = np.nan
    return residuals.T


def key_roles(count: int) -> list[str]:
    """What errors call the keys of `fit`."""
    return ["by"] if count == 1 else [f"by key {place + 1}" for place in range(count)]


def _unanchored(encoder: Encoder, has_reference: np.ndarray) -> np.ndarray | None:
    return None if has_reference.all() else ~has_reference @ encoder.rest_on_references()


def fit_many(encoder: Encoder, source: Source, plan: Plan) -> Many:
    assert isinstance(plan.estimator, LeastSquares)
    if plan.window is not None:
        fits = _fit_windows(encoder, source, plan.estimator, list(plan.by), plan.window)
        fits.warn_of_gaps("windows", _min_rows_of(plan.window, plan.estimator, source.schema))
        return fits
    se = plan.errors.kind if isinstance(plan.errors, Heteroskedastic) else None
    groups = _fit_groups(encoder, source, plan.estimator, list(plan.by), se)
    groups.warn_of_gaps("groups", 0)
    return groups


def _fit_groups(
    encoder: Encoder, source: Source, estimator: LeastSquares, names: list[str], se: str | None
) -> ByGroup:
    sums, rule = sum_groups(source, names), _rule(encoder, estimator)
    if not len(sums.groups):
        raise ValueError(
            f"All {sums.keyless:,} rows miss their group's label. Fill them in." if sums.keyless else NO_ROWS
        )
    output = stack.make_output(len(sums.groups), source.schema)
    sums.solve(rule, output)
    if output.out_of_range.any():
        sums = sum_rescaled(source, sums, np.flatnonzero(output.out_of_range), rule.ridge)
        sums.solve(rule._replace(rescaled=True), output)
    solved = Solved.of(output, source.schema)
    solved = solved._replace(has_gaps=solved.has_gaps or not solved.nobs.all())
    fits = ByGroup(encoder, estimator, source.schema, solved, _unanchored(encoder, sums.has_reference), sums)
    if se is None or fits.obstacle:
        return fits
    errors = robust_errors(source, sums, rule, fits.router, solved, se)
    stderr = np.where(np.isnan(solved.params), np.nan, errors.stderr(fits.router.maps, solved.sigma))
    return replace(fits, solved=solved._replace(stderr=stderr, has_gaps=True), errors=errors)


def _min_rows_of(window: Window, estimator: LeastSquares, schema: Schema) -> int:
    return window.min_rows or window.size or schema.p + estimator.intercept + 1


def _fit_windows(
    encoder: Encoder, source: Source, estimator: LeastSquares, names: list[str], window: Window
) -> ByWindow:
    if not isinstance(source, Slices):
        raise ValueError(
            "window needs the data in memory, since it gives a fit for every row. Read it first, as with "
            "polars.read_parquet, .collect() or .compute()."
        )
    if not source.rows:
        raise ValueError(NO_ROWS)
    windows, least = (
        Windows(source, window),
        min(_min_rows_of(window, estimator, source.schema), source.rows + 1),
    )
    solved = Solved.of(windows.solve(_rule(encoder, estimator)._replace(min_rows=least)), source.schema)
    if window.halflife:
        solved = solved._replace(sigma=np.broadcast_to(np.nan, solved.sigma.shape))
    groups = windows.numbered and Groups(names, windows.numbered)
    unanchored = _unanchored(encoder, windows.has_reference())
    return ByWindow(encoder, estimator, source.schema, solved, unanchored, window, groups, windows.codes)
