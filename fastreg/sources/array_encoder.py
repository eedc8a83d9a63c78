"""The Encoder of a fit to arrays. See data/encoder.py for what each method does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.encoder import Encoder
from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.data.sparse import Blocks
from fastreg.readers.files import FileStream
from fastreg.readers.files.common import Roles
from fastreg.readers.frames import Frame
from fastreg.sources.matching import open_observations, open_predictors
from fastreg.sources.matrices import is_small_matrix
from fastreg.support.records import Record

OTHER_OFFSETS = "Cannot add moments with different offsets. Make both from the same formula."


class ArrayEncoder(NamedTuple):
    """The user's columns are the model's."""

    schema: Schema
    intercept: bool | None = None  # False for columns that were selected from a formula with none

    @property
    def subset(self) -> None:
        return None

    @property
    def formula(self) -> None:
        return None

    @property
    def offsets(self) -> list[str]:
        return []

    @property
    def effects(self) -> None:
        return None

    @property
    def is_a_curve(self) -> bool:
        return self.schema.p == 1

    def explain_gaps(self, new: Any) -> None:
        pass

    def require_plain_sums(self) -> None:
        pass

    def ungrouped(self) -> Encoder:
        return self

    def tolerant(self) -> Encoder:
        return self

    def factors(self) -> dict[str, list[str]]:
        return {}

    def require_alike(self, other: Encoder) -> None:
        pass

    def extended(self, data: tuple[Any, ...]) -> tuple[Encoder, None]:
        return self, None

    def rest_on_references(self) -> np.ndarray:
        return np.zeros((0, 1 + self.schema.p), bool)

    def predictors(self, new: Any, keys: Mapping[str, Any] | None = None, *, fitted: bool = False) -> Source:
        return open_predictors(self.schema, new, keys)

    def quick_predictors(self, new: Any) -> Blocks | None:
        return (new,) if is_small_matrix(new, self.schema.p) else None

    def observations(
        self,
        data: tuple[Any, ...],
        weights: Any = None,
        *,
        weighted: bool = False,
        keys: Mapping[str, Any] | None = None,
    ) -> Source:
        if weighted and weights is None:
            raise ValueError("This fit is weighted, and keeps no rows. Pass the same weights= again.")
        if len(data) != 2 or data[1] is None:
            raise TypeError("A Fit keeps no rows, so pass the data again: X, y.")
        return open_observations(self.schema, data[0], data[1], weights, keys)

    def file_pieces(self, path: Any, *, weighted: bool, also: list[str]) -> Iterator[tuple[Frame, object]]:
        columns = list(self.schema.predictor_names)
        stream = FileStream(path, Roles({*columns, *also}, numeric=set(columns)), gaps=True)
        return ((frame, None) for frame in stream.frames_of(columns, also))

    def inputs(self) -> dict[str, str]:
        return dict.fromkeys(self.schema.predictor_names, "number")

    def input_rows(self, data: tuple[Any, ...], name: str) -> tuple[Source, int]:
        return self.observations(data), self.schema.predictor_names.index(name)

    def sweep(
        self,
        data: tuple[Any, ...],
        name: str,
        grid: np.ndarray,
        means: np.ndarray,
        held: tuple[str, int] | None = None,
    ) -> np.ndarray:
        rows = np.tile(means, (len(grid), 1))
        rows[:, self.schema.predictor_names.index(name)] = grid
        return rows

    def shared_with(self, other: Encoder, schema: Schema) -> Encoder:
        if other.offsets:
            raise ValueError(OTHER_OFFSETS)
        if other.formula is not None and (other.schema.names, other.schema.responses) == (
            schema.names,
            schema.responses,
        ):
            return other
        return self._replace(schema=schema)

    def to_record(self) -> Record:
        return {"design": None, "effects": None, "intercept": self.intercept}
