"""The result of every fit."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg.data.batch import Batch
from fastreg.estimators.model import Model
from fastreg.readers.tensors import like_input
from fastreg.results import hypotheses, rowwise, storage
from fastreg.results.display import Summary, Table
from fastreg.results.hypotheses import Contrast
from fastreg.results.rowwise import Influence, Interval, collect, open_new, open_observed
from fastreg.results.statistics import Statistics, t_quantile
from fastreg.results.summary import brief, summarise
from fastreg.sources.matching import open_precision
from fastreg.sources.matrices import is_small_matrix
from fastreg.support.messages import warn


class Fit(Statistics):
    """A fitted linear model. It is frozen and holds no rows.

    Methods that need the rows take them again as `*data`: `X, y` after `fit`, or one table after `lm`.
    They give one entry for each input row, NaN where it is incomplete. With k responses, each estimate,
    statistic and row result gains a last axis of length k.
    """

    @cached_property
    def _model(self) -> Model:
        return Model(self._factor, self._solution)

    def __repr__(self) -> str:
        return brief(self)

    def summary(self) -> Summary:
        """R's table of coefficients and tests, as text, or as HTML in a notebook."""
        return summarise(self)

    def table(self, *, level: float = 0.95) -> Table:
        """A dict of columns: term, estimate, stderr, t, p, lower and upper. Aliased terms hold NaN."""
        return hypotheses.long_table(self, self.names, hypotheses.parameters(self, level)._asdict())

    def confint(self, *, level: float = 0.95) -> np.ndarray:
        """A row of (lower, upper) for each parameter."""
        tested = hypotheses.parameters(self, level)
        return self._shaped(np.stack([tested.lower, tested.upper], axis=1))

    def contrast(self, weights: Mapping[str, float], *, level: float = 0.95) -> Contrast:
        """Test whether the weighted sum of the named parameters is zero."""
        return hypotheses.contrast(self, weights, level)

    def anova(self, smaller: Fit | None = None) -> Table:
        """Sequential F tests of the terms, or else the F test against a smaller model nested in this one."""
        return hypotheses.sequential(self) if smaller is None else hypotheses.nested(self, smaller)

    def predict(self, new: Any) -> Any:
        """Fitted values for new rows. Frames are matched by column name, and tensors give tensors."""
        schema, model = self.moments._schema, self._model
        if schema.design is None and is_small_matrix(new, schema.p):
            fitted = model.predict(Batch(schema, len(new), (new,)))
        else:
            fitted = collect(open_new(schema, new), model.predict, schema.k, in_place=True)
        return like_input(fitted[0] if schema.vector else fitted.T, new)

    def predict_interval(
        self, new: Any, *, kind: str = "prediction", level: float = 0.95, weights: Any = None
    ) -> Interval:
        """Predictions with limits, for a new observation or, if `kind` is "confidence", for the mean.

        weights : the new observations' precision, one number or one for each row. As in R it
            is 1 by default, with a warning if the fit is weighted.
        """
        if kind not in ("prediction", "confidence"):
            raise ValueError(f'kind is {kind!r}. Use "prediction" or "confidence".')
        schema, quantile = self.moments._schema, t_quantile(level, self._df_tests)
        task = partial(rowwise.fitted_and_errors, self._model, self._robust and self._robust.roots, schema.k)
        fitted, margin = np.split(collect(open_new(schema, new), task, 2 * schema.k), 2)
        if isinstance(weights, str):
            raise TypeError("weights is a name. Pass the new rows' weights themselves, such as new[name].")
        if kind == "prediction":
            if weights is None and self.moments._weighted:
                warn(
                    "The fit is weighted, and these limits are for new rows of weight 1. Pass their weights=."
                )
            precision = open_precision(weights, new, fitted.shape[1])
            with np.errstate(divide="ignore"):
                np.sqrt(margin * margin + 1 / precision, out=margin)
        margin *= quantile * self._error_scale[:, None]
        return Interval(*(self._shaped(values.T) for values in (fitted, fitted - margin, fitted + margin)))

    def residuals(self, *data: Any) -> np.ndarray:
        """y less its fitted value."""
        schema = self.moments._schema
        return self._shaped(
            collect(open_observed(schema, data), partial(rowwise.residuals, self._model), schema.k).T
        )

    def influence(self, *data: Any, weights: Any = None) -> Influence:
        """Leverage, standardised residuals and Cook's distance of the fitted rows.

        Pass `fit`'s weights again.
        """
        schema = self.moments._schema
        task = partial(rowwise.influence, self._model, self._error_scale, self.rank)
        values = collect(rowwise.open_weighted(self.moments, data, weights), task, 1 + 2 * schema.k)
        return Influence(values[0], *(self._shaped(part.T) for part in np.split(values[1:], 2)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, all or nothing. `fastreg.load` reads it."""
        storage.write(self, path)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run."""
    return storage.read(path, Fit)
