"""R's `optim` on SciPy's minimisers.

SciPy's tolerances are absolute, so it is only ever shown a problem of unit size. Each round surveys the
function at the best point so far, walks along Newton's direction to learn how far there is to go, and runs
the method in those units. The search has converged when a whole fresh round gains nothing.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastreg.minimise.landscape import EPS, MAX_DENSE, Landscape, Line, Objective, Vector
from fastreg.support.checks import check_number

METHODS = ("Nelder-Mead", "BFGS", "CG", "L-BFGS-B")
# R's codes for how a search ended. It has two for a wall, where fn stops being finite.
_CONVERGED, _OUT_OF_ITERATIONS, _SIMPLEX_AT_WALL, _WRONG_GRADIENT, _GRADIENT_AT_WALL = 0, 1, 10, 51, 52


class Counts(NamedTuple):
    """Calls of `fn`, all included, and gradients by `gr` or by differences (None for Nelder-Mead)."""

    function: int
    gradient: int | None


@dataclass(frozen=True, eq=False)
class OptimResult:
    """The best point found. `value` and `hessian` are in the units and sign of `fn`.

    `convergence` is 0 for success, 1 if `maxit` ran out, and 51 if `gr` contradicts `fn`. It is 10
    (Nelder-Mead) or 52 (the other methods) if the search ended where `fn` stops being finite.
    """

    par: Vector
    value: float
    counts: Counts
    convergence: int
    message: str
    hessian: Vector | None = None


def optim(
    par: ArrayLike,
    fn: Callable[..., Any],
    gr: Callable[..., Any] | None = None,
    *,
    method: str = "Nelder-Mead",
    lower: ArrayLike = -math.inf,
    upper: ArrayLike = math.inf,
    maxit: int | None = None,
    reltol: float = 1e-12,
    abstol: float = -math.inf,
    parscale: ArrayLike = 1.0,
    fnscale: float = 1.0,
    ndeps: ArrayLike | None = None,
    hessian: bool = False,
    **kwargs: Any,
) -> OptimResult:
    """Minimise `fn(par, **kwargs)`, starting from `par`.

    fn : returns one number, which may be NaN or inf anywhere but at the start.
    gr : returns the gradient. Without it, methods that need one use central differences.
    method : "Nelder-Mead", "BFGS", "CG" or "L-BFGS-B".
    lower, upper : bounds, which `fn` is never called outside. They switch to "L-BFGS-B" with a warning.
    maxit : iterations over all restarts. By default 5000 a parameter for Nelder-Mead, and otherwise 5000.
    reltol : stop when a restart gains less than this share of both `|fn|` and its fall since the start.
    abstol : stop once `fn / fnscale` is this low.
    parscale : typical sizes of the parameters. Only a hint, since scales are measured.
    fnscale : `fn / fnscale` is minimised, so a negative value maximises.
    ndeps : steps for differences, in units of `parscale`. By default they are measured.
    hessian : also return the second derivatives of `fn` at the result.
    """
    if "control" in kwargs:
        raise TypeError("optim has no control argument. Pass its entries as keywords: optim(..., maxit=200).")
    check_method(method)
    if not callable(fn):
        raise TypeError(f"fn is {fn!r}. Pass the function itself: optim(par, fn).")
    if gr is not None and not callable(gr):
        raise TypeError(f"gr is {gr!r}. Pass a function or None, and give other arguments by keyword.")
    start = _vector("par", par, None, np.isfinite, "finite")
    n = len(start)
    low = _vector("lower", lower, n, lambda v: v < math.inf, "finite, or -inf for no bound")
    high = _vector("upper", upper, n, lambda v: (v >= low) & (v > -math.inf), "at least lower")
    scale = _vector("parscale", parscale, n, _positive, "positive and finite")
    steps = None if ndeps is None else scale * _vector("ndeps", ndeps, n, _positive, "positive and finite")
    reltol = check_number("reltol", reltol, lambda v: 0 <= v < math.inf, "a finite number, 0 or more")
    abstol = check_number("abstol", abstol, lambda v: v < math.inf, "a finite number, or -inf for no target")
    fnscale = check_number(
        "fnscale", fnscale, lambda v: 0 < abs(v) < math.inf, "a finite number other than 0"
    )
    bounded = bool(np.isfinite([low, high]).any())
    if bounded and method != "L-BFGS-B":
        warnings.warn(f"{method} cannot keep to bounds, so method='L-BFGS-B' is used instead.", stacklevel=2)
        method = "L-BFGS-B"
    if maxit is None:
        maxit = 5000 * n if method == "Nelder-Mead" else 5000
    maxit = int(
        check_number("maxit", maxit, lambda v: v >= 0 and v.is_integer(), "a whole number, 0 or more")
    )

    # The size of fnscale matters only to abstol, and leaving it out keeps `value` exact.
    sign = math.copysign(1, fnscale)
    # Probes may well overflow or leave the domain of fn. That is handled, so it is not worth a warning.
    with np.errstate(all="ignore"):
        f = Objective(fn, gr, kwargs, sign, start, low, high)
        search = Search(f, method, maxit, scale, steps)
        convergence, message = search.run(reltol, abstol * abs(fnscale))
        best, value = f.best, sign * f.lowest
        H = sign * Landscape(f, scale).hessian(steps) if hessian else None
    counts = Counts(f.calls, None if method == "Nelder-Mead" else search.gradients)
    return OptimResult(best.copy(), value, counts, convergence, message, H)


class Search:
    """Restarts of one method, which share a budget of iterations."""

    def __init__(self, f: Objective, method: str, maxit: int, scale: Vector, steps: Vector | None) -> None:
        self.f, self.method, self.maxit, self.scale, self.steps = f, method, maxit, scale, steps
        self.left, self.gradients = maxit, 0

    def run(self, reltol: float, target: float) -> tuple[int, str]:
        f = self.f
        initial, size = f.lowest, np.abs(f.best)
        while f.lowest > target:
            if self.left <= 0:
                return _OUT_OF_ITERATIONS, f"Stopped at maxit={self.maxit} before converging. Raise maxit."
            here = Landscape(f, self.scale)
            at_start = self.left == self.maxit
            if at_start and f.gr and self.method != "Nelder-Mead" and self._wrong_gr(here):
                message = "gr does not match the slope of fn at the start. Correct it, or leave it out."
                return _WRONG_GRADIENT, message
            self._round(here)
            size = np.maximum(size, np.abs(f.best))
            # |f| alone would be lax under a large constant, and the fall alone after a distant start.
            tolerance = max(4 * here.noise, reltol * min(abs(f.lowest), initial - f.lowest))
            # Towards f = 0 at x = 0 the relative gains never end, so the distance moved counts too.
            if here.value - f.lowest > tolerance and np.any(np.abs(f.best - here.x) > EPS * size):
                continue
            walled = here.walled()
            if len(size) <= MAX_DENSE and (walled or not here.smooth()):
                before = f.lowest
                self._look_around(np.where(size > 0, size, self.scale))
                if before - f.lowest > max(tolerance, EPS * (initial - f.lowest)):
                    continue
            if self.left <= 0:
                continue
            if walled:
                code = _SIMPLEX_AT_WALL if self.method == "Nelder-Mead" else _GRADIENT_AT_WALL
                return code, (
                    "fn is not finite right beside par, so this may be no minimum. "
                    "Check that fn has one, or give lower and upper."
                )
            return _CONVERGED, "Converged: a restart found nothing better."
        return _CONVERGED, "Converged: fn reached abstol."

    def _wrong_gr(self, here: Landscape) -> bool:
        gradient = self.f.gradient(here.x)
        self.gradients += 1
        if np.isnan(gradient).any():
            raise ValueError("gr is NaN at the starting par. Start elsewhere, or leave gr out.")
        # Only a slope far above the curve is sure to be neither noise nor a kink.
        steep = (line for line in here.axes if abs(line.slope) > 1e3 * here.level)
        return any(np.nansum(gradient * line.step) / line.slope <= 0 for line in steep)

    def _round(self, here: Landscape) -> None:
        """Run the method where the Hessian is about the identity and the minimum about 1 away."""
        if not here.axes:
            return
        f = self.f
        lines = here.conjugate()
        radius = here.walk(lines)
        bounded = np.isfinite([f.lower, f.upper]).any()
        if bounded:
            lines = here.axes  # only these keep a box a box
        stretch = radius * np.sqrt(here.level / here.stiffness(lines))
        basis = np.array([line.step for line in lines]) * stretch[:, None]
        bounds = None
        if bounded:
            used = here.widths > 0
            # Widened a little, so that clipping puts par exactly on a bound despite rounding.
            room = (1 + 4 * EPS) * (np.array([f.lower, f.upper]) - here.x)
            bounds = np.sort(room[:, used] / basis.sum(axis=0)[used], axis=0).T
        if self.method == "Nelder-Mead":
            self._simplex(here.x, basis, max(1e-4, 0.03 / radius))
            return
        unit = max(math.hypot(*(stretch * [line.slope for line in lines])), radius * here.level)

        def scaled(z: Vector) -> tuple[float, Vector]:
            x = f.clip(here.x + z @ basis)
            value = f(x)
            if value == math.inf:
                return 10.0, np.zeros_like(z)  # line searches back away from a high value, but not from inf
            slopes = self._slopes(x, value, lines) * stretch / unit
            return (value - here.value) / unit, np.where(np.isfinite(slopes), slopes, 0.0)

        options: dict[str, object] = {"gtol": max(1e-8, 10 * radius * here.noise / unit)}
        if self.method == "L-BFGS-B":
            options |= {"ftol": here.noise / unit, "maxfun": math.inf}
        self._scipy(scaled, len(lines), self.method, 50 + 10 * len(lines), options, jac=True, bounds=bounds)

    def _slopes(self, x: Vector, value: float, lines: list[Line]) -> Vector:
        f = self.f
        self.gradients += 1
        if f.gr:
            gradient = f.gradient(x)
        elif self.steps is not None:
            gradient = np.array([f.difference(x, value, step) for step in np.diag(self.steps)]) / self.steps
        else:
            return np.array([f.difference(x, value, line.step) for line in lines])
        return np.array([line.step @ gradient for line in lines])

    def _look_around(self, size: Vector) -> None:
        """Wide simplexes, for kinks, walls and plateaus, where derivatives say nothing of the way down."""
        rng = np.random.default_rng(self.left)
        for _ in range(3):
            # A simplex can collapse on a ridge, but seldom at several random angles.
            rotation = np.linalg.qr(rng.normal(size=(len(size), len(size))))[0]
            self._simplex(self.f.best, 0.1 * rotation * size, 1e-10)

    def _simplex(self, x: Vector, basis: Vector, tolerance: float) -> None:
        n = len(basis)
        simplex = np.vstack([np.zeros(n), np.eye(n)])
        options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": math.inf, "adaptive": n > 2}
        self._scipy(lambda z: self.f(self.f.clip(x + z @ basis)), n, "Nelder-Mead", 200 * n, options)

    def _scipy(
        self,
        fun: Callable[[Vector], float | tuple[float, Vector]],
        n: int,
        method: str,
        most: int,
        options: dict[str, object],
        *,
        jac: bool = False,
        bounds: Vector | None = None,
    ) -> None:
        """One run from 0, cut off after `most` iterations because the survey goes stale."""
        from scipy.optimize import minimize

        if self.left > 0:
            options = options | {"maxiter": min(most, self.left)}
            result = minimize(fun, np.zeros(n), method=method, jac=jac, bounds=bounds, options=options)
            # A stand-in simplex takes many more iterations than a gradient method's budget is meant for.
            self.left -= max(1, result.nit) if method == self.method else 1


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method is {method!r}. Use one of {', '.join(map(repr, METHODS))}.")


def _positive(values: Vector) -> NDArray[np.bool_]:
    return np.isfinite(values) & (values > 0)


def _vector(
    name: str, value: ArrayLike, n: int | None, valid: Callable[[Vector], NDArray[np.bool_]], wanted: str
) -> Vector:
    """A new float64 vector. Where the length `n` is known, one number stands for all."""
    try:
        array = np.atleast_1d(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}. Pass a real number or a flat list of them.") from None
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}. Pass a flat list of at least one number.")
    if n is not None:
        if array.size not in (1, n):
            raise ValueError(f"{name} has {array.size} values, but par has {n}. Pass one, or one for each.")
        array = np.resize(array, n)
    if not valid(array).all():
        i = np.argmin(valid(array))
        raise ValueError(f"{name}[{i}] is {array[i]}. Make it {wanted}.")
    return array
