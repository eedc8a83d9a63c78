"""Which terms are one column in other units, and so are rounded as coarsely as that column was."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from fastreg.formula.functions import bind
from fastreg.formula.syntax import Call, Chain, Name, Node, names_in
from fastreg.formula.terms import Terms


class Multiple(NamedTuple):
    """A term that is a constant times a column, or that times factors."""

    term: int
    column: str
    is_plain: bool  # the term is the column itself


def find_multiples(terms: Terms, factors: Container[str]) -> list[Multiple]:
    """Powers and products of columns are not among them: high powers of rounded values are worth keeping."""
    columns = {
        place: _scaled_column(node)
        for place, (node, name) in enumerate(zip(terms.variables, terms.variable_names, strict=True))
        if name not in factors
    }
    multiples = []
    for index, term in enumerate(terms.terms):
        numeric = [columns[place] for place in term if place in columns]
        if len(numeric) == 1 and numeric[0] is not None:
            is_plain = len(term) == 1 and isinstance(terms.variables[term[0]], Name)
            multiples.append(Multiple(index, numeric[0], is_plain))
    return multiples


def _scaled_column(node: Node) -> str | None:
    if isinstance(node, Name):
        return node.name
    if isinstance(node, Call):
        function = bind(node)
        return _scaled_column(function.x) if function.only_changes_units() else None
    if isinstance(node, Chain) and node.rest[0][0] in ("*", "/"):
        varying = [(sign, operand) for sign, operand in (("*", node.first), *node.rest) if names_in(operand)]
        if len(varying) == 1 and varying[0][0] == "*":
            return _scaled_column(varying[0][1])
    return None
