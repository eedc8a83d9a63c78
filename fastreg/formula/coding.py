"""The columns that a formula's terms become, once its factors' levels are known."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fastreg.data.schema import MAX_COLUMNS, Schema
from fastreg.data.source import Sparsity
from fastreg.data.sparse import layout_of
from fastreg.formula.errors import too_wide
from fastreg.formula.functions import bind, class_of
from fastreg.formula.multiples import Multiple, find_multiples
from fastreg.formula.naming import Variable, column_names, distinct
from fastreg.formula.syntax import Call, Name
from fastreg.formula.terms import REMEMBERED, Terms


@lru_cache(REMEMBERED)
def coding_of(terms: Terms, levels: tuple[tuple[str, tuple[str, ...]], ...], weights: str | None) -> Coding:
    return Coding(terms, {name: list(own) for name, own in levels}, weights)


@dataclass
class Coding:
    """Fits share it, so nothing in it may change."""

    terms: Terms
    levels: dict[str, list[str]]
    weights: str | None

    @cached_property
    def full_dummies(self) -> list[set[int]]:
        """For each term, the places of the factors that keep their first level."""
        return self.terms.full_dummies(set(self.factor_places))

    @cached_property
    def factor_places(self) -> list[int]:
        """Among the variables."""
        return [place for place, name in enumerate(self.terms.variable_names) if name in self.levels]

    def rest_on_references(self) -> np.ndarray:
        """(factors, 1 + p): the parameters that are measured at or from its reference level.

        Those are its contrasts, and the terms that they are added to.
        """
        terms = [set(term) for term in self.terms.terms]
        # With no intercept, the first factor has all its levels, which serve as one.
        constant = next(
            (n for n, term in enumerate(terms, 1) if len(term) == 1 and self.full_dummies[n - 1]), 0
        )
        resting = np.zeros((len(self.factor_places), 1 + len(terms)), bool)
        for row, factor in zip(resting, self.factor_places, strict=True):
            for n, (term, full) in enumerate(zip(terms, self.full_dummies, strict=True), 1):
                if factor in term - full:
                    row[n] = True
                    row[constant] |= term == {factor}
                    row[1:] |= [other == term - {factor} for other in terms]
        return resting.repeat([1, *self.widths], axis=1)

    @cached_property
    def multiples(self) -> list[Multiple]:
        return find_multiples(self.terms, self.levels)

    @cached_property
    def _coded_terms(self) -> list[list[Variable]]:
        return [
            [self._coded(place, full=place in full) for place in term]
            for term, full in zip(self.terms.terms, self.full_dummies, strict=True)
        ]

    def places_in(self, wider: Coding) -> list[int]:
        """Of these columns, among those of a coding whose factors have more levels after these."""
        places, first = [], 0
        for own, theirs, width in zip(self._coded_terms, wider._coded_terms, wider.widths, strict=True):
            sizes = [len(suffixes or [""]) for _, suffixes in reversed(theirs)]
            corner = tuple(slice(len(suffixes or [""])) for _, suffixes in reversed(own))
            places += np.arange(first, first + width).reshape(sizes)[corner].ravel().tolist()
            first += width
        return places

    def _coded(self, place: int, *, full: bool) -> Variable:
        node, name = self.terms.variables[place], self.terms.variable_names[place]
        if name in self.levels:
            return name, self.levels[name] if full else self.levels[name][1:]
        if isinstance(node, Call) and class_of(node).is_basis:
            return name, bind(node).suffixes()
        return name, None

    @cached_property
    def widths(self) -> list[int]:
        """How many columns each term has."""
        return [math.prod([len(suffixes) for _, suffixes in term if suffixes]) for term in self._coded_terms]

    @cached_property
    def sparsity(self) -> Sparsity | None:
        """Of the terms that have a factor, if any does."""
        if not self.levels:
            return None
        blocks = []
        for term, width in zip(self._coded_terms, self.widths, strict=True):
            dummies = [len(suffixes or ()) for name, suffixes in term if name in self.levels]
            blocks.append((width, width // math.prod(dummies) if dummies else None))
        layout = layout_of(tuple(blocks))
        return Sparsity(len(layout.dense), sum(per_row or 0 for _, per_row in blocks), layout.pairs)

    @cached_property
    def schema(self) -> Schema:
        terms = self.terms
        if sum(self.widths) > MAX_COLUMNS:
            widest = max(self.widths)
            raise too_wide(terms.label(terms.terms[self.widths.index(widest)]))
        names, responses = column_names(self._coded_terms), distinct(terms.response_names)
        labels = [terms.label(term) for term in terms.terms]
        by_column = tuple(
            label for label, width in zip(labels, self.widths, strict=True) for _ in range(width)
        )
        return Schema(len(names), len(responses), terms.vector, names, responses, by_column, self.weights)

    @cached_property
    def copies_most(self) -> bool:
        """Whether many of the columns are computed, and not read where they lie."""
        terms = self.terms
        made = sum(len(term) > 1 or not isinstance(terms.variables[term[0]], Name) for term in terms.terms)
        is_basis = sum(self.widths) > len(self.widths) and not self.levels
        return 4 * made > len(terms.terms) or is_basis
