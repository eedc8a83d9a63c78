"""From residuals to what robust covariances sum. Empty weights stand for ones."""

import math

import numpy as np

from fastreg.kernels.simd.policy import kernel


@kernel
def square_scores(
    residuals: np.ndarray, unit: float, weights: np.ndarray, leverage: np.ndarray, power: int, most: float
) -> int:
    """Replace each residual e by (w e / unit)^2 / (1 - leverage)^power.

    It becomes 0 where the leverage is over `most` or the weight is 0. Returns how many rows are NaN.
    """
    incomplete, inverse = 0, 1 / unit
    for r in range(len(residuals)):
        weight, room = weights[r] if len(weights) else 1.0, 1 - leverage[r]
        score, divisor = (
            residuals[r] * inverse * weight,
            room * room if power == 2 else room if power else 1.0,
        )
        incomplete += math.isnan(residuals[r])
        residuals[r] = score * score / divisor if weight > 0 and leverage[r] <= most else 0.0
    return incomplete
