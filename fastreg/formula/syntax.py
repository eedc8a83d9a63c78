"""R's expression syntax: from text to a tree, and back to the text that R would print. Nothing is run."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from fastreg.data.key import label_text, number_text

MAX_LENGTH = 200_000  # characters
MAX_DEPTH = 80  # of parentheses, calls and operators
Scalar = float | str | bool
Constant = Scalar | list[Scalar]
CONSTANTS = {"pi": math.pi, "Inf": math.inf, "NA": math.nan}  # unless a column has the name


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Literal:
    value: Scalar
    name: str | None = None  # of one of CONSTANTS


@dataclass(frozen=True)
class Call:
    """A function call. A sign and a pair of parentheses are calls too, of "-", "+", "!" or "("."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, left to right. It is flat so that a long sum needs no recursion."""

    first: Node
    rest: tuple[tuple[str, Node], ...]

    @property
    def operands(self) -> list[Node]:
        return [self.first, *(operand for _, operand in self.rest)]


Node = Name | Literal | Call | Chain

_PRECEDENCE = {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "%%": 7, "%/%": 7, "%in%": 7, ":": 8, "^": 10}
_PRECEDENCE |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 4)
_PREFIX = {"!": 3, "-": 9, "+": 9}
_TIGHT = ("/", "^", ":", "%%", "%/%")  # R prints these with no spaces
_TRUTH = {"TRUE": True, "FALSE": False, "True": True, "False": False}
_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_PLAIN_NAME = re.compile(_NAME)
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{_NAME})
    |(?P<quoted>`(?:[^`\\]|\\.)+`)
    |(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<sign>\*\*|%in%|%/%|%%|[<>=!]=|[-+*/^:~(),<>=!&|])
    |(?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)


def _unquote(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1], flags=re.DOTALL)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, text: str, switches: Container[str], constants: Container[str]) -> None:
        self.text, self.switches, self.constants, self.at = text, switches, constants, 0
        self.tokens: list[_Token] = []
        for match in _TOKEN.finditer(text):
            if match.lastgroup != "space":
                spelling = "^" if match[0] == "**" else match[0]
                self.tokens.append(_Token(str(match.lastgroup), spelling, match.start()))
            if match.lastgroup == "stray":
                break  # it is an error, and each further open quote would search to the end
        self.tokens += [_Token("end", "", len(text))] * 2  # the parser looks one token ahead

    @property
    def next(self) -> str:
        return self.tokens[self.at].text

    def accept(self, sign: str) -> bool:
        found = self.next == sign
        if found:
            self.at += 1
        return found

    def fail(self, wanted: str) -> NoReturn:
        kind, token, place = self.tokens[self.at]
        found = "the end" if kind == "end" else repr(token[:40])
        hint = " Put a name with spaces or symbols in backquotes, as in `my column`." if kind != "end" else ""
        if token in ("&", "|") and self.text[place - 1 : place] == token:
            hint = f" Write {token} once."
        before = self.text[max(0, place - 30) : place]
        raise ValueError(f"formula has {found} after {before!r}, where {wanted} should be.{hint}")

    def expression(self, least: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ValueError(
                f"formula is nested more than {MAX_DEPTH} deep. Compute such a column beforehand."
            )
        node = self.operand(depth)
        while (precedence := _PRECEDENCE.get(self.next, 0)) >= least:
            rest = []
            while _PRECEDENCE.get(sign := self.next) == precedence:
                self.at += 1
                # Only ^ groups to the right, so only its operand may hold another of the same precedence.
                tighter = precedence if sign == "^" else precedence + 1
                rest.append((sign, self.expression(tighter, depth + 1)))
            node = Chain(node, tuple(rest))
        return node

    def operand(self, depth: int) -> Node:
        kind, token, _ = self.tokens[self.at]
        if kind in ("end", "stray") or (kind == "sign" and token not in (*_PREFIX, "(")):
            self.fail("a column or a number")
        self.at += 1
        if kind == "number":
            return Literal(float(token.rstrip("L")))
        if kind == "text":
            return Literal(_unquote(token))
        if kind == "quoted":
            return Name(_unquote(token))
        if token in _PREFIX:
            return Call(token, (self.expression(_PREFIX[token], depth + 1),))
        if token == "(":
            inner = self.expression(1, depth + 1)
            return Call("(", (inner,)) if self.accept(")") else self.fail("')'")
        if self.accept("("):
            return self.call(token, depth)
        if token in self.constants:
            return Literal(CONSTANTS[token], token)
        return Literal(_TRUTH[token]) if token in _TRUTH else Name(token)

    def call(self, function: str, depth: int) -> Call:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while not self.accept(")"):
            if (arguments or keywords) and not self.accept(","):
                self.fail("',' or ')'")
            if self.tokens[self.at].kind == "name" and self.tokens[self.at + 1].text == "=":
                keyword, self.at = self.next, self.at + 2
                value = self.expression(1, depth + 1)
                if keyword in self.switches and value in (Name("T"), Name("F")):
                    value = Literal(value == Name("T"))
                keywords.append((keyword, value))
            else:
                arguments.append(self.expression(1, depth + 1))
        return Call(function, tuple(arguments), tuple(keywords))


def check_formula(formula: object) -> None:
    if not isinstance(formula, str):
        raise TypeError(f'formula is a {type(formula).__name__}. Pass text first, as in lm("y ~ x", data).')
    if len(formula) > MAX_LENGTH:
        raise ValueError(f"formula is longer than {MAX_LENGTH:,} characters. Use . for all other columns.")


def parse(
    formula: str, switches: Container[str], constants: Container[str] = ()
) -> tuple[Node, Node, Node | None]:
    """The two sides of the tilde, and what follows a second one.

    T and F name columns, except after a keyword in `switches`.
    """
    parser = _Parser(formula, switches, constants)
    if parser.next == "~" or "~" not in formula:
        raise ValueError(f'formula {formula[:60]!r} needs a response and a tilde, as in "y ~ x".')
    left = parser.expression(1, 0)
    if not parser.accept("~"):
        parser.fail("'~'")
    right = parser.expression(1, 0)
    instruments = parser.expression(1, 0) if parser.accept("~") else None
    return (left, right, instruments) if parser.next == "" else parser.fail("an operator such as '+'")


def parse_expression(text: str, switches: Container[str], constants: Container[str] = ()) -> Node:
    parser = _Parser(text[: MAX_LENGTH + 1], switches, constants)
    node = parser.expression(1, 0)
    return node if parser.next == "" and len(text) <= MAX_LENGTH else parser.fail("an operator such as '&'")


def _quote(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def deparse(node: Node) -> str:
    if isinstance(node, Name):
        is_plain = _PLAIN_NAME.fullmatch(node.name) and node.name not in _TRUTH
        return node.name if is_plain else _quote(node.name, "`")
    if isinstance(node, Literal) and isinstance(node.value, float):
        return node.name or number_text(node.value)
    if isinstance(node, Literal):
        return _quote(node.value, '"') if isinstance(node.value, str) else label_text(node.value)
    if isinstance(node, Chain):
        rest = ((sign if sign in _TIGHT else f" {sign} ") + deparse(operand) for sign, operand in node.rest)
        return deparse(node.first) + "".join(rest)
    parts = [*map(deparse, node.arguments), *(f"{key} = {deparse(value)}" for key, value in node.keywords)]
    if node.function in _PREFIX:
        return node.function + parts[0]
    name = "" if node.function == "(" else node.function
    return f"{name}({', '.join(parts)})"


def constant(node: Node, within: Node) -> Constant:
    """A number, text or boolean, or a list of them from c(). `within` is for the error."""
    if isinstance(node, Literal):
        return node.value
    if isinstance(node, Call):
        given = [*node.arguments, *(value for _, value in node.keywords)]
        if node.function == "c" and not node.keywords:
            values = [constant(argument, within) for argument in given]
            scalars = [value for value in values if not isinstance(value, list)]
            if len(scalars) == len(values):
                return scalars
        if node.function == "-" and isinstance(size := constant(given[0], within), float):
            return -size
        # This is how statsmodels names a reference level.
        if node.function == "Treatment" and len(given) == 1:
            return constant(given[0], within)
    raise ValueError(f"formula has {deparse(within)}, where {deparse(node)} must be a number or quoted text.")


def walk(node: Node) -> Iterator[Node]:
    """Every node in the tree, children first."""
    if isinstance(node, Chain):
        for child in node.operands:
            yield from walk(child)
    elif isinstance(node, Call):
        for child in (*node.arguments, *(value for _, value in node.keywords)):
            yield from walk(child)
    yield node


def names_in(*nodes: Node) -> list[str]:
    return list(dict.fromkeys(part.name for node in nodes for part in walk(node) if isinstance(part, Name)))
