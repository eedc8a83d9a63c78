"""The plug-in protocol of the maketables package, which sets several fits side by side in LaTeX or HTML."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg.inference import hypotheses
from fastreg.results.model import Model

_STATISTICS = {
    "r2": "r2",
    "adj_r2": "adj_r2",
    "r2_within": "within_r2",
    "ll": "loglik",
    "aic": "aic",
    "bic": "bic",
    "rmse": "sigma",
    "fvalue": "fvalue",
    "f_pvalue": "f_pvalue",
}


class Tabulated:
    """A base of Fit. Only maketables calls these, and it brings pandas."""

    _model: Model

    @property
    def __maketables_coef_table__(self) -> Any:
        import pandas as pd

        fit = self._model.statistics
        tested = hypotheses.parameters(fit, 0.95)
        columns = zip(("b", "se", "t", "p", "ci95l", "ci95u"), tested, strict=True)
        names = pd.Index(
            ["Intercept", *fit.names[1:]] if fit.factor.intercept else fit.names, name="Coefficient"
        )
        return pd.DataFrame({name: values[:, 0] for name, values in columns}, names)[~fit.aliased]

    @np.errstate(all="ignore")
    def __maketables_stat__(self, key: str) -> Any:
        model = self._model
        if model.schema.k > 1:
            raise ValueError("A table has one response in each column. Fit each response on its own.")
        if key in _STATISTICS:
            value = float(getattr(model.statistics, _STATISTICS[key])[0])
            return None if np.isnan(value) else value
        facts = {
            "N": model.estimate.sums.nobs,
            "df_resid": model.estimate.df_residual,
            "se_type": model.covariance.label,
            "n_clusters": model.covariance.clusters,
        }
        return facts.get(key)

    @property
    def __maketables_depvar__(self) -> str:
        return self._model.schema.response_names[0]

    @property
    def __maketables_fixef_string__(self) -> str | None:
        effects = self._model.encoder.effects
        return None if effects is None else "+".join(effects.names)

    @property
    def __maketables_vcov_info__(self) -> dict[str, str]:
        return {"vcov_type": self._model.covariance.label}
