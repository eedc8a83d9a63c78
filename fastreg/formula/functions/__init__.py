"""The functions that a formula can call. No others exist."""

from fastreg.formula.functions.base import Function
from fastreg.formula.functions.calendar import Calendar
from fastreg.formula.functions.categories import Cut, Interaction
from fastreg.formula.functions.choices import Extreme, IfElse, IsMissing
from fastreg.formula.functions.elementwise import Elementwise, Identity, Log, Not, Round
from fastreg.formula.functions.factors import AsFactor, Contrasts, FactorOf, Relevel
from fastreg.formula.functions.poly import Poly
from fastreg.formula.functions.scale import Scale, Summary
from fastreg.formula.functions.splines import BSplines, NaturalSplines
from fastreg.formula.syntax import Call, Chain, Node

_CLASSES = (
    Elementwise,
    Identity,
    Not,
    Log,
    Poly,
    Scale,
    FactorOf,
    AsFactor,
    Relevel,
    Contrasts,
    Round,
    Summary,
    Calendar,
    Cut,
    Interaction,
    Extreme,
    IfElse,
    IsMissing,
    BSplines,
    NaturalSplines,
)
# Other names for the very same function. A name that is only spelled alike would lead to another model.
_SYNONYMS = {
    "ln": "log",
    "ceil": "ceiling",
    "arcsinh": "asinh",
    "absolute": "abs",
    "where": "ifelse",
    "if_else": "ifelse",
    "minimum": "pmin",
    "maximum": "pmax",
    "isna": "is.na",
    "isnan": "is.na",
    "is_na": "is.na",
    "as_factor": "as.factor",
}
FUNCTIONS: dict[str, type[Function]] = {name: each for each in _CLASSES for name in each.names}
FACTOR_FUNCTIONS = frozenset(name for name, each in FUNCTIONS.items() if each.makes_factor)
# The keywords that take TRUE or FALSE.
SWITCHES = frozenset(
    keyword for each in _CLASSES for keyword, default in each.options.items() if isinstance(default, bool)
)


def bind(call: Call) -> Function:
    """The call's function, with its arguments matched and checked."""
    if call.function not in FUNCTIONS:
        name = call.function.removeprefix("np.").lower()
        same = _SYNONYMS.get(name, name)
        known = ", ".join(sorted((name for name in FUNCTIONS if name[0].isalpha()), key=str.lower))
        remedy = (
            f"Did you mean {same!r}?"
            if same in FUNCTIONS
            else f"Compute such a column beforehand. They have {known}."
        )
        raise ValueError(f"formula calls {call.function}(), which formulas do not have. {remedy}")
    return FUNCTIONS[call.function](call)


def class_of(node: Node) -> type[Function]:
    """The class of the function that the node calls. For any other node, the base class."""
    return FUNCTIONS.get(node.function, Function) if isinstance(node, Call) else Function


def check_calls(node: Node) -> None:
    """Raise on the first call that is wrong, whose arguments must then not be taken for columns."""
    for operand in (
        bind(node).operands if isinstance(node, Call) else node.operands if isinstance(node, Chain) else ()
    ):
        check_calls(operand)
