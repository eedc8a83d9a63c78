"""Which covariance estimator `se=` and `cluster=` ask for."""

from __future__ import annotations

from typing import Any

from fastreg.inference.autocorrelated import DriscollKraay, NeweyWest
from fastreg.inference.clustered import MAX_CLUSTER_KEYS, Clustered
from fastreg.inference.covariance import CovarianceEstimator
from fastreg.inference.heteroskedastic import HC_KINDS, Heteroskedastic
from fastreg.support.messages import listing

Errors = str | NeweyWest | DriscollKraay | None


def choose_covariance(se: object, clusters: list[Any] | None) -> CovarianceEstimator | None:
    """None for classical errors, which need no rows."""
    if se is None and clusters is None:
        return None
    if isinstance(se, NeweyWest | DriscollKraay):
        if clusters is not None:
            raise ValueError(
                f"se={type(se).__name__}(...) cannot be clustered. Pass only one of se and cluster."
            )
        return se
    if se is not None and not (isinstance(se, str) and se in HC_KINDS):
        raise ValueError(
            f"se is {se!r}. Use None for classical errors, one of {listing(HC_KINDS)}, "
            "NeweyWest(lags) or DriscollKraay(lags, time)."
        )
    if clusters is None:
        return Heteroskedastic(str(se))
    if se in ("HC2", "HC3"):
        raise ValueError(f'se="{se}" cannot be clustered. Leave se out, or use "HC0" or "HC1".')
    if not 1 <= len(clusters) <= MAX_CLUSTER_KEYS:
        raise ValueError(f"cluster has {len(clusters):,} keys. Give from 1 to {MAX_CLUSTER_KEYS}.")
    names = (
        ["cluster"] if len(clusters) == 1 else [f"cluster key {place + 1}" for place in range(len(clusters))]
    )
    return Clustered(se or "HC1", dict(zip(names, clusters, strict=True)))
