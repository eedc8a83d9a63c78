"""The pass in which a Design learns its columns' kinds and its factors' levels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from fastreg.data.columns import FACTOR_KINDS, Chunk, kind_of
from fastreg.data.schema import MAX_COLUMNS
from fastreg.formula.collation import alphabetical
from fastreg.formula.design import Design
from fastreg.formula.encoding import complete_rows
from fastreg.formula.errors import TooFewValuesError, too_wide
from fastreg.formula.functions import bind, class_of
from fastreg.formula.gaps import count_gaps, first_row_is_complete, no_complete_row
from fastreg.formula.learning import Scan
from fastreg.formula.levels import Found, look_alikes, present_levels
from fastreg.formula.numerals import is_mostly_numerals, numerals_caution, stray_complaint
from fastreg.formula.syntax import Call, Node, deparse, names_in, walk

_MAX_LEVELS = MAX_COLUMNS + 1


class _TooManyLevels(Exception):
    """Ends a pass early. Its arguments are the factor's name, and the levels found so far."""


@dataclass
class _Survey:
    """What some rows hold."""

    rows: int
    kinds: dict[str, str]  # by column, unless it has no values
    factors: dict[str, Found] = field(default_factory=dict)  # in the complete rows
    gaps: Counter[str] | None = None  # counted only if there is no complete row


def with_levels(design: Design, scan: Scan, *, is_sample: bool = False) -> Design:
    """The design with its kinds and levels. As in R, a level found only in dropped rows is no level."""
    terms, columns = design.terms, design.columns(observed=True)
    nodes = dict(zip(terms.variable_names, terms.variables, strict=True))
    try:
        survey = scan(columns, partial(_survey, design), _merge)
    except _TooManyLevels as error:
        name, found = error.args
        if is_mostly_numerals(nodes[name], found):
            complaint = stray_complaint(design, scan, nodes[name], found.present)
            if complaint:
                raise ValueError(complaint) from None
        raise too_wide(name) from None
    if design.subset is not None and not survey.rows:
        raise TooFewValuesError(
            f"subset={design.subset!r} is true in no row. Check its values' spelling and range."
        )
    empty = [name for name in columns if name not in survey.kinds]
    if survey.gaps is not None or (empty and is_sample):
        raise no_complete_row(survey.rows, empty, survey.gaps or Counter())
    for name in {*design.keys, *design.by} - {
        *names_in(*terms.variables, *terms.responses),
        *terms.key_columns,
        *names_in(*design.extras.values()),
    }:
        survey.kinds.pop(name, None)  # any labels will do
    cautions = list(terms.cautions)
    for name, found in survey.factors.items():
        if is_mostly_numerals(nodes[name], found):
            if complaint := stray_complaint(design, scan, nodes[name], found.present):
                raise TooFewValuesError(complaint)  # words may yet prevail, if these rows are a sample
            if caution := numerals_caution(nodes[name], found.present):
                cautions.append(caution)
        if alike := look_alikes(found.present):
            cautions.append(
                f"The factor {name!r} has levels that differ only in case or in their encoding: "
                f"{alike[0]!a} and {alike[1]!a}. They count as two. If they are one, spell them alike."
            )
    levels = {name: _ordered(name, nodes[name], found) for name, found in survey.factors.items()}
    return design.completed(survey.kinds, levels, cautions)


def with_more_levels(design: Design, scan: Scan) -> Design:
    """The levels that it has keep their places."""
    try:
        found = scan(design.columns(observed=True), partial(_survey, design), _merge).factors
    except _TooManyLevels as error:
        raise too_wide(error.args[0]) from None
    levels = {
        name: list(dict.fromkeys([*known, *(_sorted(found[name]) if name in found else ())]))
        for name, known in design.levels.items()
    }
    return design if levels == design.levels else design.completed(design.kinds, levels, [])


def _survey(design: Design, chunk: Chunk) -> _Survey:
    scope, terms = design.scope(chunk), design.terms
    kinds = {name: kind for name, column in chunk.columns.items() if (kind := kind_of(column))}
    survey = _Survey(chunk.rows, kinds)
    values = [scope.variable(node) for node in terms.variables]
    factors = {
        name: value
        for name, value in zip(terms.variable_names, values, strict=True)
        if kind_of(value) in (*FACTOR_KINDS, "logical")
    }
    (Y, weights), keys = design.observations(scope), design.key_columns(observed=True)
    extras = [*([] if weights is None else [weights]), *(chunk.columns[name] for name in keys)]
    needed = [*values, *Y, *map(scope.numbers, terms.offsets), *extras]
    if not factors and chunk.rows and first_row_is_complete(needed):
        return survey
    complete = complete_rows(needed, chunk.rows)
    if not complete.any():
        names = [deparse(node) for node in (*terms.variables, *terms.responses, *terms.offsets)]
        names += [name for name in (design.weights, *keys) if name is not None]
        survey.gaps = count_gaps(names, needed)
    for name, value in factors.items():
        survey.factors[name] = _within_limit(name, present_levels(value, complete))
    return survey


def _merge(total: _Survey, more: _Survey) -> _Survey:
    total.rows += more.rows
    total.kinds = more.kinds | total.kinds
    total.gaps = None if total.gaps is None or more.gaps is None else total.gaps + more.gaps
    for name, found in more.factors.items():
        known = total.factors.setdefault(name, Found({}, []))
        known.absorb(found)
        _within_limit(name, known)
    return total


def _within_limit(name: str, found: Found) -> Found:
    if len(found.present) > _MAX_LEVELS:
        raise _TooManyLevels(name, found)
    return found


def _sorted(found: Found) -> list[str]:
    if found.declared:
        return found.in_declared_order()
    if any(isinstance(value, str) for value in found.present.values()):
        return sorted(found.present, key=alphabetical)
    return sorted(found.present, key=found.present.__getitem__)  # type: ignore[arg-type]


def _ordered(name: str, node: Node, found: Found) -> list[str]:
    """A factor's levels, the reference first."""
    levels = _sorted(found)
    if len(levels) < 2:
        has = f"only the level {levels[0]!r}" if levels else "no level"
        raise TooFewValuesError(
            f"The factor {name!r} has {has} in the complete rows, and needs two. Leave it out."
        )
    for part in walk(node):
        if isinstance(part, Call) and class_of(part).makes_factor:
            levels = bind(part).reorder(levels)
    return levels
