"""What a function looks like around a point, measured without assuming any units.

The yardstick is the function's own rounding noise. A step is the right size when it changes the function by
a fixed multiple of that noise: enough to trust the difference, and still local.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

EPS = 2.0**-52
SIGNAL = 1e3  # a step's second difference over the noise, so curvatures have three digits
MAX_STRETCH = 1e6  # a valley still level after this many axis steps is a singular direction
MAX_DENSE = 100  # conjugate directions cost O(n^2) evaluations, so larger problems keep the axes


class Objective:
    """`sign * fn`, inf where undefined or out of bounds, remembering the lowest point it was asked about."""

    def __init__(
        self,
        fn: Callable[..., object],
        gr: Callable[..., object] | None,
        kwargs: Mapping[str, object],
        sign: float,
        start: Vector,
        lower: Vector,
        upper: Vector,
    ) -> None:
        self.fn, self.gr, self.kwargs, self.sign = fn, gr, kwargs, sign
        self.lower, self.upper = lower, upper
        self.best, self.lowest, self.calls = self.clip(start), math.inf, 0
        if self(self.best) == math.inf:
            raise ValueError("fn is not finite at the starting par. Start where it is.")

    def clip(self, x: Vector) -> Vector:
        return x.clip(self.lower, self.upper)

    def __call__(self, x: Vector) -> float:
        if not (np.isfinite(x) & (self.lower <= x) & (x <= self.upper)).all():
            return math.inf
        self.calls += 1
        try:
            value = self.sign * _returned("fn", self.fn(x.copy(), **self.kwargs), 1).item()
        except OverflowError:  # how `math` says inf
            return math.inf
        if not math.isfinite(value):
            return math.inf
        if value < self.lowest:
            self.best, self.lowest = x.copy(), value
        return value

    def gradient(self, x: Vector) -> Vector:
        assert self.gr is not None
        return self.sign * _returned("gr", self.gr(x.copy(), **self.kwargs), len(x))

    def difference(self, x: Vector, value: float, step: Vector) -> float:
        """The slope of f a step, from whichever sides are finite."""
        sides = [side for side in (self(x + step) - value, value - self(x - step)) if math.isfinite(side)]
        return sum(sides) / len(sides) if sides else 0.0


def _returned(name: str, result: object, n: int) -> Vector:
    array = np.asarray(result)
    wanted = "one real number" if n == 1 else f"{n} real numbers, one for each parameter"
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} returned {result!r}. Make it return {wanted}.")
    if array.size != n:
        raise ValueError(f"{name} returned {array.size} values. Make it return {wanted}.")
    return array.astype(float).ravel()


@dataclass(frozen=True)
class Line:
    """f(x + t step) is about f(x) + slope t + curve t^2 / 2."""

    step: Vector
    slope: float
    curve: float
    edge: bool  # f is finite only ahead: a bound or a wall lies within one step behind


class Landscape:
    """The noise of `f` at its best point, a step along each axis, and directions that do not interact."""

    def __init__(self, f: Objective, scale: Vector) -> None:
        x = f.best
        self.f, self.x, self.value = f, x, f.lowest
        self.noise = self._noise()
        self.level = SIGNAL * self.noise
        guess = 1e-6 * np.where(x == 0, scale, np.abs(x))
        self.axes: list[Line] = []
        self.widths = np.zeros(len(x))  # 0 where the parameter is fixed or has no effect
        for i in np.flatnonzero(f.lower < f.upper):
            line = self._fit(np.where(np.arange(len(x)) == i, guess, 0.0), longest=1e100)
            if line is not None:
                self.axes.append(line)
                self.widths[i] = abs(line.step[i])

    def _noise(self) -> float:
        """The change in f under the smallest jitter of x that changes it at all."""
        rng = np.random.default_rng(0)
        change, jitter = 0.0, 2 * EPS
        while change == 0 and jitter < 1e-3 and self.x.any():
            points = self.x * (1 + jitter * rng.uniform(-1, 1, (3, len(self.x))))
            changes = [abs(self.f(point) - self.value) for point in self.f.clip(points)]
            change = max(filter(math.isfinite, changes), default=0.0)
            jitter *= 4
        return max(change, EPS * abs(self.value), 1e-300)

    def _line(self, step: Vector) -> Line:
        ahead, behind = self.f(self.x + step) - self.value, self.f(self.x - step) - self.value
        if math.isfinite(ahead + behind):
            return Line(step, (ahead - behind) / 2, ahead + behind, edge=False)
        if math.isfinite(behind):
            step, ahead = -step, behind
        curve = self.f(self.x + 2 * step) - self.value - 2 * ahead
        return Line(step, ahead - curve / 2, curve, edge=True)

    def _fit(self, direction: Vector, longest: float) -> Line | None:
        """The multiple of `direction`, up to `longest`, whose curve is near `level`. None if f is flat."""
        short, long, t = 0.0, math.inf, min(1.0, longest)
        found = None
        for _ in range(100):
            line = self._line(t * direction)
            # The slope's share ends the search on a straight line.
            signal = (abs(line.curve) + 1e-9 * abs(line.slope)) / self.level
            if 1 <= signal <= 8:
                return line
            if signal < 1:
                short, found = t, line
            else:
                long = t
            if short >= longest or long < 1.5 * short:
                break
            # The curve grows as t^2. Aim for a signal of 3, but change t at most 1000 times over.
            growth = math.sqrt(3 / max(signal, 3e-6)) if signal < 3e6 else 1e-3
            t = min(t * growth, longest)
            if not short < t < long:
                t = math.sqrt(short) * math.sqrt(long)
        if found is not None and abs(found.slope) + abs(found.curve) > self.level / 10:
            return found
        return None

    def conjugate(self) -> list[Line]:
        """Gram-Schmidt on the axes, in the inner product of the Hessian. Singular directions are left out."""
        if len(self.axes) > MAX_DENSE:
            return self.axes
        lines: list[Line] = []
        for axis in sorted(self.axes, key=lambda line: line.edge):
            pivots = [line for line in lines if not line.edge and abs(line.curve) > self.level / 2]
            line = self._decouple(axis, pivots) if pivots else axis
            if line is not None:
                lines.append(line)
        return lines

    def _decouple(self, line: Line, pivots: list[Line]) -> Line | None:
        stretch = 1.0
        # Each pass has three digits, so a narrow valley takes several.
        for _ in range(5):
            step = line.step
            ahead = self.value + line.slope + line.curve / 2
            for pivot in pivots:
                mixed = self.f(self.x + line.step + pivot.step) - ahead - pivot.slope - pivot.curve / 2
                if math.isfinite(mixed):
                    step = step - mixed / pivot.curve * pivot.step
            fitted = self._fit(step, longest=MAX_STRETCH / stretch)
            if fitted is None:
                return None
            growth = np.abs(fitted.step).max() / np.abs(step).max()
            line, stretch = fitted, stretch * growth
            if growth < 5 and abs(line.curve) >= self.level:
                return line
        # With no curve, a slope that may have leaked in from the pivots would send x far along a level floor.
        leak = sum(abs(pivot.slope) for pivot in pivots) / 10
        return line if abs(line.curve) >= self.level or abs(line.slope) > leak else None

    def stiffness(self, lines: list[Line]) -> Vector:
        """Curvatures that are safe to divide by."""
        return np.maximum([abs(line.curve) for line in lines], self.level / 100)

    def walk(self, lines: list[Line]) -> float:
        """Go along Newton's direction while f falls. Return how far, in steps of curvature `level`."""
        stiffness = self.stiffness(lines)
        newton = -np.array([line.slope for line in lines]) / stiffness
        for i, line in enumerate(lines):
            if line.edge and line.slope > 0:
                newton[i] = 0
                self._descend(-line.step, 1.0)
            elif line.curve < -self.level / 2:
                # The slope is 0 on a saddle, and either side leads down.
                newton[i] = math.copysign(max(abs(newton[i]), 1), newton[i])
        length = float(np.linalg.norm(newton * np.sqrt(stiffness / self.level)))
        if not 0 < length < math.inf:
            return 1.0
        # Short steps first keep to this basin, and a power of 4 lands on the full step.
        first = 4.0 ** -max(0, math.floor(math.log(length, 4)))
        full_step = newton @ np.array([line.step for line in lines])
        return max(1.0, length * self._descend(full_step, first))

    def _descend(self, step: Vector, t: float) -> float:
        """The multiple of `step` up to which f falls, trying t, 4t, 16t and so on within the bounds."""
        room = np.where(step > 0, self.f.upper, self.f.lower) - self.x
        limit = np.min(room[step != 0] / step[step != 0], initial=math.inf)
        reached, lowest = 0.0, self.value
        while reached < limit:
            t = min(t, limit)
            value = self.f(self.f.clip(self.x + t * step))
            if value > lowest + self.noise or (t >= 1 and value >= lowest):
                break
            reached, lowest, t = t, min(value, lowest), 4 * t
        return reached

    def walled(self) -> bool:
        """Whether f stops being finite within a step, with no bound to explain it."""
        behind = (self.x - line.step for line in self.axes if line.edge)
        return any(np.all((self.f.lower <= point) & (point <= self.f.upper)) for point in behind)

    def smooth(self) -> bool:
        """Whether derivatives tell the whole story: every free parameter matters, and there is no kink."""
        if len(self.axes) < np.count_nonzero(self.f.lower < self.f.upper):
            return False
        # Four times the step has 16 times the curve on a parabola, and 4 times on a kink.
        curved = (line for line in self.axes if line.curve > self.level / 2)
        return not any(self._line(4 * line.step).curve < 10 * line.curve for line in curved)

    def hessian(self, steps: Vector | None) -> Vector:
        """Central differences of the gradient, or else of f, shifted to stay inside the bounds."""
        gradient = self.f.gradient if self.f.gr else None
        if steps is None:
            # Second differences need longer steps than first ones, and both must outgrow the rounding of x.
            used = self.widths > 0
            least = 1.0 if gradient else 100.0
            stretch = np.max(1e-9 * np.abs(self.x[used]) / self.widths[used], initial=least)
            steps = np.where(used, stretch * self.widths, 1e-4 * np.maximum(np.abs(self.x), 1))
        steps = np.minimum(steps, (self.f.upper - self.f.lower) / 4)
        x = self.x.clip(self.f.lower + 2 * steps, self.f.upper - 2 * steps)
        steps = (x + steps) - x
        moves = np.diag(steps)
        if gradient:
            H = np.array([gradient(x + move) - gradient(x - move) for move in moves]) / (2 * steps[:, None])
            return (H + H.T) / 2
        H = np.empty_like(moves)
        for i, j in zip(*np.triu_indices(len(x)), strict=True):
            corners = (x + a * moves[i] + b * moves[j] for a in (1, -1) for b in (1, -1))
            pp, pm, mp, mm = (self.f(self.f.clip(corner)) for corner in corners)
            H[i, j] = H[j, i] = ((pp - pm) - (mp - mm)) / (2 * steps[i]) / (2 * steps[j])
        return H
