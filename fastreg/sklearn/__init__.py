"""Drop-ins for scikit-learn's linear models."""

from fastreg.support.optional import require

require("sklearn", "fastreg.sklearn", "scikit-learn")

from fastreg.sklearn._linear import LinearRegression, Ridge, RidgeCV  # noqa: E402
from fastreg.sklearn._sparse import ElasticNet, ElasticNetCV, Lasso, LassoCV  # noqa: E402

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]
# A pickle then names these by where they are public, which no change of layout moves.
for _public in __all__:
    globals()[_public].__module__ = __name__
