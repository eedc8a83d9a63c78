"""Gradient descent on a triangular least-squares problem, at O(r^2) a step."""

import numpy as np

from fastreg.kernels.simd.policy import helper, kernel


@helper
def _add_scaled(total: np.ndarray, scale: float, values: np.ndarray) -> None:
    for i in range(len(values)):
        total[i] += scale * values[i]


@kernel
def descend(
    A: np.ndarray,
    At: np.ndarray,
    b: np.ndarray,
    alpha: float,
    momentum: float,
    steps: np.ndarray,
    theta: np.ndarray,
    ahead: np.ndarray,
    work: np.ndarray,
    path: np.ndarray,
) -> None:
    """Minimise |A theta - b|^2 / 2 for each row of b and theta. path[i] gets theta after steps[i] more steps.

    A : (r, r) upper triangular, and At its transpose.
    ahead : where Nesterov's method takes the gradient. With no momentum it equals theta.
    """
    r = len(A)
    residual, gradient = work[0], work[1]
    for record in range(len(steps)):
        for response in range(len(b)):
            now, probe = theta[response], ahead[response]
            for _ in range(steps[record]):
                for j in range(r):
                    residual[j], gradient[j] = -b[response, j], 0.0
                for j in range(r):
                    _add_scaled(residual, probe[j], At[j, : j + 1])
                for i in range(r):
                    _add_scaled(gradient[i:], residual[i], A[i, i:])
                for j in range(r):
                    new = probe[j] - alpha * gradient[j]
                    probe[j] = new + momentum * (new - now[j])
                    now[j] = new
            for j in range(r):
                path[record, response, j] = now[j]
