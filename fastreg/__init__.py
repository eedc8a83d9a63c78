"""Linear regression with R's answers at the speed of memory."""

import importlib
from types import ModuleType

from fastreg.estimators.lasso import Lasso
from fastreg.estimators.solvers.cholesky import Cholesky
from fastreg.estimators.solvers.descent import DivergenceError, GradientDescent
from fastreg.estimators.solvers.minimiser import Optim
from fastreg.fitting import fit, lm, moments, solve
from fastreg.inference.autocorrelated import DriscollKraay, NeweyWest
from fastreg.minimise.optim import optim
from fastreg.numpy_drop_in import lstsq
from fastreg.objective import cost, gradient, gradient_step
from fastreg.readers.csv_options import Csv
from fastreg.results.fit import Fit
from fastreg.results.fits import Fits, load
from fastreg.results.moments import Moments
from fastreg.sums.windows import Window
from fastreg.support.messages import FitWarning

__version__ = "0.3.0"
__all__ = [
    "Cholesky",
    "Csv",
    "DivergenceError",
    "DriscollKraay",
    "Fit",
    "FitWarning",
    "Fits",
    "GradientDescent",
    "Lasso",
    "Moments",
    "NeweyWest",
    "Optim",
    "Window",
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
# A pickle then names these by where they are public, which no change of layout moves.
for _public in __all__:
    if isinstance(globals()[_public], type):
        globals()[_public].__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "sklearn"):  # they need extras, so they load on use
        return importlib.import_module(f"fastreg.{name}")
    raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
