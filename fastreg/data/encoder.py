"""How a model's columns come from a user's data: as they are, or through a formula."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.data.sparse import Blocks
from fastreg.support.records import Record


class AbsorbedEffects(Protocol):
    """What results show of them. See absorb/effects.py."""

    @property
    def names(self) -> list[str]: ...

    @property
    def singletons(self) -> int: ...

    def level_counts(self) -> list[int]: ...

    def by_level(self, slopes: np.ndarray) -> dict[str, tuple[list[int | str], np.ndarray]]: ...


class Encoder(Protocol):
    """Nothing outside sources/ asks which kind an encoder is."""

    @property
    def formula(self) -> str | None: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def subset(self) -> str | None: ...

    @property
    def intercept(self) -> bool | None:
        """Whether the model has one, or None if that is for the caller to say."""

    @property
    def offsets(self) -> list[str]:
        """What has been taken from the responses."""

    @property
    def effects(self) -> AbsorbedEffects | None: ...

    @property
    def is_a_curve(self) -> bool:
        """Whether the predictors are numbers made from one of the user's columns."""

    def predictors(self, new: Any, keys: Mapping[str, Any] | None = None, *, fitted: bool = False) -> Source:
        """New rows, with no responses. `keys` are their groups, unless a formula names those.

        fitted : whether they are the fitted data, of which only a subset may count.
        """

    def explain_gaps(self, new: Any) -> None:
        """Warn if some of these rows are complete, and yet cannot be encoded."""

    def quick_predictors(self, new: Any) -> Blocks | None:
        """Their blocks, if `new` is small and kernels can take it as it is."""

    def observations(
        self,
        data: tuple[Any, ...],
        weights: Any = None,
        *,
        weighted: bool = False,
        keys: Mapping[str, Any] | None = None,
    ) -> Source:
        """The fitted data again, as `Fit.residuals` takes it. If `weighted`, the weights must come too."""

    def file_pieces(self, path: Any, *, weighted: bool, also: list[str]) -> Iterator[tuple[Any, object]]:
        """A file as runs of new rows, each with its weights if they are wanted and it has them.

        also : more columns for the runs to have.
        """

    def inputs(self) -> dict[str, str]:
        """The user's columns that act as numbers, with their kinds. Plots draw against these."""

    def input_rows(self, data: tuple[Any, ...], name: str) -> tuple[Source, int]:
        """A source that has this input among its predictors, and its place there."""

    def sweep(
        self,
        data: tuple[Any, ...],
        name: str,
        grid: np.ndarray,
        means: np.ndarray,
        held: tuple[str, int] | None = None,
    ) -> np.ndarray:
        """A row of predictors for each value of one input, with the other inputs averaged out.

        held : one of `factors`, and the level to hold it at.
        """

    def tolerant(self) -> Encoder:
        """One to which a level that the fit never saw is missing."""

    def factors(self) -> dict[str, list[str]]:
        """In the order of a batch's `levels`. One that a plot cannot hold at a level has none listed."""

    def ungrouped(self) -> Encoder:
        """For one group's fit, which takes any rows."""

    def rest_on_references(self) -> np.ndarray:
        """(factors, 1 + p): the parameters that change their meaning if its reference level is absent."""

    def require_plain_sums(self) -> None:
        """Raise unless the sums are of the rows as they are, which can be added and solved again."""

    def require_alike(self, other: Encoder) -> None:
        """Raise if both learned levels or constants from their data, and not the same ones."""

    def extended(self, data: tuple[Any, ...]) -> tuple[Encoder, list[int] | None]:
        """The encoder for the fitted rows and these and, if it has more columns, the old ones' places."""

    def shared_with(self, other: Encoder, schema: Schema) -> Encoder:
        """The encoder of both sides' rows together, which have this schema."""

    def to_record(self) -> Record: ...
