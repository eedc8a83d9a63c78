"""The functions that a formula can call. No others exist."""

from fastreg.formula.functions.base import Function
from fastreg.formula.functions.elementwise import Elementwise, Identity, Log, Not
from fastreg.formula.functions.factors import AsFactor, Contrasts, FactorOf, Relevel
from fastreg.formula.functions.poly import Poly
from fastreg.formula.functions.scale import Scale
from fastreg.formula.syntax import Call, Node
from fastreg.support.messages import suggestion

_CLASSES = (Elementwise, Identity, Not, Log, Poly, Scale, FactorOf, AsFactor, Relevel, Contrasts)
FUNCTIONS: dict[str, type[Function]] = {name: each for each in _CLASSES for name in each.names}
FACTOR_FUNCTIONS = frozenset(name for name, each in FUNCTIONS.items() if each.makes_factor)
# The keywords that take TRUE or FALSE.
SWITCHES = frozenset(
    keyword for each in _CLASSES for keyword, default in each.options.items() if isinstance(default, bool)
)


def bind(call: Call) -> Function:
    """The call's function, with its arguments matched and checked."""
    if call.function not in FUNCTIONS:
        known = [name for name in FUNCTIONS if name[0].isalpha()]
        raise ValueError(
            f"formula calls {call.function}(), which formulas do not have. Compute such a column beforehand. "
            f"{suggestion(call.function.removeprefix('np.'), known)}"
        )
    return FUNCTIONS[call.function](call)


def class_of(node: Node) -> type[Function]:
    """The class of the function that the node calls. For any other node, the base class."""
    return FUNCTIONS.get(node.function, Function) if isinstance(node, Call) else Function
