"""What the readers of every format share."""

from dataclasses import dataclass, field
from types import ModuleType

from fastreg.support.optional import require

TOO_LONG = (
    "is too long to be a number beside the column's other values without losing digits. "
    "Use the column only as labels, in factor(), after | or as the cluster"
)


class MixedColumnError(ValueError):
    """A value does not fit its column's type.

    The column can still be read as numerals if that value is only `too_long`, and otherwise as text.
    """

    def __init__(self, message: str, column: str = "", too_long: bool = False) -> None:
        super().__init__(message)
        self.column, self.too_long = column, too_long


@dataclass(frozen=True)
class Roles:
    """What the caller needs of columns. Others take the type that their values suggest.

    mentioned : asked for by name.
    text : read as text, whatever they hold.
    numeric : must not be text.
    labels : their values are told apart, so none may be rounded.
    numerals : read as text, in which each number has its canonical spelling if they hold numbers.
    clocks : times whose hour or day is wanted, and so are read as written, whatever their offset.
    instants : those of them whose distance from other times matters too, and so can have no offset.
    levels : labels that a model was fitted with, which are not missing even if they look it, as NA does.
    """

    mentioned: set[str]
    text: set[str] = field(default_factory=set)
    numeric: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    numerals: set[str] = field(default_factory=set)
    clocks: set[str] = field(default_factory=set)
    instants: set[str] = field(default_factory=set)
    levels: set[str] = field(default_factory=set)


def polars() -> ModuleType:
    return require("polars", "Reading files", "polars pyarrow tqdm")


def polars_errors() -> tuple[type[BaseException], ...]:
    """All that Polars raises on a file that it cannot read."""
    errors = polars().exceptions
    return errors.PolarsError, errors.PanicException, OSError


def position(path: str, names: list[str], column: str) -> int:
    """The index of `column` among a file's `names`."""
    if column not in names:
        raise ValueError(f"{path} has no column {column!r}.")
    if names.count(column) > 1:
        raise ValueError(f"{path} has {names.count(column)} columns named {column!r}. Rename all but one.")
    return names.index(column)
