"""Saved models: versioned JSON that holds a fit bit for bit. docs/model-files.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastreg.data.batch import MAX_COLUMNS, Schema
from fastreg.estimators.solvers.base import Cholesky, History, Solution
from fastreg.estimators.solvers.descent import GradientDescent
from fastreg.estimators.solvers.minimiser import Optim
from fastreg.formula.design import Design
from fastreg.inference.robust import KINDS, Robust
from fastreg.kernels import cholesky
from fastreg.kernels import moments as sums
from fastreg.results.statistics import Statistics
from fastreg.sums.factor import Factor
from fastreg.sums.sums import Moments
from fastreg.support.output import atomic_write

FORMAT, VERSION = "fastreg model", 1
_SOLVERS: dict[str, Any] = {solver.__name__: solver for solver in (Cholesky, GradientDescent, Optim)}
# The file names each row that the kernels keep by position, so their layout can change freely.
_COLUMNS = {
    "mean": sums.MEAN,
    "mean_low": sums.MEAN + 1,
    "scale": sums.SCALE,
    "spread": sums.SPREAD,
    "rounding": sums.ROUNDING,
}
_TALLY = {
    "count": sums.COUNT,
    "dropped": sums.DROPPED,
    "log_weights": sums.LOG_WEIGHTS,
    "heaviest": sums.HEAVIEST,
}
_FACTS = {"norm": cholesky.NORM, "residual": cholesky.RESIDUAL, "lift": cholesky.LIFT}
Loaded = TypeVar("Loaded", bound=Statistics)


def _plain(value: Any) -> Any:
    """NumPy values as JSON's. JSON has no inf or NaN, so those become strings."""
    array = np.asarray(value)
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str).astype(object)).tolist()


def _text(model: Any) -> str:
    return json.dumps(model, default=_plain, allow_nan=False, sort_keys=True, separators=(",", ":"))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(fit: Statistics, path: str | os.PathLike[str]) -> None:
    factor, moments, solution = fit._factor, fit.moments, fit._solution
    schema, solver = moments._schema, fit.solver
    model = {
        "schema": schema._asdict() | {"design": schema.design and schema.design.to_record()},
        "solver": {"name": type(solver).__name__, "options": vars(solver)},
        "solution": solution._asdict() | {"history": solution.history and solution.history._asdict()},
        "robust": fit._robust and fit._robust._asdict(),
        "moments": {
            "extended": moments._extended,
            **{name: moments._tally[at] for name, at in _TALLY.items()},
            **{name: moments._columns[at] for name, at in _COLUMNS.items()},
            "cross": moments._cross,
        },
        "factor": {
            "intercept": factor.intercept,
            "ridge": factor.ridge,
            "params": factor.params,
            **{name: factor.facts[at] for name, at in _FACTS.items()},
            "stacked": factor.stacked[:, : factor.p],
        },
    }
    text = _text(model)
    with atomic_write(path) as file:
        file.write(
            f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(text)}","model":{text}}}\n'.encode()
        )


def read(path: str | os.PathLike[str], kind: type[Loaded]) -> Loaded:
    content = Path(path).expanduser().read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError(f"{path} is damaged or is not a saved model: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved model. Make one with Fit.save or fastreg fit --save.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format {version}, and this fastreg reads up to {VERSION}. Upgrade fastreg."
        )
    try:
        _require(version == VERSION, "version")
        _require(document["sha256"] == _checksum(_text(document["model"])), "checksum")
        return _build(document["model"], kind)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged ({str(error)[:200]}). Restore it, or fit and save again."
        ) from None


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"wrong {part}")


def _field(part: dict[str, Any], name: str, *kinds: type) -> Any:
    _require(type(part[name]) in kinds, name)
    return part[name]


def _array(part: dict[str, Any], name: str, *shape: int) -> np.ndarray:
    """Kernels trust these shapes, so each is checked, whatever the checksum says."""
    values = np.array(part[name], float)
    _require(values.shape == shape or not (values.size or np.prod(shape)), name)
    return values.reshape(shape)


def _rows(part: dict[str, Any], places: dict[str, int], count: int, *shape: int) -> np.ndarray:
    found = {at: _array(part, name, *shape) for name, at in places.items()}
    rows = np.zeros((count, *shape))
    rows[list(found)] = list(found.values())
    return rows


def _names(part: dict[str, Any], name: str, count: int) -> tuple[str, ...] | None:
    names = _field(part, name, list, type(None))
    _require(names is None or (len(names) == count and all(type(each) is str for each in names)), name)
    return names if names is None else tuple(names)


def _schema(part: dict[str, Any]) -> Schema:
    p, k, vector = _field(part, "p", int), _field(part, "k", int), _field(part, "vector", bool)
    _require(0 <= p <= MAX_COLUMNS and k >= 1 and (k == 1 or not vector), "size")
    schema = Schema(p, k, vector, _names(part, "names", p), _names(part, "responses", k))
    if part["design"] is None:
        return schema
    design = Design.from_record(part["design"])
    _require(design.schema[:3] == (p, k, vector), "design")
    return schema._replace(design=design)


def _build(model: dict[str, Any], kind: type[Loaded]) -> Loaded:
    schema = _schema(model["schema"])
    p, k, m = schema.p, schema.k, schema.p + schema.k
    part = model["moments"]
    columns, tally = _rows(part, _COLUMNS, sums.COLUMN_FACTS, m + 1), _rows(part, _TALLY, sums.TALLIES)
    moments = Moments(
        schema, _array(part, "cross", 2, m, p + 1), columns, tally, _field(part, "extended", bool)
    )
    _require(
        np.isfinite(columns).all() and (columns[sums.SCALE] > 0).all() and columns[sums.MEAN, m] > 0,
        "moments",
    )
    _require(0 < moments.nobs < 2**63 and moments.dropped >= 0, "count")

    part = model["factor"]
    intercept, ridge = _field(part, "intercept", bool), _field(part, "ridge", float)
    facts = _rows(part, _FACTS, cholesky.FACTS, m)
    arrays = _array(part, "stacked", m + 1 + p, p), facts, _array(part, "params", p + 1, k)
    kept = int(np.count_nonzero(facts[cholesky.RESIDUAL, :p]))
    factor = Factor(moments, intercept, ridge, kept, *arrays)

    history, robust = model["solution"]["history"], model["robust"]
    if history is not None:
        steps = len(history["iteration"])
        path = _array(history, "cost", steps, k), _array(history, "params", steps, p + intercept, k)
        history = History(_array(history, "iteration", steps).astype(np.int64), *path)
    if robust is not None:
        _require(robust["kind"] in KINDS, "kind of errors")
        _require(robust["clusters"] is None or 1 < robust["clusters"] <= moments.nobs, "clusters")
        robust = Robust(
            robust["kind"],
            _array(robust, "roots", k, p + 1, p + 1),
            _field(robust, "clusters", int, type(None)),
        )
    part = model["solution"]
    estimates = _array(part, "params", p + 1, k), _array(part, "lift", k), _array(part, "residual_norm", k)
    solution = Solution(
        *estimates, _field(part, "converged", bool), _field(part, "iterations", int, type(None)), history
    )
    return kind(factor, solution, _SOLVERS[model["solver"]["name"]](**model["solver"]["options"]), robust)
