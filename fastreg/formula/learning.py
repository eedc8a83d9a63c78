"""The passes in which a formula's functions learn their constants."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

from fastreg.data.columns import Chunk
from fastreg.data.source import Result
from fastreg.formula.design import Design
from fastreg.formula.functions.base import Function, Learning, Pass
from fastreg.formula.syntax import Call, deparse, names_in, walk


class Scan(Protocol):
    """A fold over a table's chunks, reading only the named columns."""

    def __call__(
        self, columns: list[str], fn: Callable[[Chunk], Result], merge: Callable[[Result, Result], Result]
    ) -> Result: ...


def learn_constants(design: Design, scan: Scan) -> None:
    """Fill in `design.learned`. As in R, all rows count, whatever other columns they miss."""
    waiting = design.learners()
    while waiting:
        innermost = [function for function in waiting.values() if not _depends_on(function, waiting)]
        _learn_together(design, scan, innermost)
        for function in innermost:
            del waiting[function.text]


def _depends_on(function: Function, others: dict[str, Function]) -> bool:
    parts = (part for operand in function.operands for part in walk(operand))
    return any(isinstance(part, Call) and deparse(part) in others for part in parts)


def _learn_together(design: Design, scan: Scan, functions: list[Function]) -> None:
    """Each scan serves the next pass of every function that still wants one."""
    running: dict[Function, Learning[list[float]]] = {function: function.learn() for function in functions}
    totals: dict[Function, object] = dict.fromkeys(functions)
    while True:
        wanted: dict[Function, Pass] = {}
        for function, total in totals.items():
            try:
                wanted[function] = running[function].send(total)
            except StopIteration as finished:
                design.learned[function.text] = finished.value
        if not wanted:
            return
        # A function of constants alone still needs a column to count the rows by.
        columns = names_in(*(function.call for function in wanted)) or design.columns(observed=True)[:1]
        results = scan(columns, partial(_measure, design, wanted), partial(_merge, list(wanted.values())))
        totals = dict(zip(wanted, results, strict=True))


def _measure(design: Design, wanted: dict[Function, Pass], chunk: Chunk) -> list[object]:
    scope = design.scope(chunk)
    return [
        each.measure(scope.numbers(function.x).astype(float, copy=False), chunk)
        for function, each in wanted.items()
    ]


def _merge(passes: list[Pass], totals: list[object], more: list[object]) -> list[object]:
    return [each.merge(total, part) for each, total, part in zip(passes, totals, more, strict=True)]
