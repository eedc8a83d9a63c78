"""The Encoders of formulas. See data/encoder.py for what each method does."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg.absorb.effects import Effects
from fastreg.absorb.rows import Codes, lacks_an_effect, within
from fastreg.data.batch import dense
from fastreg.data.columns import TIME_KINDS, Chunk, take, zoned
from fastreg.data.encoder import Encoder
from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.formula.design import Design
from fastreg.formula.encoding import complete_rows
from fastreg.formula.syntax import Name, deparse, names_in
from fastreg.readers.files import FileStream
from fastreg.readers.frames import Frame
from fastreg.sources.array_encoder import OTHER_OFFSETS, ArrayEncoder
from fastreg.sources.matching import row_as_table
from fastreg.sources.modelled import glance, modelled, with_new_levels
from fastreg.sources.subsets import selector
from fastreg.sources.tables import reopen_table
from fastreg.support.messages import listing, warn
from fastreg.support.records import Record, read_optional, require

_AVERAGED_ROWS = 256


class FormulaEncoder:
    """The model's columns are made from a table's."""

    effects: Effects | None = None

    def __init__(self, design: Design) -> None:
        self.design = design

    @property
    def schema(self) -> Schema:
        return self.design.schema

    @property
    def subset(self) -> str | None:
        return self.design.subset

    @property
    def formula(self) -> str:
        return self.design.formula

    @property
    def intercept(self) -> bool:
        return self.design.terms.intercept

    @property
    def offsets(self) -> list[str]:
        return self.design.offsets

    @property
    def is_a_curve(self) -> bool:
        design = self.design
        return len(design.columns(observed=False)) == 1 and bool(design.terms.terms) and not design.levels

    def predictors(self, new: Any, keys: Mapping[str, Any] | None = None, *, fitted: bool = False) -> Source:
        design = self.design
        table = reopen_table(row_as_table(new, design.columns(observed=False)), design, observed=fitted)
        return modelled(table, design, observed=False, fitted=fitted)

    def quick_predictors(self, new: Any) -> None:
        return None

    def explain_gaps(self, new: Any) -> None:
        pass

    def ungrouped(self) -> Encoder:
        return self._ungrouped

    def tolerant(self) -> Encoder:
        other = copy.copy(self)
        other.design = copy.copy(self.design)
        other.design.unseen_is_missing = True
        return other

    def factors(self) -> dict[str, list[str]]:
        design, terms = self.design, self.design.terms
        columns = {
            terms.variable_names[place]: names_in(terms.variables[place])
            for place in design.coding.factor_places
        }
        return {
            name: design.levels[name] if self.effects is None and not set(own) & set(self.inputs()) else []
            for name, own in columns.items()
        }

    @cached_property
    def _ungrouped(self) -> Encoder:
        return FormulaEncoder(replace(self.design, by=[]))

    def rest_on_references(self) -> np.ndarray:
        return self.design.coding.rest_on_references()

    def require_plain_sums(self) -> None:
        if self.design.terms.absorbed or self.design.terms.is_instrumented:
            raise ValueError(
                "The moments of a fit with absorbed effects or instruments cannot be added or solved again. "
                "Fit the data together: lm takes a folder or a list of files."
            )

    def observations(
        self,
        data: tuple[Any, ...],
        weights: Any = None,
        *,
        weighted: bool = False,
        keys: Mapping[str, Any] | None = None,
    ) -> Source:
        if len(data) != 1 or weights is not None:
            raise TypeError("A fit from a formula takes the data as one table, which holds any weights too.")
        return modelled(reopen_table(data[0], self.design, observed=True), self.design, observed=True)

    def file_pieces(self, path: Any, *, weighted: bool, also: list[str]) -> Iterator[tuple[Frame, object]]:
        design, stream = self.design, reopen_table(path, self.design, observed=False, also=also)
        assert isinstance(stream, FileStream)
        node, columns = design.extras.get("weights"), design.columns(observed=False)
        if not weighted or node is None or not set(names_in(node)) <= set(stream.names):
            return ((frame, None) for frame in stream.frames_of(columns, also))
        frames, needed = stream.frames_of(columns + names_in(node), also), names_in(node)
        return (
            (frame, design.scope(frame.select(needed).chunk(slice(None))).numbers(node)) for frame in frames
        )

    def inputs(self) -> dict[str, str]:
        design, terms = self.design, self.design.terms
        variables = zip(terms.variables, terms.variable_names, strict=True)
        names = names_in(*(node for node, name in variables if name not in design.levels))
        return {
            name: design.kinds[name] for name in names if design.kinds.get(name) in ("number", *TIME_KINDS)
        }

    def input_rows(self, data: tuple[Any, ...], name: str) -> tuple[Source, int]:
        alone = replace(self.design, formula=f"0 ~ I({deparse(Name(name))})", dot=[], levels={})
        return modelled(
            reopen_table(data[0], self.design, observed=True), alone, observed=False, fitted=True
        ), 0

    def sweep(
        self,
        data: tuple[Any, ...],
        name: str,
        grid: np.ndarray,
        means: np.ndarray,
        held: tuple[str, int] | None = None,
    ) -> np.ndarray:
        """The columns that depend on `name` are averaged over some of the rows, at each value."""
        design, terms, kind = self.design, self.design.terms, self.design.kinds[name]
        moving = {place for place, node in enumerate(terms.variables) if name in names_in(node)}
        table = reopen_table(data[0], design, observed=True)
        sample = glance(
            table,
            design.columns(observed=True),
            partial(_some_complete_rows, design),
            select=selector(design),
        )
        if held is not None:
            moving.add(terms.variable_names.index(held[0]))
            design = copy.copy(design)
            design.held = held
        affected = np.repeat([bool(moving & set(term)) for term in terms.terms], design.coding.widths)
        rows = np.tile(means, (len(grid), 1))
        for row, value in zip(rows, grid, strict=True):
            values = np.full(sample.rows, value)
            if kind in TIME_KINDS:
                values = (values * (86400e6 if kind == "date" else 1e6)).astype(np.int64).view("M8[us]")
            columns = {**sample.columns, name: zoned(values) if kind == "zoned time" else values}
            batch = design.encode(sample._replace(columns=columns), observed=False, drop=True)
            row[affected] = np.nanmean(dense(batch.X), axis=0)[affected]
        return rows

    def shared_with(self, other: Encoder, schema: Schema) -> Encoder:
        if other.offsets != self.offsets:
            raise ValueError(OTHER_OFFSETS)
        return self

    def require_alike(self, other: Encoder) -> None:
        if not isinstance(other, FormulaEncoder) or self.design.encodes_like(other.design):
            return
        ours, theirs, difference = self.design.levels, other.design.levels, ""
        if name := next((name for name in ours if ours[name] != theirs.get(name, ours[name])), None):
            odd = sorted(set(ours[name]) ^ set(theirs[name]))
            difference = f": for {name!r}, " + (
                f"only one side has {listing(odd)}" if odd else "their order differs"
            )
        raise ValueError(
            f"Cannot add moments whose formulas learned different levels or constants{difference}. "
            "Use fit.update(new_rows), or fit the data together: lm takes a folder or a list of files."
        )

    def extended(self, data: tuple[Any, ...]) -> tuple[Encoder, list[int] | None]:
        design = with_new_levels(self.design, data[0]) if len(data) == 1 else self.design
        return (
            (self, None)
            if design is self.design
            else (FormulaEncoder(design), self.design.coding.places_in(design.coding))
        )

    def to_record(self) -> Record:
        return {"design": self.design.to_record(), "effects": None, "intercept": None}


class AbsorbedEncoder(FormulaEncoder):
    """The model's columns are a formula's, less the effects of their rows' levels."""

    effects: Effects

    def __init__(self, design: Design, effects: Effects) -> None:
        super().__init__(design)
        self.effects, self.codes = effects, Codes(effects)

    @property
    def is_a_curve(self) -> bool:
        return self.design.schema.p == 1

    def inputs(self) -> dict[str, str]:
        return ArrayEncoder(self.design.schema).inputs()

    def input_rows(self, data: tuple[Any, ...], name: str) -> tuple[Source, int]:
        return self.observations(data), self.design.schema.predictor_names.index(name)

    def sweep(
        self,
        data: tuple[Any, ...],
        name: str,
        grid: np.ndarray,
        means: np.ndarray,
        held: tuple[str, int] | None = None,
    ) -> np.ndarray:
        return ArrayEncoder(self.design.schema).sweep(data, name, grid, means)

    def predictors(self, new: Any, keys: Mapping[str, Any] | None = None, *, fitted: bool = False) -> Source:
        return within(super().predictors(new, fitted=fitted), self.codes)

    def observations(
        self,
        data: tuple[Any, ...],
        weights: Any = None,
        *,
        weighted: bool = False,
        keys: Mapping[str, Any] | None = None,
    ) -> Source:
        return within(super().observations(data, weights), self.codes)

    def explain_gaps(self, new: Any) -> None:
        if super().predictors(new).fold(partial(lacks_an_effect, self.codes), operator.or_):
            warn(
                "Some rows are NaN, as they have a level that the fit never saw or dropped as a singleton, "
                "or levels that the fitted rows do not connect."
            )

    def to_record(self) -> Record:
        return super().to_record() | {"effects": self.effects.to_record()}


def read_encoder(record: Record, schema: Schema) -> Encoder:
    if record["design"] is None:
        return ArrayEncoder(schema, read_optional(record, "intercept", bool))
    design = Design.from_record(record["design"])
    require(design.schema[:2] == schema[:2], "design")
    if not design.terms.absorbed:
        return FormulaEncoder(design)
    widths = list(map(len, design.terms.absorbed.values()))
    return AbsorbedEncoder(design, Effects.from_record(record["effects"], schema.p + schema.k, widths))


def _some_complete_rows(design: Design, chunk: Chunk) -> Chunk:
    scope = design.scope(chunk)
    usable = np.flatnonzero(complete_rows(list(map(scope.variable, design.terms.variables)), chunk.rows))
    picked = usable[:: max(1, len(usable) // _AVERAGED_ROWS)]
    return chunk._replace(
        columns={name: take(column, picked) for name, column in chunk.columns.items()}, rows=len(picked)
    )
