"""A column's centre and spread."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastreg.formula.functions.base import Function, Learning, Options, Value
from fastreg.formula.functions.powers import measure_powers

if TYPE_CHECKING:
    from fastreg.formula.evaluate import Scope


class Scale(Function):
    """A column less its centre, over its spread. Its constants are the centre and the divisor."""

    names = ("scale",)
    options: ClassVar[Options] = {"center": True, "scale": True}
    can_learn = True

    def learn(self) -> Learning[list[float]]:
        centre, divisor = self.chosen["center"], self.chosen["scale"]
        if not isinstance(centre, float | bool) or not isinstance(divisor, float | bool):
            raise ValueError(f"formula has {self.text}. Give center and scale as TRUE, FALSE or numbers.")
        x = yield from measure_powers(self.text)
        centre = x.mean if centre is True else float(centre)
        if divisor is True:
            norm_about_centre = float(np.hypot(x.norm, (x.mean - centre) * x.rows**0.5))
            divisor = norm_about_centre / (x.rows - 1) ** 0.5
        elif divisor is False:
            divisor = 1.0
        if divisor == 0:
            raise ValueError(
                f"{self.text} would divide by zero, as its values are all the same. Leave it out."
            )
        return [centre, divisor]

    def accepts(self, constants: list[float]) -> bool:
        return len(constants) == 2 and constants[1] != 0

    def apply(self, scope: Scope) -> Value:
        centre, divisor = scope.learned[self.text]
        return (scope.floats(self.x) - centre) / divisor

    def only_changes_units(self) -> bool:
        return True


class Summary(Function):
    """One number for all the rows. Missing values never count, whatever `na.rm` says."""

    names = ("mean", "sd")
    options: ClassVar[Options] = {"na.rm": True}
    can_learn = True

    def learn(self) -> Learning[list[float]]:
        x = yield from measure_powers(self.text)
        return [x.mean if self.call.function == "mean" else x.norm / (x.rows - 1) ** 0.5]

    def accepts(self, constants: list[float]) -> bool:
        return len(constants) == 1

    def apply(self, scope: Scope) -> Value:
        return scope.learned[self.text][0]
