"""The parts of a formula, in fixest's syntax: y ~ regressors | absorbed keys | endogenous ~ instruments."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from fastreg.formula.functions import SWITCHES
from fastreg.formula.syntax import Chain, Literal, Name, Node, deparse, parse

MAX_ABSORBED = 32


class Parts(NamedTuple):
    responses: Node
    exogenous: Node
    absorbed: dict[str, tuple[str, ...]]  # each key's columns, by its name
    endogenous: Node | None = None
    instruments: Node | None = None


def split_formula(formula: str, constants: Container[str] = ()) -> Parts:
    left, right, instruments = parse(formula, SWITCHES, constants)
    exogenous, *rest = _operands(right, "|")
    if instruments is not None and (not rest or len(_operands(instruments, "|")) > 1):
        raise ValueError(
            'formula has a second ~. Instruments come last, after a |, as in "y ~ x | firm | price ~ cost".'
        )
    endogenous = None if instruments is None else rest.pop()
    if len(rest) > 1:
        raise ValueError(
            "formula has too many '|'. Join absorbed keys with +, and write a logical or inside I()."
        )
    keys = [key for part in rest for key in _operands(part, "+") if key not in (Literal(0.0), Literal(1.0))]
    absorbed = {"^".join(columns): columns for columns in map(_key_columns, keys)}
    if len(absorbed) > MAX_ABSORBED:
        raise ValueError(f"formula absorbs more than {MAX_ABSORBED} keys. Use fewer.")
    return Parts(left, exogenous, absorbed, endogenous, instruments)


def _operands(node: Node, sign: str) -> list[Node]:
    is_joined = isinstance(node, Chain) and all(own == sign for own, _ in node.rest)
    return list(node.operands) if isinstance(node, Chain) and is_joined else [node]


def _key_columns(node: Node) -> tuple[str, ...]:
    if isinstance(node, Name) and node.name != ".":
        return (node.name,)
    operands = _operands(node, "^")
    if len(operands) == 1:
        raise ValueError(
            f"formula absorbs {deparse(node)}, but after '|' come columns, joined with + "
            'or combined with ^, as in "y ~ x | firm + industry^year". They need no factor(). '
            "Write a logical or inside I()."
        )
    return tuple(column for operand in operands for column in _key_columns(operand))
