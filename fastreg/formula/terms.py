"""R's algebra of model terms: from the right side of a formula to an ordered list of interactions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from fastreg.data.schema import MAX_COLUMNS
from fastreg.formula.functions import bind, class_of
from fastreg.formula.functions.base import Function
from fastreg.formula.parts import split_formula
from fastreg.formula.syntax import Call, Chain, Literal, Name, Node, deparse, names_in, walk
from fastreg.support.messages import listing

REMEMBERED = 16  # formulas, since a loop of small fits would spend most of its time on the same one
MAX_ORDER = 32  # variables in one interaction
_MAX_PAIRS = 2_000_000  # terms looked at while expanding, which bounds the time
Term = tuple[int, ...]  # sorted places in `variables`
_TermSet = dict[frozenset[int], None]  # an ordered set


def _responses(left: Node) -> list[tuple[str, Node]]:
    """Each response, with its name."""
    if not (isinstance(left, Call) and left.function == "cbind"):
        return [(_response_name(left), left)]
    if not left.arguments and not left.keywords:
        raise ValueError("formula has an empty cbind(). Name the responses in it.")
    return [*((_response_name(node), node) for node in left.arguments), *left.keywords]


def _response_name(node: Node) -> str:
    return node.name if isinstance(node, Name) else deparse(node)


def _is_variable(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function not in ("(", "+", "-")
    return isinstance(node, Name) and node.name != "."


def _as_arithmetic(node: Node) -> str:
    return f"I({deparse(node).replace(':', ' * ')})"


def _no_powers(meant: dict[str, str]) -> str:
    return (
        f"formula has {listing(meant)}, but a term crossed with itself is only that term. "
        f"For a power, use I(), as in {next(iter(meant.values()))}."
    )


class Terms:
    """A formula, expanded. Fits share it, so it never changes.

    `others` are the columns that a dot may stand for.
    `cautions` has a message for each way in which it is valid, but probably not what was meant.
    constants : the names, such as pi, that are not columns.
    as_in_format_2 : for a model saved then, when y ~ y*a and a subtracted offset differed from R.
    """

    def __init__(
        self,
        formula: str,
        others: Sequence[str],
        *,
        with_instruments: bool = False,
        constants: Sequence[str] = (),
        as_in_format_2: bool = False,
    ) -> None:
        left, right, self.absorbed, endogenous, instruments = split_formula(formula, constants)
        extra = [] if endogenous is None or instruments is None else [endogenous, instruments]
        self.key_columns = [column for columns in self.absorbed.values() for column in columns]
        named = _responses(left)
        self.response_names = [name for name, _ in named]
        self.responses = [node for _, node in named]
        self.vector = self.responses[0] is left
        self.intercept = True
        self.dot: list[str] = []
        self.dotted = "." in names_in(right)
        if self.dotted:
            taken = {*names_in(left, *extra), *self.key_columns, ""}
            self.dot = [name for name in others if name not in taken]
        self._places: dict[str, int] = {}
        self._nodes: list[Node] = []
        self._pairs = 0
        self._self_crossed: dict[str, str] = {}  # as written, and as it was probably meant
        self._margins: list[int] = []  # variables that count as earlier terms, though they are none
        is_response = not as_in_format_2 and left in (node for node in walk(right) if _is_variable(node))
        if is_response:  # as in R, it leads the name of an interaction
            self._variable(left)
        expanded = self._expand(right, adding=True)
        # The effects stand in for an intercept, and the later parts have no say in it.
        intercept = self.intercept or bool(self.absorbed)
        later = [self._expand(part, adding=True) for part in extra]
        self.intercept = intercept
        self.cautions = [_no_powers(self._self_crossed)] if self._self_crossed else []

        # As in R, a response on the right is dropped, and an offset is no term.
        response = self._places.get(deparse(left))
        if response is not None and frozenset([response]) in expanded:
            del expanded[frozenset([response])]
            self._margins += [response] * is_response
            self.cautions.append(
                f"formula has the response {deparse(left)} on the right too, where it is left out. "
                "Remove it, or name the column that was meant."
            )
        offsets = {
            i for i, node in enumerate(self._nodes) if isinstance(node, Call) and node.function == "offset"
        }
        if any(len(term) > 1 and term & offsets for term in expanded):
            raise ValueError("formula has an offset() inside an interaction. Add it on its own, with +.")
        # As in R, subtracting an offset does not take it away.
        standing = [min(term) for term in expanded if term <= offsets]
        self.offsets = [self._nodes[place] for place in (standing if as_in_format_2 else sorted(offsets))]
        kept = sorted((sorted(term) for term in expanded if not term <= offsets), key=len)
        self.exogenous = self.regressors = len(kept)  # how many of the terms are, which come first
        if later:
            self._check_instrumented(expanded, later[0], later[1], offsets, response)
            kept += sorted(map(sorted, later[0]), key=len)
            self.regressors = len(kept)
            if with_instruments:
                kept += sorted((sorted(term) for term in later[1] if term not in expanded), key=len)
        used = {
            place: index for index, place in enumerate(sorted({place for term in kept for place in term}))
        }
        self.variables = [self._nodes[place] for place in used]
        self._margins = [used[place] for place in self._margins if place in used]
        self.variable_names = [deparse(node) for node in self.variables]
        self.terms: list[Term] = [tuple(used[place] for place in term) for term in kept]
        self.mentioned = [name for name in names_in(left, right, *extra) if name != "."] + self.key_columns
        self.predictor_columns, self.response_columns = (
            names_in(*self.variables, *self.offsets),
            names_in(*self.responses),
        )

    @property
    def is_instrumented(self) -> bool:
        return self.regressors > self.exogenous

    def _check_instrumented(
        self,
        exogenous: _TermSet,
        endogenous: _TermSet,
        instruments: _TermSet,
        offsets: set[int],
        response: int | None,
    ) -> None:
        if not endogenous:
            raise ValueError(
                'formula has no term before its second ~. Name one, as in "y ~ x | price ~ cost".'
            )
        for term in (*endogenous, *instruments):
            label = ":".join(deparse(self._nodes[place]) for place in sorted(term))
            if term & offsets or term == {response}:
                raise ValueError(
                    f"formula has {label} among its instruments or what they stand for. Remove it."
                )
            if term in endogenous and (term in exogenous or term in instruments):
                raise ValueError(
                    f"formula has {label} as endogenous, and in another part too. Keep it only there."
                )

    def label(self, term: Term) -> str:
        return ":".join(self.variable_names[place] for place in term)

    def learners(self, *more: Node) -> dict[str, Function]:
        """The calls whose values depend on all the rows, by their text."""
        roots = (*self.variables, *self.offsets, *self.responses, *more)
        calls = (node for root in roots if not isinstance(root, Name) for node in walk(root))
        functions = [bind(node) for node in calls if isinstance(node, Call) and class_of(node).can_learn]
        return {function.text: function for function in functions if function.learns()}

    def full_dummies(self, factors: set[int]) -> list[set[int]]:
        """For each term, the factors that keep their first level.

        A factor loses it when the rest of its term lies within an earlier term. With no intercept, the
        first factor of all keeps it.
        """
        containing: dict[int, set[int]] = {place: set() for place in range(len(self.variables))}
        for place in self._margins:
            containing[place].add(-1)
        result, first = [], not self.intercept
        for index, term in enumerate(self.terms):
            full = set()
            for place in (place for place in term if place in factors):
                rest = [containing[other] for other in term if other != place]
                if first or (rest and not set.intersection(*rest)):
                    full.add(place)
                first = False
            for place in term:
                containing[place].add(index)
            result.append(full)
        return result

    def _variable(self, node: Node) -> frozenset[int]:
        place = self._places.setdefault(deparse(node), len(self._nodes))
        if place == len(self._nodes):
            self._nodes.append(node)
        return frozenset([place])

    def _expand(self, node: Node, adding: bool) -> _TermSet:
        if isinstance(node, Literal):
            if isinstance(node.value, str) or node.value not in (0, 1):
                raise ValueError(
                    f"formula has {deparse(node)} as a term. "
                    "Put arithmetic inside I(), and a name in backquotes."
                )
            self.intercept = bool(node.value) == adding
            return {}
        if node == Name("."):
            return self._checked(self._variable(Name(name)) for name in self.dot)
        if isinstance(node, Call) and node.function in ("(", "+"):
            return self._expand(node.arguments[0], adding)
        if isinstance(node, Call) and node.function == "-":
            self._expand(node.arguments[0], not adding)
            return {}
        if isinstance(node, Chain) and node.rest[0][0] == "|":
            raise ValueError(
                "formula has '|' inside its terms. Put absorbed keys after them, and a logical or inside I()."
            )
        if not isinstance(node, Chain) or node.rest[0][0] not in ("+", "-", "*", "/", ":", "^", "%in%"):
            return {self._variable(node): None}
        terms = self._expand(node.first, adding)
        if node.rest[0][0] in (":", "*", "/"):
            self._note_repeats(node)
        for sign, operand in node.rest:
            if sign == "^":
                terms = self._power(terms, operand)
                if len(terms) == 1 and operand != Literal(1.0) and "." not in names_in(node):
                    self._self_crossed[deparse(node)] = _as_arithmetic(node)
            else:
                right = self._expand(operand, not adding if sign == "-" else adding)
                terms = self._combine(terms, sign, right)
        return self._checked(terms)

    def _note_repeats(self, chain: Chain) -> None:
        """Find x:x and x*x, which are only x."""
        crossed = [chain.first, *(operand for sign, operand in chain.rest if sign != "/")]
        variables = [node for node in crossed if _is_variable(node)]
        for node, count in Counter(variables).items():
            if count > 1:
                self._self_crossed[deparse(chain)] = f"I({deparse(node)}^{count})"

    def _combine(self, left: _TermSet, sign: str, right: _TermSet) -> _TermSet:
        self._count(len(right))
        if sign == "+":
            left.update(right)
        elif sign == "-":
            for term in right:
                left.pop(term, None)
        elif sign == ":":
            return self._interact(left, right)
        elif sign == "*":
            return self._checked(left | right | self._interact(left, right))
        elif sign == "/":
            return left | self._interact([frozenset().union(*left)], right)
        elif sign == "%in%":
            return self._interact(left, [frozenset().union(*right)])
        else:
            raise ValueError(f"formula has {sign} between terms. Put arithmetic inside I().")
        return left

    def _power(self, terms: _TermSet, exponent: Node) -> _TermSet:
        degree = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(degree, float) or degree < 1 or not degree.is_integer():
            raise ValueError(f"formula has ^{deparse(exponent)} between terms. For a power, write I(x^...).")
        result = terms
        for _ in range(min(int(degree), len(terms)) - 1):
            result = self._interact(terms, result)
        return result

    def _interact(self, left: Iterable[frozenset[int]], right: Iterable[frozenset[int]]) -> _TermSet:
        terms: _TermSet = {}
        for a in left:
            row = [a | b for b in right]
            self._count(len(row))
            if max(map(len, row), default=0) > MAX_ORDER:
                raise ValueError(f"formula has an interaction of more than {MAX_ORDER} variables. Use fewer.")
            terms.update(dict.fromkeys(row))
            if len(terms) > MAX_COLUMNS:
                break
        return self._checked(terms)

    def _count(self, pairs: int) -> None:
        self._pairs += pairs
        if self._pairs > _MAX_PAIRS:
            raise ValueError(
                "formula crosses too many terms to expand. Lower the powers, or list the interactions."
            )

    def _checked(self, terms: Iterable[frozenset[int]]) -> _TermSet:
        result = dict.fromkeys(terms)
        self._count(len(result))
        if len(result) > MAX_COLUMNS:
            raise ValueError(f"formula has more than {MAX_COLUMNS:,} terms. Use fewer.")
        return result


expand = lru_cache(REMEMBERED)(Terms)
