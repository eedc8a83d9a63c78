"""What a call asks for beside its data, and the one place that refuses what is not built."""

from __future__ import annotations

from typing import NamedTuple

from fastreg.estimators.estimate import Estimator
from fastreg.estimators.solvers.cholesky import Cholesky
from fastreg.formula.terms import Terms
from fastreg.inference.clustered import Clustered
from fastreg.inference.covariance import CovarianceEstimator
from fastreg.inference.heteroskedastic import Heteroskedastic
from fastreg.sums.folds import Folds
from fastreg.sums.windows import Window

_NOT_BUILT = {
    "instruments": ("ridge", "solver", "penalty", "folds"),
    "absorbed effects": ("penalty", "folds"),
    "penalty": ("robust errors", "panel errors"),
    "by": ("solver", "penalty", "folds", "cluster", "panel errors", "absorbed effects", "instruments"),
    "window": (
        "solver",
        "penalty",
        "folds",
        "cluster",
        "panel errors",
        "robust errors",
        "absorbed effects",
        "instruments",
    ),
}


class Plan(NamedTuple):
    estimator: Estimator
    errors: CovarianceEstimator | None = None
    by: tuple[str, ...] = ()  # the keys' names
    window: Window | None = None
    folds: Folds | None = None

    def check(self, terms: Terms | None = None) -> None:
        asked = self._asked(terms)
        for option, others in _NOT_BUILT.items():
            for other in others if option in asked else ():
                if other in asked:
                    raise ValueError(
                        f"{asked[other]} cannot be used with {asked[option]}. Leave one of them out."
                    )

    def _asked(self, terms: Terms | None) -> dict[str, str]:
        """Each option in use, with what messages call it."""
        estimator, errors = self.estimator, self.errors
        is_plain = errors is None or isinstance(errors, Clustered | Heteroskedastic)
        names = {
            "ridge": estimator.ridge and "ridge",
            "solver": not isinstance(estimator.solver, Cholesky | None)
            and f"solver={type(estimator.solver).__name__}()",
            "cluster": isinstance(errors, Clustered) and "cluster",
            "robust errors": isinstance(errors, Heteroskedastic) and f'se="{errors.kind}"',
            "panel errors": not is_plain and f"se={type(errors).__name__}(...)",
            "absorbed effects": terms and terms.absorbed and "absorbed effects",
            "instruments": terms and terms.is_instrumented and "instruments",
            "penalty": estimator.solver is None and "penalty",
            "folds": self.folds and "folds",
            "by": self.by and "by",
            "window": self.window and "window",
        }
        return {option: name for option, name in names.items() if isinstance(name, str)}
