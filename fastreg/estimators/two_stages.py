"""Two-stage least squares, from one set of sums of [exogenous, endogenous, instruments, responses].

It is least squares on the regressors' fits to the instruments, with the real regressors' residuals.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, dense
from fastreg.data.schema import Schema
from fastreg.data.source import Source, mapped
from fastreg.data.sparse import cut
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.maps import Maps
from fastreg.sums.combinations import residual_norms, with_fitted
from fastreg.sums.sums import Sums
from fastreg.support.messages import listing


class Stage(NamedTuple):
    estimate: Estimate
    source: Source  # rows whose least-squares scores are this stage's


class TwoStages(NamedTuple):
    """The counts of exogenous columns and of all regressors say which columns are which."""

    least_squares: LeastSquares
    exogenous: int
    regressors: int

    def estimate(self, sums: Sums, source: Source) -> tuple[Stage, Stage]:
        """The first stage, with a response for each endogenous column, and the second."""
        (p, k), intercept = sums.schema[:2], self.least_squares.intercept
        responses, endogenous = list(range(p, p + k)), list(range(self.exogenous, self.regressors))
        known, real = (
            [*range(self.exogenous), *range(self.regressors, p)],
            sums.select(list(range(self.regressors)), responses),
        )
        first = self.least_squares.estimate(sums.select(known, endogenous))
        slopes = np.zeros((len(endogenous), p))
        slopes[:, known] = first.solution.params[1:].T
        fitted = with_fitted(sums, np.array(endogenous), slopes, intercept=intercept)
        projected = fitted.select(list(range(self.regressors)), responses)
        projected.blur(
            real.uncertainty(self.least_squares.solver.rank_tol)
            * (np.arange(self.regressors) >= self.exogenous)
        )
        second = self.least_squares.estimate(projected)
        if second.factor.aliased[self.exogenous :].any():
            self._require_identified(sums.schema, first, second, self.least_squares.estimate(real))
        norms = residual_norms(real, second.solution.params[1:], intercept=intercept)
        second = replace(
            second, solution=second.solution._replace(residual_norm=norms), indirect="instruments"
        )
        first_rows = partial(self._first_rows, first.sums.schema)
        second_rows = partial(
            self._second_rows, projected.schema, first.sums.schema, first.maps, second.solution.params[1:]
        )
        return Stage(first, mapped(source, first_rows, first.sums.schema)), Stage(
            second, mapped(source, second_rows, projected.schema)
        )

    def _require_identified(self, schema: Schema, first: Estimate, second: Estimate, plain: Estimate) -> None:
        """A regressor may be aliased for being collinear itself, but not for want of instruments."""
        lost = np.flatnonzero(second.factor.aliased & ~plain.factor.aliased)
        if not len(lost):
            return
        names = np.array(schema.predictor_names, object)
        instruments, idle = names[self.regressors :], first.factor.aliased[self.exogenous :]
        reason = (
            f" Collinear with the exogenous columns, the effects or each other: {listing(instruments[idle])}."
            if idle.any()
            else ""
        )
        raise ValueError(
            f"The instruments ({listing(instruments) or 'none'}) cannot identify {listing(names[lost])}."
            f"{reason} Give an instrument of its own for each endogenous column."
        )

    def _first_rows(self, schema: Schema, batch: Batch) -> Batch:
        """Rows that miss a response are left out here too."""
        exogenous, rest = cut(batch.X, self.exogenous)
        endogenous, instruments = cut(rest, self.regressors - self.exogenous)
        responses = dense(endogenous)
        for y in batch.Y:
            if np.isnan(y.min(initial=0)):
                responses[np.isnan(y).reshape(batch.rows, -1).any(axis=1)] = np.nan
        return batch._replace(
            schema=schema, X=exogenous + instruments, Y=(responses,), drop=True, rounding=None, unscaled=()
        )

    def _second_rows(
        self, schema: Schema, first_schema: Schema, first: Maps, slopes: np.ndarray, batch: Batch
    ) -> Batch:
        rows = self._first_rows(first_schema, batch)
        errors, responses = first.residuals(rows), dense(batch.Y)
        responses -= np.einsum("er,ek->kr", errors, slopes[self.exogenous :]).T
        X = (*cut(batch.X, self.exogenous)[0], rows.Y[0] - errors.T)
        return rows._replace(schema=schema, X=X, Y=(responses,))
