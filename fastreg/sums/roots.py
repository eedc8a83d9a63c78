"""Square roots of sums of outer products, which may be singular. Covariances are kept as these."""

import numpy as np

from fastreg.sums.eliminate import in_float64, unaliased
from fastreg.sums.sums import Sums
from fastreg.sums.wide import WIDE

_LEAST_EIGENVALUE = 1e-6  # leaves standard errors about nine digits


def root_about(sums: Sums, origin: np.ndarray) -> np.ndarray | None:
    """A lower triangle S, where S S' is the weighted sum of [1, x - origin] times its transpose.

    None if the sums are in float64, and that is not enough.
    """
    p = sums.schema.p
    root = np.zeros((p + 1, p + 1))
    if not sums.nobs:
        return root
    factor = None
    if not sums.extended or p >= WIDE:
        factor = in_float64(sums, rule=(0.0, 0.0), least=_LEAST_EIGENVALUE)
    if factor is None and not sums.extended:
        return None
    factor = factor or unaliased(sums, intercept=True)
    root[:, 0] = np.append(1.0, (sums.means[:p] - origin) + sums.low_means[:p]) * sums.root_weight
    root[1:, 1:] = factor.R.T
    return root
