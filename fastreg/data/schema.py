"""What a model's columns are."""

from __future__ import annotations

from typing import NamedTuple

from fastreg.support.records import Record, read_names, read_optional, read_value, require

MAX_COLUMNS = 10_000  # moments take 16 p^2 bytes, and their factor as much again


class Schema(NamedTuple):
    """There are p predictors and k responses."""

    p: int
    k: int
    vector: bool = True  # one response, given without an axis of its own
    names: tuple[str, ...] | None = None
    responses: tuple[str, ...] | None = None
    terms: tuple[str, ...] | None = None  # for each predictor, the term of the formula that made it
    weights: str | None = None  # the name of their column

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{j + 1}" for j in range(self.p))

    @property
    def response_names(self) -> tuple[str, ...]:
        return self.responses or (("y",) if self.vector else tuple(f"y{j + 1}" for j in range(self.k)))

    def shared_with(self, other: Schema) -> Schema:
        """The schema of both sides' rows together, in this one's order."""
        if self == other:
            return self
        if (self.p, self.k) != (other.p, other.k):
            raise ValueError(
                f"Cannot add moments of {self.p} predictors and {self.k} responses to moments of "
                f"{other.p} and {other.k}. Make both from the same columns."
            )
        for ours, theirs in ((self.names, other.names), (self.responses, other.responses)):
            if ours and theirs and sorted(ours) != sorted(theirs):
                odd = ", ".join(map(repr, sorted(set(ours) ^ set(theirs))[:6]))
                raise ValueError(
                    f"Cannot add moments of different columns: only one side has {odd}. Rename them alike."
                )
        names, responses = self.names or other.names, self.responses or other.responses
        terms = self.terms or (other.terms if names == other.names else None)
        return Schema(self.p, self.k, self.vector and other.vector, names, responses, terms, self.weights)

    def to_record(self) -> Record:
        lists = {"names": self.names, "responses": self.responses, "terms": self.terms}
        listed = {field: None if names is None else list(names) for field, names in lists.items()}
        return {"p": self.p, "k": self.k, "vector": self.vector, "weights": self.weights, **listed}

    @classmethod
    def from_record(cls, record: Record) -> Schema:
        p, k, vector = (
            read_value(record, "p", int),
            read_value(record, "k", int),
            read_value(record, "vector", bool),
        )
        require(0 <= p <= MAX_COLUMNS and k >= 1 and (k == 1 or not vector), "size")
        names = (
            read_names(record, "names", p),
            read_names(record, "responses", k),
            read_names(record, "terms", p),
        )
        return cls(p, k, vector, *names, read_optional(record, "weights", str))
