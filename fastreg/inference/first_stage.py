"""How strongly the instruments move each endogenous column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastreg.inference.hypotheses import instruments_test
from fastreg.inference.statistics import Statistics
from fastreg.support.records import Record, read_array, read_value, require


class FirstStage(NamedTuple):
    """Wald's test that the instruments' coefficients are 0. `df` counts those that are not aliased."""

    terms: list[str]
    f: np.ndarray
    df: int
    p: np.ndarray

    @classmethod
    def of(cls, first: Statistics, exogenous: int) -> FirstStage:
        return cls(list(first.estimate.sums.schema.response_names), *instruments_test(first, exogenous))

    def to_record(self) -> Record:
        return {"terms": list(self.terms), "f": self.f, "df": self.df, "p": self.p}

    @classmethod
    def from_record(cls, record: Record) -> FirstStage:
        terms = read_value(record, "terms", list)
        require(all(type(term) is str for term in terms), "terms")
        f, p = (read_array(record, name, len(terms)) for name in ("f", "p"))
        return cls(terms, f, read_value(record, "df", int), p)
