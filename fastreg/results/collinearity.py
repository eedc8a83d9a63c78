"""The warnings about a fit's columns."""

import numpy as np

from fastreg.data.encoder import Encoder
from fastreg.sums.factor import Factor
from fastreg.support.messages import listing, warn


def warn_of_collinearity(encoder: Encoder, factor: Factor) -> None:
    sums = factor.sums
    if factor.kept < factor.p:
        aliased = listing(np.array(sums.schema.predictor_names, object)[factor.aliased])
        others = "earlier columns" if encoder.effects is None else "the absorbed effects or earlier columns"
        message = f"Aliased, as collinear with {others}, and held at 0: {aliased}."
        if factor.intercept and encoder.intercept is None and sums.constant.any():
            message += " If you added a column of ones yourself, pass intercept=False."
        warn(message)
    if suspect := factor.suspect:
        warn(
            "Collinear with earlier columns but for rounding, which their coefficients then fit: "
            f"{listing(np.array(sums.schema.predictor_names, object)[suspect])}. Leave such a column out."
        )
