"""The public face of the sums."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastreg.data.encoder import Encoder
from fastreg.results.model import read_sums, sums_record
from fastreg.results.versions import VERSION, upgraded
from fastreg.sources.array_encoder import ArrayEncoder
from fastreg.sums.sums import Sums
from fastreg.support.messages import suggestion
from fastreg.support.records import Record


class Moments:
    """The row count, total weight, means and centred cross-products of `[X y]`.

    Make them with `fastreg.moments`, merge them with `+` or `sum`, and fit them with `fastreg.solve`.
    """

    __slots__ = ("_encoder", "_sums")

    def __init__(self, encoder: Encoder, sums: Sums) -> None:
        self._encoder, self._sums = encoder, sums

    @property
    def nobs(self) -> int:
        """Rows used: complete, and with a positive weight."""
        return self._sums.nobs

    @property
    def dropped(self) -> int:
        """Rows left out for a missing value."""
        return self._sums.tally.dropped

    @property
    def weight(self) -> float:
        """The total weight, which is `nobs` if there are no weights."""
        return self._sums.weight

    @property
    def names(self) -> tuple[str, ...]:
        """The predictors' names."""
        return self._sums.schema.predictor_names

    @property
    def means(self) -> np.ndarray:
        """The weighted means of the predictors, then of the responses."""
        return self._sums.means

    @property
    def cross_products(self) -> np.ndarray:
        """(p + k, p): the weighted, centred products of predictors, then responses, with the predictors."""
        return self._sums.cross_products

    @property
    def precision(self) -> str:
        """Either "extended", if every row was summed in double-double, or "float64"."""
        return "extended" if self._sums.extended else "float64"

    def select(self, names: Sequence[str]) -> Moments:
        """Those of these predictors, in this order. A formula's term stands for all of its columns.

        The result has no formula: its fit predicts from columns of these names.
        """
        self._encoder.require_plain_sums()
        if self._encoder.offsets:
            raise ValueError(
                "select cannot keep a formula's offset. Take it from the response, as in I(y - z) ~ x."
            )
        sums, known, places = self._sums, self.names, list[int]()
        for name in [names] if isinstance(names, str) else names:
            own = (
                [known.index(name)]
                if name in known
                else [j for j, term in enumerate(sums.schema.terms or ()) if term == name]
            )
            if not own:
                raise ValueError(f"There is no predictor {name!r}. {suggestion(name, known)}")
            places += own
        if len(set(places)) < len(places):
            raise ValueError("names has a predictor twice. Give each once.")
        chosen = sums.select(places, list(range(len(known), len(known) + sums.schema.k)))
        if chosen is not sums:
            chosen.schema = chosen.schema._replace(names=tuple(known[j] for j in places))
        return Moments(
            ArrayEncoder(chosen.schema, False if self._encoder.intercept is False else None), chosen
        )

    def __repr__(self) -> str:
        return f"Moments(nobs={self.nobs}, predictors={self._sums.schema.p}, responses={self._sums.schema.k})"

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        self._encoder.require_plain_sums()
        other._encoder.require_plain_sums()
        self._encoder.require_alike(other._encoder)
        schema = self._sums.schema.shared_with(other._sums.schema)
        return Moments(self._encoder.shared_with(other._encoder, schema), self._sums + other._sums)

    def __radd__(self, other: int) -> Moments:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # where sum() starts

    def __getstate__(self) -> tuple[int, Record]:
        return VERSION, sums_record(self._encoder, self._sums)

    def __setstate__(self, state: tuple[int, Record]) -> None:
        self._encoder, self._sums = read_sums(upgraded(*state, "This pickle"))


def parts_of(moments: Moments) -> tuple[Encoder, Sums]:
    """For the package's own use."""
    return moments._encoder, moments._sums  # noqa: SLF001
