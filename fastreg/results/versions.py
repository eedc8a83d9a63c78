"""From each earlier version of the model record to the next. docs/model-files.md describes them.

A migration works on plain fields, so it holds however the classes that read them change.
"""

from __future__ import annotations

import math

import numpy as np

from fastreg.formula.design import Design
from fastreg.support.records import Record, read_array, read_value, require

VERSION = 3
_NEW_IN_DESIGN: Record = {
    "by": [],
    "subset": None,
    "expressions": [],
    "constants": [],
    "as_in_format_2": True,
}  # since format 2


def upgraded(version: object, record: Record, where: str) -> Record:
    require_known(version, where)
    require(type(version) is int and version >= 1, "version")
    for migrate in (_from_format_1, _from_format_2)[int(str(version)) - 1 :]:
        record = migrate(record)
    return record


def require_known(version: object, where: str) -> None:
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{where} has format {version}, and this fastreg reads up to {VERSION}. Upgrade fastreg."
        )


def _from_format_2(old: Record) -> Record:
    design = old["encoder"]["design"]
    return old | {
        "encoder": old["encoder"] | {"design": design and design | _NEW_IN_DESIGN, "intercept": None},
        "validation": None,
    }


def _from_format_1(old: Record) -> Record:
    schema, moments, factor, solution = dict(old["schema"]), old["moments"], old["factor"], old["solution"]
    p, k, design = read_value(schema, "p", int), read_value(schema, "k", int), schema.pop("design")
    schema |= {"terms": None, "weights": None}
    if design is not None:
        design = dict(design)
        cluster = design.pop("cluster")
        design["keys"] = [] if cluster is None else [cluster]
        made = Design.from_record(design | _NEW_IN_DESIGN).schema.to_record()
        schema |= {"terms": made["terms"], "weights": made["weights"]}
        schema |= {
            field: made[field]
            for field in ("names", "responses")
            if len(set(schema[field])) < len(schema[field])
        }

    stacked, residual = read_array(factor, "stacked", 2 * p + k + 1, p), read_array(factor, "residual", p + k)
    count, used = int(moments["count"]), np.append(read_value(factor, "intercept", bool), residual[:p] != 0)
    weight, scale = read_array(moments, "mean", p + k + 1)[-1], read_array(moments, "scale", p + k + 1)[-1]
    bias = None if solution["converged"] else "the solver stopped short of the least-squares solution"
    return {
        "schema": schema,
        "encoder": {"design": design, "effects": None},
        "sums": moments
        | {
            "count": count,
            "dropped": int(moments["dropped"]),
            "weighted": bool(moments["heaviest"]),
            # It was not kept. This guess errs towards giving a prediction.
            "lightest": float(weight / scale / count * 1e-4) if moments["heaviest"] and count else 1.0,
            "coarse": np.zeros(p + k + 1),
            "grain": np.zeros(p + k + 1),
        },
        "estimator": {
            "name": "least squares",
            "intercept": factor["intercept"],
            "ridge": factor["ridge"],
            "solver": old["solver"],
            "rounded_tol": 0.0,
        },
        "estimate": solution
        | {
            "factor": factor
            | {
                "lower": stacked[:p],
                "effects": stacked[p : p + k].T,
                "whitened_means": stacked[p + k],
                "inverse": stacked[p + k + 1 :],
                "tolerance": np.append(_format_1_tolerance(old, stacked, p, k), np.zeros(k)),
                "suspect": np.zeros(p + k),
            },
            "used": int(used.sum()),
            "indirect": None,
            "total_norm": None,
            "nested": 0,
            "bias": "ridge estimates are biased" if factor["ridge"] else bias,
        },
        "first_stage": None,
        "covariance": _format_1_covariance(old["robust"], used, read_array(solution, "residual_norm", k)),
    }


@np.errstate(all="ignore")
def _format_1_tolerance(old: Record, stacked: np.ndarray, p: int, k: int) -> np.ndarray:
    """The residual norms under which that release aliased each column."""
    moments, solver = old["moments"], old["solver"]
    mean, scale, rounding = (read_array(moments, name, p + k + 1) for name in ("mean", "scale", "rounding"))
    squares = np.maximum(read_array(moments, "cross", 2, p + k, p + 1)[0].diagonal()[:p], 0)
    unit = scale[:p] * math.sqrt(abs(scale[-1]))
    centred, uncentred = np.sqrt(squares) / unit, np.sqrt(squares + mean[-1] * mean[:p] ** 2) / unit
    noise = rounding[:p] * uncentred + 2.0**-47 * read_array(old["factor"], "norm", p + k)[:p]
    aliased = read_array(old["factor"], "residual", p + k)[:p] == 0
    noise[aliased] += noise @ abs(stacked[p + k + 1 :] @ stacked[:p][aliased].T)
    return np.maximum(noise, centred * (solver["options"]["tol"] if solver["name"] == "Cholesky" else 1e-9))


def _format_1_covariance(robust: Record | None, used: np.ndarray, residual_norm: np.ndarray) -> Record:
    """That release lost part of a singular covariance, and left out rows of leverage next to 1.

    Either leaves a root that is singular, or nearly so.
    """
    classical = {
        "kind": "classical",
        "roots": None,
        "blind": None,
        "noise": 0.0,
        "detail": "",
        "df": None,
        "clusters": None,
        "clipped": False,
        "doubtful": False,
    }
    if robust is None:
        return classical
    require(robust["kind"] in ("HC0", "HC1", "HC2", "HC3"), "kind of errors")
    roots = read_array(robust, "roots", len(residual_norm), len(used), len(used))
    require(np.isfinite(roots).all(), "roots")
    doubtful = False
    for root in roots[residual_norm > 0] if used.any() else ():
        values = np.linalg.svd(root[used], compute_uv=False)
        doubtful |= bool(values[-1] < 1e-3 * max(1.0, values[0]))
    roots[residual_norm == 0] = np.eye(len(used))
    if (clusters := robust["clusters"]) is not None:
        classical |= {"detail": f", clustered in {clusters} groups", "df": clusters - 1}
    return classical | robust | {"roots": roots, "noise": 1e-12, "doubtful": doubtful}
