"""The result of a fit for each group or window."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

import numpy as np

from fastreg.inference.distributions import t_quantiles, t_tail
from fastreg.inference.statistics import parameter_names
from fastreg.readers.tensors import like_input
from fastreg.results import storage
from fastreg.results.display import Table, as_text, number
from fastreg.results.fit import Fit
from fastreg.results.many import ByGroup, ByWindow, Many
from fastreg.results.versions import VERSION, upgraded
from fastreg.sources.dispatch import separate_keys
from fastreg.support.linear import frozen
from fastreg.support.records import Record

_MOST_SHOWN, _MOST_COLUMNS = 10, 6


class Fits:
    """A fit for each group, in sorted order, or for the window that ends at each row. It is frozen.

    Arrays have a first axis of fits and, with several responses, a last axis of those. What a fit's rows do
    not determine is NaN.
    """

    __iter__ = None  # or else Python would take `__getitem__` for a sequence's
    _many: Many

    def __init__(self, many: Many) -> None:
        self.__dict__["_many"] = many

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Fits are frozen, so {name} cannot be set.")

    def __getstate__(self) -> tuple[int, Record] | Many:
        return (VERSION, self._many.to_record()) if isinstance(self._many, ByGroup) else self._many

    def __setstate__(self, state: tuple[int, Record] | Many) -> None:
        self.__dict__["_many"] = (
            state if isinstance(state, Many) else ByGroup.from_record(upgraded(*state, "This pickle"))
        )

    def __len__(self) -> int:
        return len(self._many.solved.nobs)

    def __getitem__(self, key: object) -> Fit:
        """One group's fit, by its label, or by a tuple of labels if there are several keys."""
        return Fit(self._many.model_of(key))

    def __contains__(self, key: object) -> bool:
        try:
            self._many.model_of(key)
        except KeyError:
            return False
        return True

    def __repr__(self) -> str:
        many, count, names = self._many, len(self), self.names[:_MOST_COLUMNS]
        noun = "windows" if isinstance(many, ByWindow) else "groups"
        shown = range(count)[-_MOST_SHOWN:] if noun == "windows" else range(count)[:_MOST_SHOWN]
        labels, grid = self._label_columns, [["", "nobs", *names]]
        for row in shown:
            cells = (number(value, ".6g") for value in many.params[row, : len(names), 0])
            grid.append(
                [
                    ", ".join(str(column[row]) for column in labels.values()),
                    str(int(many.solved.nobs[row])),
                    *cells,
                ]
            )
        notes = [f"... and {count - len(shown):,} more"] if count > len(shown) else []
        if not many.schema.vector:
            notes.append(
                f"These are for {many.schema.response_names[0]}, the first of {many.schema.k} responses."
            )
        if many.obstacle:
            notes.append(f"There are no standard errors or tests, because {many.obstacle}.")
        return as_text([f"Fits({noun}={count:,})", grid, *notes])

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return frozen(values[..., 0] if self._many.schema.vector else values)

    @cached_property
    def _label_columns(self) -> dict[str, np.ndarray]:
        columns = self._many.key_columns()
        return (
            {**columns, _unused("row", columns): np.arange(len(self))}
            if isinstance(self._many, ByWindow)
            else columns
        )

    @cached_property
    def keys(self) -> np.ndarray:
        """Each fit's group: its label, or a tuple of them. With no `by`, a window's last row."""
        columns = list((self._many.key_columns() or self._label_columns).values())
        if len(columns) == 1:
            return frozen(columns[0])
        lists = (column if column.dtype.kind == "M" else column.tolist() for column in columns)
        return frozen(np.fromiter(zip(*lists, strict=True), object, len(self)))

    @property
    def formula(self) -> str | None:
        return self._many.encoder.formula

    @property
    def names(self) -> tuple[str, ...]:
        return parameter_names(self._many.schema, intercept=self._many.estimator.intercept)

    @property
    def params(self) -> np.ndarray:
        """(fits, parameters), as are the next three."""
        return self._shaped(self._many.params)

    @property
    def stderr(self) -> np.ndarray:
        return self._shaped(self._many.stderr)

    @cached_property
    def tvalues(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return frozen(self.params / self.stderr)

    @cached_property
    def pvalues(self) -> np.ndarray:
        return frozen(t_tail(self.tvalues.T, self.df_residual).T)

    @cached_property
    def nobs(self) -> np.ndarray:
        return frozen(self._many.solved.nobs.astype(np.int64))

    @cached_property
    def df_residual(self) -> np.ndarray:
        return frozen(self._many.solved.df.astype(np.int64))

    @property
    def sigma(self) -> np.ndarray:
        return self._shaped(self._many.solved.sigma)

    @property
    def r2(self) -> np.ndarray:
        return self._shaped(self._many.solved.r2)

    def table(self, *, level: float = 0.95) -> Table:
        """A dict of columns, with a row for each parameter of each fit: the keys, then as `Fit.table`."""
        schema, count = self._many.schema, len(self.names)
        margin = (self.stderr.T * t_quantiles(level, self.df_residual)).T
        columns = {"term": np.tile(np.array(self.names, object), len(self) * schema.k)}
        if not schema.vector:
            columns["response"] = np.tile(np.array(schema.response_names, object).repeat(count), len(self))
        numbers = {"estimate": self.params, "stderr": self.stderr, "t": self.tvalues, "p": self.pvalues}
        for name, values in (
            numbers | {"lower": self.params - margin, "upper": self.params + margin}
        ).items():
            columns[name] = np.moveaxis(values, 1, -1).flatten()
        labels = {
            _unused(name, columns): own.repeat(count * schema.k) for name, own in self._label_columns.items()
        }
        # Frame libraries take a list of texts for text, and an array of them for objects.
        return Table(
            {name: own.tolist() if own.dtype == object else own for name, own in (labels | columns).items()}
        )

    def predict(self, new: Any, *, by: Any = None, unseen: str = "raise") -> Any:
        """Each new row's fitted value in its own group. After `fit`, pass the rows' groups as `by`."""
        fitted = self._many.predictions(new, None if by is None else separate_keys(by), unseen)
        return like_input(fitted[0] if self._many.schema.vector else fitted.T, new)

    def residuals(self, *data: Any, by: Any = None) -> np.ndarray:
        """y less its fitted value, in its own group or in the window that ends at its row."""
        values = self._many.residuals(data, None if by is None else separate_keys(by))
        return values[0] if self._many.schema.vector else values.T

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the groups' fits as JSON, all or nothing. `fastreg.load` reads them."""
        if not isinstance(self._many, ByGroup):
            raise ValueError(
                "Windows cannot be saved as a model, since they predict nothing. Write .table() instead."
            )
        storage.write(self._many, path)


def _unused(name: str, taken: dict[str, Any]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def load(path: str | os.PathLike[str]) -> Fit | Fits:
    """Read what `Fit.save` or `Fits.save` wrote. Nothing in the file is run."""
    saved = storage.read(path)
    return Fits(saved) if isinstance(saved, ByGroup) else Fit(saved)


def many_of(fits: Fits) -> Many:
    """For the package's own use."""
    return fits._many  # noqa: SLF001
