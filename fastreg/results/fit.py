"""The result of every fit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastreg.estimators.estimate import History
from fastreg.estimators.lasso import ElasticNet
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.estimators.validation import CrossValidation, Path
from fastreg.inference import hypotheses, rowwise
from fastreg.inference.hypotheses import Columns, Contrast, Wald
from fastreg.inference.rowwise import Influence, Interval
from fastreg.inference.statistics import Statistics
from fastreg.readers.tensors import like_input
from fastreg.results import storage
from fastreg.results.display import Summary, Table
from fastreg.results.model import Model
from fastreg.results.moments import Moments
from fastreg.results.paper_tables import Tabulated
from fastreg.results.summary import brief, summarise
from fastreg.results.updating import updated
from fastreg.results.versions import VERSION, upgraded
from fastreg.sources.matching import open_precision
from fastreg.support.checks import check_missing
from fastreg.support.linear import frozen
from fastreg.support.messages import warn
from fastreg.support.records import Record


class _Statistic:
    """Shows the attribute of Statistics that has its name, read-only and in the shape of y."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name, self.__doc__ = name, getattr(Statistics, name).__doc__

    def __get__(self, fit: Fit | None, _: type) -> Any:
        if fit is None:
            return self
        model = model_of(fit)
        with np.errstate(all="ignore"):
            return _shaped(model, frozen(getattr(model.statistics, self.name)))


class Fit(Tabulated):
    """A fitted linear model. It is frozen and holds no rows.

    Methods that need the rows take them again as `*data`: `X, y` after `fit`, or one table after `lm`.
    They give one entry for each input row, NaN where it is incomplete. With k responses, each estimate,
    statistic and row result gains a last axis of length k. Statistics mean what they do in R's `lm`.
    """

    __iter__ = None  # or else Python would take `__getitem__` for a sequence's

    def __init__(self, model: Model) -> None:
        self.__dict__["_model"] = model

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Fit is frozen, so {name} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A Fit is frozen, so {name} cannot be deleted.")

    def __getstate__(self) -> tuple[int, Record]:
        return VERSION, self._model.to_record()

    def __setstate__(self, state: tuple[int, Record]) -> None:
        self.__dict__["_model"] = Model.from_record(upgraded(*state, "This pickle"))

    def __repr__(self) -> str:
        return brief(self._model)

    def __getitem__(self, name: str) -> Contrast:
        """One parameter's row of `table()`."""
        model = self._model
        if not isinstance(name, str):
            raise TypeError(f"A Fit takes a parameter's name, not {name!r}. For positions, use .params.")
        try:
            place = hypotheses.place_of(model.statistics, name)
        except ValueError as error:
            raise KeyError(str(error)) from None
        return Contrast(
            *(_shaped(model, part[place]) for part in hypotheses.parameters(model.statistics, 0.95))
        )

    def __contains__(self, name: object) -> bool:
        return name in self.names

    @property
    def formula(self) -> str | None:
        return self._model.encoder.formula

    @property
    def params(self) -> np.ndarray:
        """The intercept, if there is one, then the slopes. An aliased one is 0."""
        return _shaped(self._model, frozen(self._model.estimate.params))

    @property
    def coef(self) -> np.ndarray:
        """The slopes."""
        return _shaped(self._model, frozen(self._model.estimate.solution.params[1:]))

    @property
    def intercept(self) -> Any:
        return _shaped(self._model, frozen(self._model.estimate.solution.params[0]))

    stderr = _Statistic()
    cov = _Statistic()
    tvalues = _Statistic()
    pvalues = _Statistic()
    rss = _Statistic()
    sigma = _Statistic()
    r2 = _Statistic()
    adj_r2 = _Statistic()
    within_r2 = _Statistic()
    fvalue = _Statistic()
    f_pvalue = _Statistic()
    loglik = _Statistic()
    aic = _Statistic()
    bic = _Statistic()

    @property
    def names(self) -> tuple[str, ...]:
        return self._model.statistics.names

    @property
    def by_name(self) -> dict[str, Any]:
        params = self.params
        return dict(zip(self.names, params.tolist() if params.ndim == 1 else params, strict=True))

    @property
    def aliased(self) -> np.ndarray:
        """For each parameter, whether its column adds nothing to the earlier ones."""
        return frozen(self._model.statistics.aliased)

    @property
    def rank(self) -> int:
        return self._model.statistics.rank

    @property
    def condition(self) -> float:
        """The condition number of the standardised columns that are not aliased."""
        return self._model.statistics.condition

    @property
    def nobs(self) -> int:
        return self._model.estimate.sums.nobs

    @property
    def df_residual(self) -> int:
        return self._model.estimate.df_residual

    @property
    def singletons(self) -> int:
        """Rows left out for being alone in a level of an absorbed key."""
        effects = self._model.encoder.effects
        return 0 if effects is None else effects.singletons

    @property
    def effects(self) -> dict[str, Table]:
        """For each absorbed key, a table of `level` and `effect`.

        In each connected component, every key after the first has its first level at 0.
        """
        model = self._model
        if model.encoder.effects is None:
            return {}
        found = model.encoder.effects.by_level(model.estimate.solution.params[1:])
        if any(np.isnan(values).any() for _, values in found.values()):
            warn("Some effects are NaN, as the rows determine only their sums with other keys' effects.")
        return {
            name: self._long_table(levels, {"effect": values}, label="level")
            for name, (levels, values) in found.items()
        }

    @property
    def first_stage(self) -> Table | None:
        """For each endogenous column, Wald's test of the instruments under this fit's kind of errors."""
        first = self._model.first_stage
        return None if first is None else Table(term=list(first.terms), f=first.f.copy(), p=first.p.copy())

    @property
    def moments(self) -> Moments:
        """The sums that the fit was made from. Add more to them, and `solve` again."""
        return Moments(self._model.encoder, self._model.estimate.sums)

    @property
    def precision(self) -> str:
        """Either "extended", if the rows were summed and solved in double-double, or "float64"."""
        return self.moments.precision

    @property
    def ridge(self) -> float:
        return self._model.estimator.ridge

    @property
    def solver(self) -> Solver | None:
        return self._model.estimator.solver

    @property
    def alpha(self) -> float | None:
        """The lasso's penalty."""
        estimator = self._model.estimator
        return estimator.penalty.alpha if isinstance(estimator, ElasticNet) else None

    @property
    def cv(self) -> CrossValidation | None:
        """The error of held-out rows, if there were folds."""
        model = self._model
        return model.validation and CrossValidation(
            *(_shaped(model, frozen(part)) for part in model.validation.cv)
        )

    @property
    def path(self) -> Path | None:
        """The lasso's path, if it chose its alpha."""
        path = self._model.validation and self._model.validation.path
        return Path(*map(frozen, path)) if path else None

    @property
    def converged(self) -> bool:
        return self._model.estimate.solution.converged

    @property
    def iterations(self) -> int | None:
        """Steps of GradientDescent, or evaluations by Optim."""
        return self._model.estimate.solution.iterations

    @property
    def history(self) -> History | None:
        """The path of GradientDescent."""
        model, path = self._model, self._model.estimate.solution.history
        if path is None:
            return None
        return History(
            frozen(path.iteration), _shaped(model, frozen(path.cost)), _shaped(model, frozen(path.params))
        )

    def summary(self) -> Summary:
        """R's table of coefficients and tests, as text, or as HTML in a notebook."""
        return summarise(self._model)

    def table(self, *, level: float = 0.95) -> Table:
        """A dict of columns: term, estimate, stderr, t, p, lower and upper. Aliased terms hold NaN."""
        return self._long_table(self.names, hypotheses.parameters(self._model.statistics, level)._asdict())

    def confint(self, *, level: float = 0.95) -> np.ndarray:
        """A row of (lower, upper) for each parameter."""
        tested = hypotheses.parameters(self._model.statistics, level)
        return _shaped(self._model, np.stack([tested.lower, tested.upper], axis=1))

    def contrast(self, weights: Mapping[str, float], *, value: float = 0.0, level: float = 0.95) -> Contrast:
        """Test whether the weighted sum of the named parameters is `value`."""
        model = self._model
        return Contrast(
            *(_shaped(model, part) for part in hypotheses.contrast(model.statistics, weights, value, level))
        )

    def wald(self, *restrictions: str | Mapping[str, float]) -> Wald:
        """Test that all of these are zero, under the fit's covariance: parameters, terms or weighted sums."""
        test = hypotheses.wald(self._model.statistics, restrictions)
        return Wald(_shaped(self._model, test.f), test.df, _shaped(self._model, test.p))

    def anova(self, smaller: Fit | None = None) -> Table:
        """Sequential F tests of the terms, or else the F test against a smaller model nested in this one."""
        model = self._model
        if smaller is None:
            tests = hypotheses.sequential(model.statistics)
        elif isinstance(smaller, Fit):
            same_offsets = model.encoder.offsets == model_of(smaller).encoder.offsets
            tests = hypotheses.nested(
                model.statistics, model_of(smaller).statistics, same_offsets=same_offsets
            )
        else:
            raise TypeError(f"smaller is a {type(smaller).__name__}. Pass the Fit of the smaller model.")
        kind = "" if model.covariance.roots is None else " (classical F tests)"
        return self._long_table(*tests, title=f"Analysis of Variance Table{kind}")

    def predict(self, new: Any, *, unseen: str = "raise") -> Any:
        """Fitted values for new rows. Frames are matched by column name, and tensors give tensors.

        unseen : "raise", or "nan" for the rows that have a level that the fit never saw.
        """
        model, factor = self._model, self._model.estimate.factor
        encoder = model.encoder_for(unseen)
        blocks = model.encoder.quick_predictors(new) if factor.kept == factor.p else None
        if blocks is None:
            fitted = rowwise.predictions(encoder.predictors(new), model.estimate)
            if model.encoder.effects is not None and np.isnan(fitted).any():
                encoder.explain_gaps(new)
        else:
            fitted = model.estimate.maps.fitted.of_dense(blocks, len(new))
        return like_input(fitted[0] if model.schema.vector else fitted.T, new)

    def predict_interval(
        self,
        new: Any,
        *,
        kind: str = "prediction",
        level: float = 0.95,
        weights: Any = None,
        unseen: str = "raise",
    ) -> Interval:
        """Predictions with limits, for a new observation or, if `kind` is "confidence", for the mean.

        weights : the new observations' precision, one number or one for each row. As in R it
            is 1 by default, with a warning if the fit is weighted.
        """
        if kind not in ("prediction", "confidence"):
            raise ValueError(f'kind is {kind!r}. Use "prediction" or "confidence".')
        if isinstance(weights, str):
            raise TypeError("weights is a name. Pass the new rows' weights themselves, such as new[name].")
        model, precision = self._model, None
        if model.encoder.effects is not None:
            raise ValueError(
                "predict_interval needs the errors of the absorbed effects, which are not found. "
                "Use predict, or fit them as factors."
            )
        fitted, errors = rowwise.fitted_and_errors(
            model.encoder_for(unseen).predictors(new), model.estimate, model.covariance
        )
        if kind == "prediction":
            if weights is None and model.estimate.sums.tally.weighted:
                warn(
                    "The fit is weighted, and these limits are for new rows of weight 1. Pass their weights=."
                )
            precision = open_precision(weights, new, fitted.shape[1])
        limits = rowwise.interval(model.statistics, fitted, errors, level, precision)
        return Interval(*(_shaped(model, values.T) for values in limits))

    def residuals(self, *data: Any) -> np.ndarray:
        """y less its fitted value."""
        model = self._model
        return _shaped(model, rowwise.residuals(model.encoder.observations(data), model.estimate).T)

    def influence(self, *data: Any, weights: Any = None) -> Influence:
        """Leverage, standardised residuals and Cook's distance of the fitted rows.

        Pass `fit`'s weights again.
        """
        model = self._model
        model.estimate.require_leverage("influence")
        source = model.encoder.observations(data, weights, weighted=model.estimate.sums.tally.weighted)
        values = rowwise.influence(source, model.statistics)
        return Influence(values[0], *(_shaped(model, part.T) for part in np.split(values[1:], 2)))

    def update(self, *data: Any, weights: Any = None, missing: str | None = None) -> Fit:
        """The exact fit to the old rows and these. Reference levels and learned constants stay as they are.

        missing : by default "drop" for a formula, and "raise" for arrays.
        """
        drop = self.formula is not None if missing is None else check_missing(missing)
        return Fit(updated(self._model, data, weights, drop=drop))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, all or nothing. `fastreg.load` reads it."""
        storage.write(self._model, path)

    def _long_table(
        self, terms: Sequence[int | str], columns: Columns, title: str = "", label: str = "term"
    ) -> Table:
        """One response after another."""
        schema = self._model.schema
        table = Table({label: list(terms) * schema.k})
        if not schema.vector:
            table["response"] = [name for name in schema.response_names for _ in terms]
        for name, values in columns.items():
            table[name] = np.broadcast_to(values, (len(terms), schema.k)).T.flatten()
        table.title = title
        return table


def model_of(fit: Fit) -> Model:
    """For the package's own use."""
    if not isinstance(fit, Fit):
        raise TypeError(f"fit is a {type(fit).__name__}. Pass a Fit first, then the data.")
    return fit._model  # noqa: SLF001


def _shaped(model: Model, values: np.ndarray) -> Any:
    """Without the last axis of responses, if y was one vector. Users get a float or an array."""
    if not model.schema.vector:
        return values
    return float(values[0]) if values.ndim == 1 else values[..., 0]
