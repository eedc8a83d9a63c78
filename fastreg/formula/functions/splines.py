"""B-splines and natural cubic splines, with the bases that R's splines package has."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from fastreg.formula.functions.base import Function, Learning, Options, Value
from fastreg.formula.functions.quantiles import learn_quantiles
from fastreg.formula.syntax import Call
from fastreg.kernels import buffers
from fastreg.kernels import splines as kernels

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope

MAX_KNOTS, MAX_DEGREE = 200, 25


class _Splines(NamedTuple):
    knots: np.ndarray
    C: np.ndarray  # a row for each spline, and a column for each B-spline

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, splines)."""
        degree, out = len(self.knots) - self.C.shape[1] - 1, buffers.empty((len(self.C), len(x)))
        room = buffers.empty(kernels.RUN, np.int64), buffers.empty((3 * degree + 2, kernels.RUN))
        kernels.evaluate(
            buffers.for_kernels(x, np.float64),
            self.knots,
            buffers.for_kernels(self.C, np.float64),
            *room,
            out,
        )
        return out.T

    def derivatives(self) -> _Splines:
        knots, degree = self.knots[1:-1], len(self.knots) - self.C.shape[1] - 1
        widths = knots[degree:] - knots[:-degree]
        return _Splines(knots, degree * np.diff(self.C) / np.where(widths > 0, widths, np.inf))


class BSplines(Function):
    """The constants are the two boundary knots, and then the inner ones. Past those the end pieces go on."""

    names = ("bs",)
    options: ClassVar[Options] = {
        "df": None,
        "knots": None,
        "degree": 3.0,
        "intercept": False,
        "Boundary.knots": None,
    }
    is_basis = True
    can_learn = True
    constraints: ClassVar[int] = 0

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.degree = self.whole("degree", 1, MAX_DEGREE) if "degree" in self.chosen else 3
        self.first = int(not self.chosen["intercept"])
        self.given, self.boundary = self.numbers_of("knots"), self.numbers_of("Boundary.knots")
        self.least = self.degree + 1 - self.first - self.constraints
        self.inner = len(self.given or ())
        if self.given is None and self.chosen["df"] is not None:
            self.inner = self.whole("df", self.least, self.least + MAX_KNOTS) - self.least
        if self.boundary is not None and not (
            len(self.boundary) == 2 and self.boundary[0] < self.boundary[1]
        ):
            raise ValueError(f"formula has {self.text}. Give two different Boundary.knots, as in c(0, 24).")
        if self.inner > MAX_KNOTS or not all(map(math.isfinite, (self.given or []) + (self.boundary or []))):
            raise ValueError(f"formula has {self.text[:80]}. Give up to {MAX_KNOTS} finite knots.")

    def suffixes(self) -> list[str] | None:
        width = self.least + self.inner
        return [str(column) for column in range(1, width + 1)] if width > 1 else None

    def learn(self) -> Learning[list[float]]:
        shares = np.linspace(0, 1, 2 if self.given is not None else self.inner + 2).tolist()
        if self.boundary is None:
            left, *knots, right = yield from learn_quantiles(self.text, shares)
        else:
            (left, right), knots = self.boundary, []
            if shares[1:-1]:
                knots = yield from learn_quantiles(self.text, shares[1:-1], (left, right))
        if left == right:
            raise ValueError(f"{self.text} needs two different values. Leave it out.")
        if self.given is None:
            knots = _inside(_inside(knots, left, right), right, left)
        elif not all(left <= knot <= right for knot in self.given):
            raise ValueError(
                f"{self.text} has a knot outside {left:g} to {right:g}. Remove it, or widen Boundary.knots."
            )
        return [left, right, *(self.given or knots)]

    def accepts(self, constants: list[float]) -> bool:
        if len(constants) != 2 + self.inner or not all(map(math.isfinite, constants)):
            return False
        return constants[0] < constants[1] and sorted(constants) == [
            constants[0],
            *constants[2:],
            constants[1],
        ]

    def basis(self, constants: list[float]) -> _Splines:
        """Of x times `_unit`. One that is 0 throughout, as where a knot lies on the boundary, stays."""
        left, right, *knots = np.multiply(constants, _unit(constants)).tolist()
        order, inner = self.degree + 1, [knot for knot in knots if left < knot < right]
        columns = np.eye(len(inner) + order, len(knots) + order, knots.count(left))
        return _Splines(np.array([left] * order + inner + [right] * order), columns.T[self.first :])

    def apply(self, scope: Scope) -> Value:
        constants = scope.learned[self.text]
        return self.basis(constants)(np.multiply(scope.numbers(self.x), _unit(constants), dtype=float))


class NaturalSplines(BSplines):
    """The cubic B-splines' combinations that do not bend at the boundary. They are straight past it."""

    names = ("ns",)
    options: ClassVar[Options] = {"df": None, "knots": None, "intercept": False, "Boundary.knots": None}
    constraints = 2

    def apply(self, scope: Scope) -> Value:
        constants = scope.learned[self.text]
        basis, x = self.basis(constants), np.multiply(scope.numbers(self.x), _unit(constants), dtype=float)
        ends = basis.knots[[0, -1]]
        bends = basis.derivatives().derivatives()(ends).T + 0.0
        spline = basis._replace(C=np.linalg.qr(bends, mode="complete")[0][:, 2:].T @ basis.C)
        inside = np.clip(x, ends[0], ends[1])
        values = spline(inside)
        if len(rows := np.flatnonzero(abs(x - inside) > 0)):
            values[rows] += spline.derivatives()(inside[rows]) * (x - inside)[rows, None]
        return values


def _unit(constants: list[float]) -> float:
    """A power of two that keeps the knots' differences and the splines' bends in range."""
    return math.ldexp(1.0, min(1000, -math.frexp(max(map(abs, constants)))[1]))


def _inside(knots: list[float], end: float, other_end: float) -> list[float]:
    """As in R, a quantile that falls on the boundary moves an eighth of the way to the nearest other knot."""
    nearest = min((knot for knot in (*knots, other_end) if knot != end), key=lambda knot: abs(knot - end))
    return [knot + (nearest - end) / 8 if knot == end else knot for knot in knots]
