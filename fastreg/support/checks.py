"""Checks of scalar arguments."""

import math
from collections.abc import Callable
from numbers import Real


def check_number(name: str, value: object, allowed: Callable[[float], bool], wanted: str) -> float:
    """The argument as a float, if it is a real number that is `allowed`. `wanted` says which are."""
    real = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    number = float(value) if real else math.nan  # type: ignore[arg-type]
    if math.isnan(number) or not allowed(number):
        raise ValueError(f"{name} is {value!r}. Use {wanted}.")
    return number


def check_positive(name: str, value: object) -> float:
    return check_number(name, value, lambda number: 0 < number < math.inf, "a positive number")


def check_count(name: str, value: object) -> int:
    check_number(name, value, lambda number: number >= 1 and number % 1 == 0, "a positive whole number")
    return int(check_number(name, value, lambda number: number < 1e18, "a number below 1e18"))


def check_missing(missing: object) -> bool:
    """Whether incomplete rows are dropped."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing is {missing!r}. Use "raise" or "drop".')
    return missing == "drop"


def check_unseen(unseen: object) -> bool:
    """Whether a level that the fit never saw gives NaN."""
    if unseen not in ("raise", "nan"):
        raise ValueError(f'unseen is {unseen!r}. Use "raise" or "nan".')
    return unseen == "nan"
