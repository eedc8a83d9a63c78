"""Powers of a column, raw or orthonormal."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastreg.formula.functions.base import Function, Learning, Options, Value
from fastreg.formula.functions.powers import measure_powers
from fastreg.formula.syntax import Call

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope

MAX_DEGREE = 25


class Poly(Function):
    """Orthonormal polynomials in z = (x - centre) / unit, by their three-term recurrence.

    The constants are the centre, the unit, the constant polynomial, and then each step's centre and length.
    """

    names = ("poly",)
    options: ClassVar[Options] = {"degree": 1.0, "raw": False}
    is_basis = True
    can_learn = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        degree = self.chosen["degree"]
        if not isinstance(degree, float) or not degree.is_integer() or not 1 <= degree <= MAX_DEGREE:
            raise ValueError(f"formula has {self.text}. Give a whole degree from 1 to {MAX_DEGREE}.")
        self.degree, self.raw = int(degree), bool(self.chosen["raw"])

    def suffixes(self) -> list[str] | None:
        return [str(power) for power in range(1, self.degree + 1)] if self.degree > 1 else None

    def learns(self) -> bool:
        return not self.raw

    def learn(self) -> Learning[list[float]]:
        """The recurrence follows from the R of [1, z, z^2, ...]; see Golub and Welsch (1969)."""
        x = yield from measure_powers(self.text)
        root = x.rows**0.5
        unit = x.norm / root or 1.0
        z = yield from measure_powers(self.text, self.degree, x.mean, unit)
        if not z.independent:
            raise ValueError(f"{self.text} needs more distinct values than its degree. Lower the degree.")
        diagonal = np.append(root, np.diag(z.R))
        ratios = np.append(z.mean, np.diag(z.R, 1) / diagonal[1:-1])
        steps = np.column_stack([np.diff(ratios, prepend=0), diagonal[1:] / diagonal[:-1]])
        return [x.mean, unit, 1 / root, *steps.ravel().tolist()]

    def accepts(self, constants: list[float]) -> bool:
        return len(constants) == 3 + 2 * self.degree

    def apply(self, scope: Scope) -> Value:
        x = scope.numbers(self.x).astype(float, copy=False)
        if self.raw:
            return np.array([x**power for power in range(1, self.degree + 1)]).T
        centre, unit, constant, *steps = scope.learned[self.text]
        z, basis = (x - centre) / unit, np.empty((self.degree, scope.rows))
        earlier, current, earlier_length = 0.0, constant, 0.0
        for j, (step_centre, length) in enumerate(zip(steps[::2], steps[1::2], strict=True)):
            basis[j] = ((z - step_centre) * current - earlier_length * earlier) / length
            earlier, current, earlier_length = current, basis[j], length
        return basis.T

    def only_changes_units(self) -> bool:
        return self.degree == 1
