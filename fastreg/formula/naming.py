"""Names for a model's columns. They are R's, except where R would give two columns the same one."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

# A variable in a term: its name, and the suffix of each of its columns, or None if it is one plain column.
Variable = tuple[str, list[str] | None]


def column_names(terms: list[list[Variable]]) -> tuple[str, ...]:
    """Where names collide, as level 2 of g does with a column g2, suffixes go in brackets: g[2].

    Unlike numbering, that does not depend on the terms' order, so moments can still be matched by name.
    """
    names = _spelled(terms, "", "")
    if len(set(names)) == len(names):
        return tuple(names)
    counts, bracketed = Counter(names), _spelled(terms, "[", "]")
    return distinct(
        [name if counts[name] == 1 else other for name, other in zip(names, bracketed, strict=True)]
    )


def _spelled(terms: list[list[Variable]], before: str, after: str) -> list[str]:
    names = []
    for term in terms:
        parts = [
            [name] if suffixes is None else [name + before + suffix + after for suffix in suffixes]
            for name, suffixes in term
        ]
        # As in R, the earlier variable changes fastest.
        names += [":".join(reversed(choice)) for choice in itertools.product(*reversed(parts))]
    return names


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """With each repeat of a name numbered: y, y.1, y.2. A number that another name has is skipped."""
    taken, result = set(names), []
    numbers: dict[str, int] = {}
    for name in names:
        free = name
        if name in numbers:
            while free in taken:
                numbers[name] += 1
                free = f"{name}.{numbers[name]}"
            taken.add(free)
        numbers.setdefault(name, 0)
        result.append(free)
    return tuple(result)
