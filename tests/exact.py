"""Least squares in exact arithmetic, and the measures of error that the tests use."""

from fractions import Fraction

import numpy as np


def _integers(column):
    """Python integers and a power of two whose products are exactly the column."""
    if column.dtype.kind != "f":
        return column.astype(object), Fraction(1)
    mantissas, exponents = np.frexp(column.astype(float))
    least = int(exponents.min())
    whole = (mantissas * 2.0**53).astype(np.int64).astype(object)
    return whole << (exponents - least).astype(object), Fraction(2) ** (least - 53)


def exact_fit(X, y, weights=None, intercept=True, ridge=0):
    """The parameters, the RSS and the diagonal of the inverse Gram matrix, each rounded once."""
    columns = [*[np.ones(len(y), int)] * intercept, *np.reshape(X, (len(y), -1)).T, y]
    values, units = zip(*map(_integers, columns), strict=True)
    w, unit = _integers(np.ones(len(y), int) if weights is None else weights)
    Z, q = np.array(values), len(columns) - 1
    G = ((Z * w) @ Z.T) * np.outer(units, units) * unit
    A = np.column_stack([G[:q], np.eye(q, dtype=int).astype(object)])
    for j in range(intercept, q):
        A[j, j] += Fraction(ridge)
    for j in range(q):
        A[j] /= A[j, j]
        for i in set(range(q)) - {j}:
            A[i] -= A[i, j] * A[j]
    b = A[:, q]
    rss = G[q, q] - 2 * b @ G[:q, q] + b @ G[:q, :q] @ b
    return b.astype(float), float(rss), A[:, q + 1 :].diagonal().astype(float)


def digits(found, exact):
    """Correct digits of the worst value, up to 15."""
    error = np.abs(np.subtract(found, exact)) / np.where(np.equal(exact, 0), 1, np.abs(exact))
    return -np.log10(max(np.max(error), 1e-15))


def slope_digits(found, exact, X, y):
    """The error's norm on standardised columns, relative to the larger of the slopes' norm and y's spread."""
    spread = X.std(axis=0)
    size = max(np.linalg.norm(exact * spread), y.std())
    return -np.log10(max(np.linalg.norm((found - exact) * spread) / size, 1e-17))


def conditioned(rng, rows, columns, condition):
    """Columns whose singular values fall evenly, in logarithm, by the factor `condition`."""
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    return rng.normal(size=(rows, columns)) * np.geomspace(1, 1 / condition, columns) @ rotation


def problem(rows, columns, seed=0, responses=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 2, (rows, columns))
    shape = () if responses is None else (responses,)
    return X, 3 + X @ rng.normal(size=(columns, *shape)) + rng.normal(size=(rows, *shape))


def by_lapack(X, y, weights=None):
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    A = np.column_stack([np.ones(len(y)), X]).astype(float)
    return np.linalg.lstsq(A * root[:, None], (y.T * root).T, rcond=None)[0]


def exact_sandwich(A, y, kind, weights=None, groups=None):
    """Robust standard errors for the independent columns A, with no rounding before the last root.

    One is NaN if its estimate depends on a direction in which only one row, or one cluster, varies.
    """
    n, q = A.shape
    A, y = _fractions(A), _fractions(y)
    w = _fractions(np.ones(n) if weights is None else weights)
    inverse = _inverse((A.T * w) @ A)
    shares = inverse @ (A.T * w)  # each estimate as a combination of the responses
    residuals = y - A @ (shares @ y)
    labels = np.arange(n) if groups is None else np.unique(groups, return_inverse=True)[1]
    variance, untold = np.zeros(q, object), np.zeros(q, bool)
    for label in range(labels.max() + 1):
        rows = labels == label
        room = np.eye(rows.sum(), dtype=int) - A[rows] @ shares[:, rows]
        for direction in _null_space(room):
            untold |= shares[:, rows] @ direction != 0
        divisor = room[0, 0] ** {"HC2": 1, "HC3": 2}.get(kind, 0)
        variance += (shares[:, rows] @ residuals[rows]) ** 2 / (divisor or 1)
    count = labels.max() + 1
    if groups is not None:
        variance *= Fraction(int(count), int(count) - 1)
    if kind == "HC1":
        variance *= Fraction(n if groups is None else n - 1, n - q)
    return np.where(untold, np.nan, np.sqrt(variance.astype(float)))


def _fractions(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values).astype(object))


def _reduced(matrix):
    """The reduced row echelon form, and its pivots' columns."""
    rows, pivots = matrix * Fraction(1), []
    for column in range(rows.shape[1]):
        top = len(pivots)
        below = [row for row in range(top, len(rows)) if rows[row, column]]
        if below:
            rows[[top, below[0]]] = rows[[below[0], top]]
            rows[top] /= rows[top, column]
            for row in set(range(len(rows))) - {top}:
                rows[row] -= rows[row, column] * rows[top]
            pivots.append(column)
    return rows, pivots


def _inverse(matrix):
    return _reduced(np.column_stack([matrix, np.eye(len(matrix), dtype=int)]))[0][:, len(matrix) :]


def _null_space(matrix):
    rows, pivots = _reduced(matrix)
    for free in set(range(matrix.shape[1])) - set(pivots):
        vector = np.zeros(matrix.shape[1], object)
        vector[pivots], vector[free] = -rows[: len(pivots), free], 1
        yield vector


def independent_columns(A):
    """Those that add something to the earlier ones, exactly."""
    return _reduced(_fractions(A))[1]
