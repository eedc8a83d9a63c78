"""Least squares on a vector of records at once, in float64, by the sweep operator. See stacks.py.

Sweeping the ones and the predictors leaves -inv(X'X), the coefficients and the RSS in the records' places.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Variable, Vectors, emitted, multiply_add
from fastreg.kernels.stacks import QUEUE, lanes_of, load_columns

ORIGIN, FIRST, SECOND, PLACE, SECOND_ORIGIN = range(5)  # rows of `jobs`
COUNT, FADE = range(2)  # rows of `numbers`. A job's sums are its first record, plus FADE times its second.
# A fit's results: these two, then sigma and R^2 for each response, then (1 + p, k) parameters and errors.
NOBS, DF = range(2)
SCALARS = 2
BY_COLUMN = 6  # vectors of scratch for each column
_RANGE = 1e140  # of a sum of squares; the products of two stay in range


class Rule(NamedTuple):
    intercept: bool
    ridge: float
    tol: float
    rounded_tol: float
    least_eigenvalue: float
    least_residual: float
    finds_constant: bool  # whether a constant column makes R^2 compare with the mean
    min_rows: int
    rescaled: bool  # the rows were scaled, for another try at the fits that were out of range


class Solver(NamedTuple):
    """The buffers of a solve."""

    jobs: np.ndarray  # (5, QUEUE)
    numbers: np.ndarray  # (2, QUEUE)
    pairs: np.ndarray  # as in an Adder
    places: np.ndarray  # (p + 2, q): the entry of each pair of columns, and last of each column with itself
    blur: np.ndarray  # (q,): the share of a column's uncentred square that adds to its size
    scratch: np.ndarray
    results: np.ndarray  # (any, LANES). The last row is 1 where float64 was enough.


def _named(kind: type[Rule | Solver], values: tuple[object, ...]) -> SimpleNamespace:
    """A tuple's run-time values, by the names of its fields."""
    return SimpleNamespace(**dict(zip(kind._fields, values, strict=True)))


def _is_set(flag: Value) -> Value:
    return flag.equals(1)


def _abs(value: Value) -> Value:
    return value.llvm("fabs")


class _Sweep:
    """Writes the code. Attributes are vectors, with a lane for each fit."""

    def __init__(self, code: Code, solver: tuple[Pointer, ...], shape: Values, rule: Values) -> None:
        self.code, self.rule, self.solver = code, _named(Rule, rule), _named(Solver, solver)
        self.p, self.q, self.entries, _ = shape
        self.zero, scratch = code.floats(0, LANES), self.solver.scratch
        self.S, self.second = Vectors(scratch, LANES, 2), Vectors(scratch + LANES, LANES, 2)
        scratch += self.entries * (2 * LANES)
        self.origin, self.size, self.column, self.ratio, self.explained, self.kept = (
            Vectors(scratch + n * LANES, LANES, BY_COLUMN) for n in range(BY_COLUMN)
        )
        self.sound, self.has_constant = Variable(self.zero < 1), Variable(self.zero > 1)
        self.rank = Variable(self.zero)

    def at(self, i: Value, j: Value | int) -> Value:
        return (self.solver.places + self.q * j + i).integer()

    def own(self, i: Value) -> Value:
        return self.at(i, self.p + 1)

    def pair(self, e: Value) -> list[Value]:
        return [(self.solver.pairs + e * 2 + side).integer() for side in (0, 1)]

    def load(self, top: Value, origins: Pointer, table: Pointer) -> None:
        code, jobs, S = self.code, self.solver.jobs + top, self.S
        load_columns(code, lanes_of(origins, jobs + ORIGIN * QUEUE), self.q, self.origin)
        load_columns(code, lanes_of(table, jobs + FIRST * QUEUE), self.entries, S)
        load_columns(code, lanes_of(table, jobs + SECOND * QUEUE), self.entries, self.second)
        fade = (self.solver.numbers + FADE * QUEUE + top).load(LANES)
        self.used = self.own(self.q - 1) + 1
        with code.loop(0, self.used) as e:
            S[e] = multiply_add(self.second[e], fade, S[e])

    def measure(self) -> None:
        """Note the sizes that rounding errors are relative to. A constant column's is 0."""
        code, S, weight = self.code, self.S, self.S[0]
        self.sound.value &= (weight > 1 / _RANGE) & (weight < _RANGE)
        self.origin[0] = self.zero
        with code.loop(1, self.q) as i:
            square, total, origin = S[self.own(i)], S[self.at(i, 0)], self.origin[i]
            uncentred = multiply_add(weight * origin, origin, square)
            is_constant = square.equals(0) & total.equals(0) & (origin.equals(0) | (uncentred > 1 / _RANGE))
            self.sound.value &= (uncentred < _RANGE) & (is_constant | (square > 1 / _RANGE))
            blurred = multiply_add(uncentred, (self.solver.blur + i).load(), square)
            self.size[i], self.explained[i] = is_constant.choose(self.zero, blurred), self.zero
            with code.when(self.rule.intercept.equals(0)):
                self.size[i], self.kept[i] = blurred + uncentred, square - total * total / weight
                with code.when((i < self.p + 1) & _is_set(self.rule.finds_constant)):
                    self.has_constant.value |= is_constant & (uncentred > 0)

    def move_to_origin(self) -> None:
        code, S, origin = self.code, self.S, self.origin
        with code.loop(0, self.q) as i:
            self.column[i] = S[self.at(i, 0)]
            self.ratio[i] = multiply_add(S[0], origin[i], self.column[i])
        with code.loop(0, self.used) as e:
            i, j = self.pair(e)
            S[e] += multiply_add(origin[i], self.ratio[j], self.column[i] * origin[j])

    def sweep(self, k: Value) -> None:
        code, S, ridge = self.code, self.S, (k > 0).choose(self.rule.ridge, 0)
        pivot = S[self.own(k)] + ridge
        varies = (self.size[k] + ridge) > 0
        self.sound.value &= (pivot > 0) | varies.equals(0)
        inverse = varies.choose((self.zero + 1) / pivot, 0)
        self.kept[k] = varies.choose(self.zero + 1, 0)
        self.rank.value += self.kept[k]
        with code.loop(0, self.q) as i:
            self.column[i] = S[self.at(i, k)]
            self.ratio[i] = self.column[i] * inverse
        with code.loop(0, self.used) as e:
            i, j = self.pair(e)
            S[e] = multiply_add(-self.ratio[i], self.column[j], S[e])
        with code.loop(0, self.q) as i:
            S[self.at(i, k)] = self.ratio[i]
        S[self.own(k)] = -inverse
        with code.when(k > 0), code.loop(self.p + 1, self.q) as y:
            self.explained[y] += self.ratio[y] * self.column[y]

    def variance_of_intercept(self) -> Value:
        """Over sigma^2. Also judges the conditioning, by the trace of the scaled inverse."""
        code, S, origin = self.code, self.S, self.origin
        trace, variance = Variable(self.zero), Variable(-S[0])
        with code.loop(1, self.p + 1) as i:
            trace.value -= S[self.own(i)] * self.size[i]
            earlier = Variable(S[self.at(i, 0)])
            with code.loop(1, i) as j:
                earlier.value -= S[self.at(i, j)] * origin[j]
            variance.value += origin[i] * (earlier.value * 2 - S[self.own(i)] * origin[i])
        self.sound.value &= trace.value * self.rule.least_eigenvalue < 1
        return variance.value

    def write(self, count: Value) -> None:
        code, S, p, out = self.code, self.S, self.p, Vectors(self.solver.results, LANES)
        k, nan, variance = self.q - p - 1, float("nan"), self.variance_of_intercept()
        df, errors = count - self.rank.value, (p + 1) * k
        out[NOBS], out[DF] = count, (df > 0).choose(df, 0)
        with code.loop(p + 1, self.q) as y:
            first = y - p - 1 + SCALARS
            level, size, penalty = (
                Variable(value) for value in (self.origin[y] + S[self.at(y, 0)], self.size[y], self.zero)
            )
            with code.loop(1, p + 1) as j:
                slope = S[self.at(y, j)]
                level.value -= slope * self.origin[j]
                size.value += slope * slope * self.size[j]
                penalty.value += slope * slope * self.rule.ridge
                out[first + (j + 2) * k] = (self.kept[j] > 0).choose(slope, nan)
            left = S[self.own(y)]
            rss = left - penalty.value
            self.sound.value &= (rss > size.value * self.rule.least_residual) | size.value.equals(0)
            sigma = (df > 0).choose(_abs(rss / df).llvm("sqrt"), nan)
            r2 = (self.explained[y] + penalty.value) / (self.explained[y] + left)
            about_mean = (self.kept[y] > 0).choose(-(rss / self.kept[y]) + 1, nan)
            out[first], out[first + k] = sigma, self.has_constant.value.choose(about_mean, r2)
            out[first + k * 2] = _is_set(self.rule.intercept).choose(level.value, 0)
            out[first + k * 2 + errors] = sigma * variance.llvm("sqrt")
            with code.loop(1, p + 1) as j:
                error = sigma * (-S[self.own(j)]).llvm("sqrt")
                out[first + (j + 2) * k + errors] = (self.kept[j] > 0).choose(error, nan)
        out[(k + errors) * 2 + SCALARS] = self.sound.value.choose(self.zero + 1, 0)


@emitted()
def solve_lanes(
    code: Code,
    solver: tuple[Pointer, ...],
    top: Value,
    shape: Values,
    rule: Values,
    origins: Pointer,
    table: Pointer,
) -> None:
    """Write the results of LANES jobs, from `top` on."""
    sweep = _Sweep(code, solver, shape, rule)
    sweep.load(top, origins, table)
    sweep.measure()
    sweep.size[0] = sweep.S[0]
    no_intercept = sweep.rule.intercept.equals(0)
    with code.when(no_intercept):
        sweep.move_to_origin()
    with code.loop(no_intercept.choose(code.integer(1), 0), sweep.p + 1) as k:
        sweep.sweep(k)
    sweep.write((sweep.solver.numbers + COUNT * QUEUE + top).load(LANES))
