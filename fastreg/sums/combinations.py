"""The sums of linear combinations of the predictors, found in double-double with no pass over the rows."""

from __future__ import annotations

import numpy as np

from fastreg.kernels import buffers, misfit
from fastreg.kernels.cholesky import ARITHMETIC
from fastreg.kernels.moments import MEAN, SCALE
from fastreg.sums.sums import Sums


def rewrite_products(sums: Sums, columns: np.ndarray, slopes: np.ndarray, leftover: np.ndarray) -> None:
    """Give these columns the products of X slopes + d, on the scales of the sums.

    slopes : (columns, p), 0 for the columns themselves.
    leftover : each d's products with every column.
    """
    (p, k), cross = sums.schema[:2], sums.cross
    steps, products = buffers.zeros((2, len(columns), p)), buffers.zeros((2, len(columns), p + k))
    steps[0], products[0] = -slopes, leftover
    misfit.subtract_products(cross, 0, p + k, steps, np.tile([0, p], (len(columns), 1)), products)
    for row, column in enumerate(columns):  # now that those are right, so can be these among themselves
        products[0, :, column], products[1, :, column] = leftover[:, column], 0.0
        misfit.subtract_dots(steps, products[:, row : row + 1].copy(), products, column)
    for row, column in enumerate(columns):
        own = min(column, p)
        cross[:, column, :own], cross[:, column, own] = products[:, row, :own], products[:, row, column]
        if column < p:
            cross[:, column + 1 :, column] = products[:, row, column + 1 :]
    sums.known = None


def with_fitted(sums: Sums, columns: np.ndarray, slopes: np.ndarray, *, intercept: bool) -> Sums:
    """With these predictors replaced by their fits to the others, whose `slopes` are (columns, p)."""
    fitted, scales = sums.copy(), sums.columns[SCALE, : sums.schema.p]
    scaled = slopes / scales * scales[columns, None]
    rewrite_products(fitted, columns, scaled, np.zeros((len(columns), sums.cross.shape[1])))
    if not intercept:
        fitted.columns[MEAN : MEAN + 2, columns] = sums.columns[MEAN : MEAN + 2, : sums.schema.p] @ scaled.T
    return fitted


def residual_norms(sums: Sums, slopes: np.ndarray, *, intercept: bool) -> np.ndarray:
    """Of each response less X slopes, which are (p, k). With an intercept, residuals have mean 0."""
    about, (p, k) = sums if intercept else sums.about_origin(), sums.schema[:2]
    steps, products = buffers.zeros((2, k, p)), buffers.empty((2, k, p + 1))
    products[:] = about.cross[:, p:]
    steps[0] = slopes.T / sums.columns[SCALE, :p] * sums.columns[SCALE, p:-1, None]
    misfit.subtract_dots(steps, products, products, p)
    misfit.subtract_products(about.cross, 0, p, steps, np.tile([0, p], (k, 1)), products)
    misfit.subtract_dots(steps, products, products, p)
    noise = ARITHMETIC * (
        np.sqrt(about.scaled_squares[p:]) + abs(steps[0]) @ np.sqrt(about.scaled_squares[:p])
    )
    return np.sqrt(np.where(products[0, :, p] > noise**2, products[0, :, p], 0.0)) / sums.scales[p:]


def mean_residuals(sums: Sums, slopes: np.ndarray, centre: Sums | None = None) -> np.ndarray:
    """Of each response less X slopes, which are (p, any). Columns count from the means of `centre`, or 0."""
    p, high, low = sums.schema.p, sums.means, sums.low_means
    if centre is not None:
        high, low = high - centre.means, low - centre.low_means
    return (high[p:] - np.einsum("j,ja->a", high[:p], slopes)) + (
        low[p:] - np.einsum("j,ja->a", low[:p], slopes)
    )
