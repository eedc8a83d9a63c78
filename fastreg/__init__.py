"""Linear regression with R's answers at the speed of memory."""

import importlib
from types import ModuleType

from fastreg.estimators.solvers.base import Cholesky
from fastreg.estimators.solvers.descent import GradientDescent
from fastreg.estimators.solvers.minimiser import Optim
from fastreg.fitting import fit, lm, moments, solve
from fastreg.least_squares import lstsq
from fastreg.minimise.optim import optim
from fastreg.objective import cost, gradient, gradient_step
from fastreg.results.fit import Fit, load
from fastreg.sums.sums import Moments
from fastreg.support.messages import FitWarning

__version__ = "0.1.0"
__all__ = [
    "Cholesky",
    "Fit",
    "FitWarning",
    "GradientDescent",
    "Moments",
    "Optim",
    "cost",
    "fit",
    "gradient",
    "gradient_step",
    "lm",
    "load",
    "lstsq",
    "moments",
    "optim",
    "solve",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "sklearn"):  # they need extras, so they load on use
        return importlib.import_module(f"fastreg.{name}")
    raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
