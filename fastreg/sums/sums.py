"""The sufficient statistics of least squares, and how they add."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastreg.data.schema import Schema
from fastreg.kernels import buffers
from fastreg.kernels import moments as kernels
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, GRAIN, MEAN, ROUNDING, SCALE, SPREAD
from fastreg.kernels.simd.double_double import add
from fastreg.support.records import Record, read_array, read_rows, read_value, require

if TYPE_CHECKING:
    from fastreg.sums.factor import Elimination

# A record names each row that the kernels keep by position, so their layout can change freely.
_RECORDED = {
    "mean": MEAN, "mean_low": MEAN + 1, "scale": SCALE, "spread": SPREAD, "rounding": ROUNDING,
    "coarse": COARSE, "grain": GRAIN,
}  # fmt: skip


class Tally(NamedTuple):
    nobs: int  # rows that are complete, and have a positive weight
    dropped: int  # rows with a missing value
    log_weights: float
    lightest: float  # of the positive weights
    weighted: bool  # whether some complete row came with a weight

    def plus(self, other: Tally) -> Tally:
        return Tally(
            self.nobs + other.nobs,
            self.dropped + other.dropped,
            self.log_weights + other.log_weights,
            min(self.lightest, other.lightest),
            self.weighted or other.weighted,
        )


class Sums:
    """The total weight, means and centred cross-products of [X Y].

    `cross` and `columns` are laid out as kernels/moments.py says, and are for this package alone.
    `known` keeps the plain factor, if choosing the precision made it.
    """

    __slots__ = ("columns", "cross", "extended", "known", "schema", "tally")

    def __init__(
        self, schema: Schema, cross: np.ndarray, columns: np.ndarray, tally: Tally, extended: bool
    ) -> None:
        self.schema, self.cross, self.columns, self.tally = schema, cross, columns, tally
        self.extended = extended  # whether every row was summed in double-double
        self.known: Elimination | None = None

    @property
    def nobs(self) -> int:
        return self.tally.nobs

    @property
    def weight(self) -> float:
        return float(self.columns[MEAN, -1] / self.columns[SCALE, -1])

    @property
    def root_weight(self) -> float:
        """It stays in range where the weight itself does not."""
        return math.sqrt(self.columns[MEAN, -1]) / math.sqrt(self.columns[SCALE, -1])

    @property
    def means(self) -> np.ndarray:
        """Of the predictors, then of the responses, as for all that follows."""
        return self.columns[MEAN, :-1] / self.columns[SCALE, :-1]

    @property
    def low_means(self) -> np.ndarray:
        """What float64 leaves of the means."""
        return self.columns[MEAN + 1, :-1] / self.columns[SCALE, :-1]

    @property
    def norms(self) -> np.ndarray:
        """About the means."""
        return np.sqrt(self.scaled_squares) / self.scales

    @property
    def error_norms(self) -> np.ndarray:
        """The norms that the errors of summing in float64 are relative to."""
        return np.sqrt(self.columns[SPREAD, :-1]) / self.scales

    @property
    def constant(self) -> np.ndarray:
        """Which predictors are a column of ones, or of any other one number but zero."""
        return ((self.scaled_squares == 0) & (self.columns[MEAN, :-1] != 0))[: self.schema.p]

    @property
    def cross_products(self) -> np.ndarray:
        """(p + k, p)."""
        p, scales = self.schema.p, self.columns[SCALE]
        return self._mirrored()[0, :, :p] / scales[:-1, None] / scales[-1] / scales[:p]

    @property
    def scales(self) -> np.ndarray:
        """Each column's norm in `cross`, over its norm in the data's units."""
        return self.columns[SCALE, :-1] * math.sqrt(self.columns[SCALE, -1])

    @property
    def scaled_squares(self) -> np.ndarray:
        index = np.arange(self.cross.shape[1])
        return np.maximum(self.cross[0, index, np.minimum(index, self.schema.p)], 0)

    def describes(self, other: Sums) -> bool:
        """Whether both seem to be of the same rows, to judge by their weights, means and spreads."""
        if self.nobs != other.nobs or not math.isclose(self.root_weight, other.root_weight):
            return False
        ours, theirs = (np.stack([sums.means, sums.norms / sums.root_weight]) for sums in (self, other))
        return np.allclose(ours, theirs, rtol=1e-14, atol=1e-9 * ours[1])

    def finished(self) -> Sums:
        """Sums by key become these once all rows are added."""
        return self

    def copy(self) -> Sums:
        return _copied(self.schema, self.cross, self.columns, self.tally, self.extended)

    def __reduce__(self) -> tuple[object, ...]:
        return _copied, (self.schema, self.cross, self.columns, self.tally, self.extended)

    def __add__(self, other: Sums) -> Sums:
        """Named columns are matched by name."""
        total, (p, k) = self.copy(), other.schema[:2]
        total.schema = schema = self.schema.shared_with(other.schema)
        predictors = _positions(schema.names, other.schema.names, p)
        responses = [p + place for place in _positions(schema.responses, other.schema.responses, k)]
        return total.absorb(other.select(predictors, responses))

    def absorb(self, other: Sums) -> Sums:
        """Add sums of the same columns in place, and return self."""
        if not self.nobs:
            self.cross, self.columns, self.extended = other.cross.copy(), other.columns.copy(), other.extended
        elif other.nobs:
            if self.columns[SCALE].tobytes() != other.columns[SCALE].tobytes():
                scales = np.nan_to_num(np.fmin(self._needed_scales(), other._needed_scales()), nan=1.0)
                mine, other = self.rescaled(scales), other.rescaled(scales)
                self.cross, self.columns = mine.cross, mine.columns
            kernels.merge(self.cross, self.columns, other.cross, other.columns)
            self.extended = self.extended and other.extended
        self.tally, self.known = self.tally.plus(other.tally), None
        return self

    def select(self, predictors: list[int], responses: list[int]) -> Sums:
        """The sums of these columns, in this order.

        Places count through [X Y], so a predictor can become a response.
        """
        schema, p, count, order = self.schema, self.schema.p, len(predictors), [*predictors, *responses]
        if count == p and order == list(range(p + schema.k)):
            return self
        rows, partners = np.array(order, int)[:, None], np.array([*predictors, p])
        cross = self.cross[:, np.maximum(rows, partners * (partners < p)), np.minimum(rows, partners)]
        cross[:, :count] *= np.tri(count, count + 1)
        cross[:, count:, count] = self.cross[:, responses, np.minimum(np.array(responses, int), p)]
        names, were_responses = (
            (*schema.predictor_names, *schema.response_names),
            min(responses, default=p) >= p,
        )
        schema = schema._replace(
            p=count,
            k=len(responses),
            vector=schema.vector and were_responses,
            names=schema.names and tuple(names[place] for place in predictors),
            responses=None
            if were_responses and not schema.responses
            else tuple(names[place] for place in responses),
            terms=schema.terms and tuple(schema.terms[place] for place in predictors),
        )
        return _copied(schema, cross, self.columns[:, [*order, -1]], self.tally, self.extended)

    def widened(self, schema: Schema, places: list[int]) -> Sums:
        """With these rising places among more predictors. The others are 0 in every row."""
        p, m = schema.p, schema.p + schema.k
        cross, columns, rows = (
            np.zeros((2, m, p + 1)),
            np.zeros((COLUMN_FACTS, m + 1)),
            [*places, *range(p, m)],
        )
        cross[np.ix_(range(2), rows, [*places, p])] = self.cross
        columns[SCALE], columns[:, [*rows, m]] = 1.0, self.columns
        return Sums(schema, cross, columns, self.tally, self.extended)

    def correlations(self) -> np.ndarray:
        """(p + k, p), as `cross_products`. Those of a constant column are 0."""
        p, norms = self.schema.p, np.sqrt(self.scaled_squares)
        inverses = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        products = self.cross[0, :, :p] * inverses[:, None] * inverses[:p]
        products[:p] += np.tril(products[:p], -1).T
        return products

    def uncertainty(self, tol: float) -> np.ndarray:
        """For each predictor, the norm of its rounding errors, and `tol` of its spread."""
        return (self.columns[ROUNDING, :-1] * self._uncentred_norms + tol * self.norms)[: self.schema.p]

    def blur(self, errors: np.ndarray) -> None:
        """Tell the rank rule that the predictors may be off by vectors with these norms."""
        sizes, rounding = self._uncentred_norms[: len(errors)], self.columns[ROUNDING, : len(errors)]
        np.maximum(
            rounding, np.divide(errors, sizes, out=np.zeros_like(sizes), where=sizes > 0), out=rounding
        )
        self.known = None

    @property
    def _uncentred_norms(self) -> np.ndarray:
        return np.hypot(self.norms, self.root_weight * self.means)

    def rescaled(self, scales: np.ndarray) -> Sums:
        """With these powers of two for the columns, and last for the weights."""
        p = self.schema.p
        steps = np.frexp(scales)[1] - np.frexp(self.columns[SCALE])[1]
        own, weight = steps[:-1], steps[-1]
        partner = np.column_stack([np.broadcast_to(own[:p], (len(own), p)), own])
        columns = self.columns.copy()
        with np.errstate(under="ignore"):
            cross = np.ldexp(self.cross, own[:, None] + partner + weight)
            columns[MEAN : MEAN + 2] = np.ldexp(columns[MEAN : MEAN + 2], steps)
            columns[SPREAD] = np.ldexp(columns[SPREAD], 2 * steps + weight)
        columns[SCALE] = scales
        return _copied(self.schema, cross, columns, self.tally, self.extended)

    def about_origin(self) -> Sums:
        """The same products for columns that count as having mean 0, as a fit with no intercept sees them."""
        moved = self.copy()
        kernels.move_to_origin(moved.cross, moved.columns)
        moved.columns[MEAN : MEAN + 2, :-1] = 0
        return moved

    def with_diagonal_raised(self, amounts: np.ndarray) -> Sums:
        """With these added to the predictors' scaled squares, without rounding."""
        raised, diagonal = self.copy(), range(self.schema.p)
        squares = self.cross[0, diagonal, diagonal], self.cross[1, diagonal, diagonal]
        raised.cross[:, diagonal, diagonal] = add(squares, (amounts, np.zeros_like(amounts)))
        return raised

    def _needed_scales(self) -> np.ndarray:
        """NaN for an all-zero column, which fits any scale and must not impose its own."""
        zero = (self.columns[MEAN] == 0) & (np.append(self.scaled_squares, 1) == 0)
        return np.where(zero, np.nan, self.columns[SCALE])

    def _mirrored(self) -> np.ndarray:
        """A copy of the cross-products with both triangles of X'X."""
        p, cross = self.schema.p, self.cross.copy()
        cross[:, :p, :p] += np.triu(cross[:, :p, :p].swapaxes(1, 2), 1)
        return cross

    def to_record(self) -> Record:
        tally = self.tally
        return {
            "count": tally.nobs,
            "dropped": tally.dropped,
            "log_weights": tally.log_weights,
            "lightest": tally.lightest if tally.nobs else 0.0,
            "weighted": tally.weighted,
            "extended": self.extended,
            "cross": self.cross,
            **{name: self.columns[row] for name, row in _RECORDED.items()},
        }

    @classmethod
    def from_record(cls, record: Record, schema: Schema) -> Sums:
        count, dropped = read_value(record, "count", int), read_value(record, "dropped", int)
        require(0 <= count < 2**63 and dropped >= 0, "count")
        lightest = read_value(record, "lightest", float) if count else math.inf
        tally = Tally(
            count,
            dropped,
            read_value(record, "log_weights", float),
            lightest,
            read_value(record, "weighted", bool),
        )
        m = schema.p + schema.k
        columns = read_rows(record, _RECORDED, COLUMN_FACTS, m + 1)
        has_weight = columns[MEAN, m] > 0 and lightest > 0
        require(
            np.isfinite(columns).all() and (columns[SCALE] > 0).all() and (has_weight or not count), "moments"
        )
        cross = read_array(record, "cross", 2, m, schema.p + 1)
        return cls(schema, cross, columns, tally, read_value(record, "extended", bool))


def _copied(schema: Schema, cross: np.ndarray, columns: np.ndarray, tally: Tally, extended: bool) -> Sums:
    """Unpickled arrays can be read-only, which would compile the kernels again."""
    copies = buffers.empty(cross.shape), buffers.empty(columns.shape)
    copies[0][...], copies[1][...] = cross, columns
    return Sums(schema, *copies, tally, extended)


def _positions(wanted: tuple[str, ...] | None, held: tuple[str, ...] | None, count: int) -> list[int]:
    if not wanted or not held or wanted == held or count == 1:
        return list(range(count))
    place = {name: index for index, name in enumerate(held)}
    return [place[name] for name in wanted]
