"""The sufficient statistics of least squares, and how they add."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg.data.batch import Schema
from fastreg.kernels import moments as sums
from fastreg.kernels.moments import COUNT, DROPPED, HEAVIEST, LOG_WEIGHTS, MEAN, SCALE, SPREAD


class Moments:
    """The row count, total weight, means and centred cross-products of `[X y]`.

    Make them with `fastreg.moments`, merge them with `+` or `sum`, and fit them with `fastreg.solve`.
    """

    # The arrays are laid out as kernels/moments.py says. `_factor` keeps the work of choosing the precision.
    __slots__ = ("_columns", "_cross", "_extended", "_factor", "_schema", "_tally")

    def __init__(
        self, schema: Schema, cross: np.ndarray, columns: np.ndarray, tally: np.ndarray, extended: bool
    ) -> None:
        self._schema, self._cross, self._columns, self._tally = schema, cross, columns, tally
        self._extended = extended
        self._factor: Any = None

    @property
    def nobs(self) -> int:
        """Rows used: complete, and with a positive weight."""
        return int(self._tally[COUNT])

    @property
    def dropped(self) -> int:
        """Rows left out for a missing value."""
        return int(self._tally[DROPPED])

    @property
    def weight(self) -> float:
        """The total weight, which is `nobs` if there are no weights."""
        return float(self._columns[MEAN, -1] / self._columns[SCALE, -1])

    @property
    def names(self) -> tuple[str, ...]:
        """The predictors' names."""
        return self._schema.predictor_names

    @property
    def means(self) -> np.ndarray:
        """The weighted means of the predictors, then of the responses."""
        return self._columns[MEAN, :-1] / self._columns[SCALE, :-1]

    @property
    def cross_products(self) -> np.ndarray:
        """(p + k, p): the weighted, centred products of predictors, then responses, with the predictors."""
        p, scales = self._schema.p, self._columns[SCALE]
        return self._mirrored()[0, :, :p] / scales[:-1, None] / scales[-1] / scales[:p]

    @property
    def precision(self) -> str:
        """ "extended" if every row was summed in double-double, else "float64"."""
        return "extended" if self._extended else "float64"

    @property
    def _low_means(self) -> np.ndarray:
        return self._columns[MEAN + 1, :-1] / self._columns[SCALE, :-1]

    @property
    def _root_weight(self) -> float:
        return float(np.sqrt(self._columns[MEAN, -1]) / np.sqrt(self._columns[SCALE, -1]))

    @property
    def _weighted(self) -> bool:
        return bool(self._tally[HEAVIEST])

    @property
    def _log_weights(self) -> float:
        return float(self._tally[LOG_WEIGHTS])

    @property
    def _squares(self) -> np.ndarray:
        """Each column's centred sum of squares, on its scale."""
        index = np.arange(self._cross.shape[1])
        return np.maximum(self._cross[0, index, np.minimum(index, self._schema.p)], 0)

    @property
    def _constant(self) -> np.ndarray:
        """Which predictors are a column of ones, or of any other one number but zero."""
        return ((self._squares == 0) & (self._columns[MEAN, :-1] != 0))[: self._schema.p]

    def _mirrored(self) -> np.ndarray:
        """A copy of the cross-products with both triangles of X'X."""
        p, cross = self._schema.p, self._cross.copy()
        cross[:, :p, :p] += np.triu(cross[:, :p, :p].swapaxes(1, 2), 1)
        return cross

    def _norms(self, squares: np.ndarray) -> np.ndarray:
        """Roots of scaled sums of squares, in the data's units."""
        return np.sqrt(squares) / self._columns[SCALE, :-1] / np.sqrt(self._columns[SCALE, -1])

    def __repr__(self) -> str:
        return f"Moments(nobs={self.nobs}, predictors={self._schema.p}, responses={self._schema.k})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self._schema, self._cross, self._columns, self._tally, self._extended)

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        schema = _common_schema(self._schema, other._schema)
        total = _copy(schema, self._cross, self._columns, self._tally, self._extended)
        return total._absorb(other._in_order(schema))

    def __radd__(self, other: int) -> Moments:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # where sum() starts

    def _absorb(self, other: Moments) -> Moments:
        """Add moments of the same columns in place, and return self."""
        if not self._tally[COUNT]:
            self._cross, self._columns, self._extended = (
                other._cross.copy(),
                other._columns.copy(),
                other._extended,
            )
        elif other._tally[COUNT]:
            if self._columns[SCALE].tobytes() != other._columns[SCALE].tobytes():
                # An all-zero column fits any scale, and must not impose its own.
                ours, theirs = self._least_scales(), other._least_scales()
                scales = np.nan_to_num(np.fmin(ours, theirs), nan=1.0)
                mine, other = self._rescaled(scales), other._rescaled(scales)
                self._cross, self._columns = mine._cross, mine._columns
            sums.merge(self._cross, self._columns, other._cross, other._columns)
            self._extended = self._extended and other._extended
        heaviest = max(self._tally[HEAVIEST], other._tally[HEAVIEST])
        self._tally += other._tally
        self._tally[HEAVIEST] = heaviest
        self._factor = None
        return self

    def _least_scales(self) -> np.ndarray:
        zero = (self._columns[MEAN] == 0) & (np.append(self._squares, 1) == 0)
        return np.where(zero, np.nan, self._columns[SCALE])

    def _rescaled(self, scales: np.ndarray) -> Moments:
        p = self._schema.p
        steps = np.frexp(scales)[1] - np.frexp(self._columns[SCALE])[1]
        own, weight = steps[:-1], steps[-1]
        partner = np.column_stack([np.broadcast_to(own[:p], (len(own), p)), own])
        columns = self._columns.copy()
        with np.errstate(under="ignore"):
            cross = np.ldexp(self._cross, own[:, None] + partner + weight)
            columns[MEAN : MEAN + 2] = np.ldexp(columns[MEAN : MEAN + 2], steps)
            columns[SPREAD] = np.ldexp(columns[SPREAD], 2 * steps + weight)
        columns[SCALE] = scales
        return _copy(self._schema, cross, columns, self._tally, self._extended)

    def _in_order(self, schema: Schema) -> Moments:
        """These moments with their named columns in the order of `schema`."""
        p, k = schema.p, schema.k
        order = np.concatenate(
            [
                _positions(schema.names, self._schema.names, p),
                p + _positions(schema.responses, self._schema.responses, k),
            ]
        )
        if (order == np.arange(p + k)).all():
            return self
        cross = self._mirrored()[:, order][:, :, [*order[:p], p]]
        cross[:, :p] = np.tril(cross[:, :p])
        return _copy(schema, cross, self._columns[:, [*order, p + k]], self._tally, self._extended)


def absorb_each(totals: list[Moments], more: list[Moments]) -> list[Moments]:
    return list(map(Moments._absorb, totals, more))


def _copy(
    schema: Schema, cross: np.ndarray, columns: np.ndarray, tally: np.ndarray, extended: bool
) -> Moments:
    # Unpickled arrays can be read-only, which would compile the kernels again.
    return Moments(schema, cross.copy(), columns.copy(), tally.copy(), extended)


def _positions(wanted: tuple[str, ...] | None, held: tuple[str, ...] | None, count: int) -> np.ndarray:
    if not wanted or not held or wanted == held or count == 1:
        return np.arange(count)
    place = {name: index for index, name in enumerate(held)}
    return np.array([place[name] for name in wanted])


def _common_schema(a: Schema, b: Schema) -> Schema:
    if a == b:
        return a
    if (a.p, a.k) != (b.p, b.k):
        raise ValueError(
            f"Cannot add moments of {a.p} predictors and {a.k} responses to moments of {b.p} and {b.k}. "
            "Make both from the same columns."
        )
    for ours, theirs in ((a.names, b.names), (a.responses, b.responses)):
        if ours and theirs and sorted(ours) != sorted(theirs):
            odd = ", ".join(map(repr, sorted(set(ours) ^ set(theirs))[:6]))
            raise ValueError(
                f"Cannot add moments of different columns: only one side has {odd}. Rename them alike."
            )
    if a.offsets != b.offsets:
        raise ValueError("Cannot add moments with different offsets. Make both from the same formula.")
    if a.design and b.design and not a.design.encodes_like(b.design):
        raise ValueError(
            "Cannot add moments whose formulas learned different levels, poly() or scale() from their data. "
            "Fit the data together: lm takes a folder or a list of files."
        )
    names, responses = a.names or b.names, a.responses or b.responses
    design = a.design or (b.design if names == b.names and responses == b.responses else None)
    return Schema(a.p, a.k, a.vector and b.vector, names, responses, design)
