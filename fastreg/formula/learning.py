"""What a Design learns from the data: kinds, levels, and the constants of poly() and scale()."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastreg.data.batch import Batch, Schema
from fastreg.data.columns import FACTOR_KINDS, LOGICAL_LEVELS, Chunk, Labels, as_labels, kind_of
from fastreg.formula.design import Design, complete_rows, learning_calls, too_wide
from fastreg.formula.evaluate import FACTOR_FUNCTIONS, bind, degree_of
from fastreg.formula.syntax import Call, Node, deparse, names_in, value_text, walk
from fastreg.formula.terms import MAX_DESIGN_COLUMNS
from fastreg.sums.accumulate import sum_batch
from fastreg.sums.factor import RANK_TOL, Factor, eliminate
from fastreg.sums.sums import Moments, absorb_each
from fastreg.support.messages import listing

Result = TypeVar("Result")


class TooFewValuesError(ValueError):
    """The rows looked at are not enough to make a design from."""


class Scan(Protocol):
    """A fold over a table's chunks, reading only the named columns."""

    def __call__(
        self, columns: list[str], fn: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result]
    ) -> Result: ...


def learn_constants(design: Design, scan: Scan) -> None:
    """Fill in `design.learned`. As in R, all rows count, whatever other columns they miss."""
    waiting = learning_calls(design.terms)
    while waiting:
        inner_first = {
            text: call
            for text, call in waiting.items()
            if not any(isinstance(part, Call) and deparse(part) in waiting for part in walk(bind(call)["x"]))
        }
        factors = _powers(design, scan, [(call, 0.0, 1.0, 1) for call in inner_first.values()])
        polynomials = []
        for (text, call), factor in zip(inner_first.items(), factors, strict=True):
            del waiting[text]
            if call.function == "scale":
                design.learned[text] = _scale_constants(call, factor)
            else:
                spread = float(factor.norms[0]) / factor.moments.nobs**0.5
                polynomials.append((call, float(factor.moments.means[0]), spread or 1.0, degree_of(call)))
        for (call, *units, _), factor in zip(polynomials, _powers(design, scan, polynomials), strict=True):
            design.learned[deparse(call)] = [*units, *_recurrence(call, factor)]


def _powers(design: Design, scan: Scan, wanted: list[tuple[Call, float, float, int]]) -> list[Factor]:
    """For each (call, centre, scale, degree), the factor of the powers of its standardised argument."""
    if not wanted:
        return []
    columns = names_in(*(call for call, *_ in wanted)) or design.columns(True)[:1]
    sums = scan(columns, partial(_sum_powers, design, wanted), absorb_each)
    for (call, *_), moments in zip(wanted, sums, strict=True):
        if moments.nobs < 2:
            raise ValueError(f"{deparse(call)} needs two or more values that are not missing.")
    return [eliminate(moments, True, 0.0, RANK_TOL, True) for moments in sums]


def _sum_powers(design: Design, wanted: list[tuple[Call, float, float, int]], chunk: Chunk) -> list[Moments]:
    scope, result = design.scope(chunk), []
    for call, centre, scale, degree in wanted:
        z = (scope.numbers(bind(call)["x"]).astype(float, copy=False) - centre) / scale
        schema = Schema(degree, 0, names=(deparse(call),) * degree)
        powers = np.cumprod(np.broadcast_to(z, (degree, len(z))), axis=0).T
        batch = Batch(schema, chunk.rows, (powers,), drop=True, start=chunk.start, locate=chunk.locate)
        result.append(sum_batch(batch, True))
    return result


def _scale_constants(call: Call, factor: Factor) -> list[float]:
    arguments, mean, count = bind(call), float(factor.moments.means[0]), factor.moments.nobs
    centre, scale = arguments["center"], arguments["scale"]
    if not isinstance(centre, float | bool) or not isinstance(scale, float | bool):
        raise ValueError(f"formula has {deparse(call)}. Give center and scale as TRUE, FALSE or numbers.")
    centre = mean if centre is True else float(centre)
    if isinstance(scale, bool):
        scale = (
            float(np.hypot(factor.norms[0], (mean - centre) * count**0.5)) / (count - 1) ** 0.5
            if scale
            else 1.0
        )
    if scale == 0:
        raise ValueError(
            f"{deparse(call)} would divide by zero, as its values are all the same. Leave it out."
        )
    return [centre, scale]


def _recurrence(call: Call, factor: Factor) -> list[float]:
    """The constant polynomial, then each step's centre and length, from the R of [1, z, z^2, ...].

    Golub and Welsch (1969) give the relation.
    """
    if factor.aliased.any():
        raise ValueError(f"{deparse(call)} needs more distinct values than its degree. Lower the degree.")
    root = factor.moments.nobs**0.5
    diagonal = np.append(root, np.diag(factor.R))
    ratios = np.append(factor.moments.means[0], np.diag(factor.R, 1) / diagonal[1:-1])
    steps = np.column_stack([np.diff(ratios, prepend=0), diagonal[1:] / diagonal[:-1]])
    return [1 / root, *steps.ravel().tolist()]


class _Seen(NamedTuple):
    """A factor's levels by their text: those in complete rows, and the declared order of all."""

    present: dict[str, Any]
    order: dict[str, None]


_Survey = tuple[dict[str, str], dict[str, _Seen]]


def with_levels(design: Design, scan: Scan) -> Design:
    """The design with its kinds and levels. As in R, a level found only in dropped rows is no level."""
    kinds, seen = scan(design.columns(True), partial(_survey, design), _merge_surveys)
    empty = [name for name in design.columns(True) if name not in kinds]
    if empty:
        everywhere = "The data has no rows." if not kinds else ""
        raise TooFewValuesError(
            everywhere or f"Column {empty[0]!r} has no values, so no row is left. Leave it out."
        )
    if design.cluster not in names_in(*design.terms.variables):
        kinds.pop(design.cluster or "", None)  # any labels will do
    nodes = dict(zip(design.terms.variable_names, design.terms.variables, strict=True))
    levels = {name: _ordered(name, nodes[name], found) for name, found in seen.items()}
    return dataclasses.replace(design, kinds=kinds, levels=levels)


def _survey(design: Design, chunk: Chunk) -> _Survey:
    scope, terms = design.scope(chunk), design.terms
    kinds = {name: kind for name, column in chunk.columns.items() if (kind := kind_of(column))}
    values = [scope.variable(node) for node in terms.variables]
    factors = {
        name: as_labels(value)
        for name, value in zip(terms.variable_names, values, strict=True)
        if kind_of(value) in (*FACTOR_KINDS, "logical")
    }
    if not factors:
        return kinds, {}
    Y, *others = design.observed(scope)
    complete = complete_rows([*values, *Y, *others, *map(scope.numbers, terms.offsets)], chunk.rows)
    return kinds, {name: _levels_in(name, labels, complete) for name, labels in factors.items()}


def _levels_in(name: str, labels: Labels, complete: np.ndarray) -> _Seen:
    used = np.flatnonzero(np.bincount(labels.codes[complete]))
    if len(used) > MAX_DESIGN_COLUMNS + 1:
        raise too_wide(name)
    present = LOGICAL_LEVELS if labels.levels is LOGICAL_LEVELS else [labels.levels[code] for code in used]
    order = dict.fromkeys(map(value_text, labels.levels)) if labels.declared else {}
    return _Seen({value_text(level): level for level in present}, order)


def _merge_surveys(total: _Survey, more: _Survey) -> _Survey:
    for name, found in more[1].items():
        known = total[1].setdefault(name, _Seen({}, {}))
        known.present.update(found.present)
        known.order.update(found.order)
        if len(known.present) > MAX_DESIGN_COLUMNS + 1:
            raise too_wide(name)
    return more[0] | total[0], total[1]


def _ordered(name: str, node: Node, seen: _Seen) -> list[str]:
    if seen.order:
        levels = [text for text in seen.order | seen.present if text in seen.present]
    elif any(isinstance(level, str) for level in seen.present.values()):
        levels = sorted(
            seen.present, key=lambda text: (text.casefold(), text.swapcase())
        )  # R in an English locale
    else:
        levels = sorted(seen.present, key=seen.present.__getitem__)
    if len(levels) < 2:
        found = f"only the level {levels[0]!r}" if levels else "no level"
        raise TooFewValuesError(
            f"The factor {name!r} has {found} in the complete rows, and needs two. Leave it out."
        )
    for call in walk(node):
        if isinstance(call, Call) and call.function in FACTOR_FUNCTIONS:
            levels.insert(0, levels.pop(_reference(call, levels)))
    return levels


def _reference(call: Call, levels: list[str]) -> int:
    arguments = bind(call)
    reference, base = arguments.get("ref"), arguments.get("base")
    if call.function == "relevel" and isinstance(reference, float):
        reference, base = None, reference  # R takes a number there as a position
    if base is not None and base in range(1, len(levels) + 1):
        return int(base) - 1
    if base is None and (reference is None or value_text(reference) in levels):
        return 0 if reference is None else levels.index(value_text(reference))
    raise TooFewValuesError(
        f"{deparse(call)} names a reference level that is not in the data. "
        f"Choose from {listing(levels)}, in quotes."
    )
