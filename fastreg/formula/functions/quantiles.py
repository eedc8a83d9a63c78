"""Exact quantiles in bounded memory. Each pass finds 16 more bits of the values that are sought."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.columns import Chunk
from fastreg.formula.functions.base import Learning, one_pass

_BITS = 16
_MOST_DISTINCT = 1 << 15  # a bucket with no more is kept whole, which ends the search in it
_SIGN = np.uint64(1 << 63)
Limits = tuple[float, float]
EVERYWHERE = -math.inf, math.inf


def _keys(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these sorted floats."""
    bits, negative = (values + 0.0).view(np.uint64), values.searchsorted(0.0)  # -0.0 becomes 0.0
    bits[:negative] ^= ~np.uint64(0)
    bits[negative:] |= _SIGN
    return bits


def _value(key: int) -> float:
    bits = np.uint64(key)
    return float((bits ^ _SIGN if bits & _SIGN else ~bits).view(np.float64))


class _Bucket(NamedTuple):
    """The values whose keys start alike. Unless `is_whole`, `keys` have only their next bits."""

    keys: np.ndarray
    counts: np.ndarray
    is_whole: bool

    @classmethod
    def of(cls, keys: np.ndarray, counts: np.ndarray | None, shift: int, *, is_whole: bool) -> _Bucket:
        """From sorted keys, which count once each if there are no `counts`."""
        starts = _starts(keys)
        if not is_whole or len(starts) > _MOST_DISTINCT:
            keys, is_whole = keys >> np.uint64(shift) << np.uint64(shift), shift == 0
            starts = _starts(keys)
        totals = np.diff(starts, append=len(keys)) if counts is None else np.add.reduceat(counts, starts)
        return cls(keys[starts], totals, is_whole)


def _starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(keys[:1] == keys[:1], keys[1:] != keys[:-1]))


def _count(
    name: str, limits: Limits, prefixes: list[int], shift: int, x: np.ndarray, chunk: Chunk
) -> list[_Bucket]:
    if (infinite := np.isinf(x)).any():
        where = chunk.locate(chunk.start + int(infinite.argmax()))
        raise ValueError(f"{name} has an infinite value in {where}. Correct it.")
    values = np.sort(x)  # NaN comes last
    keys, buckets = (
        _keys(values[values.searchsorted(limits[0]) : values.searchsorted(limits[1], "right")]),
        [],
    )
    for prefix in prefixes:
        last = np.uint64(prefix + (1 << shift + _BITS) - 1)
        own = keys[keys.searchsorted(np.uint64(prefix)) : keys.searchsorted(last, side="right")]
        buckets.append(_Bucket.of(own, None, shift, is_whole=True))
    return buckets


def _merge(shift: int, totals: list[_Bucket], more: list[_Bucket]) -> list[_Bucket]:
    merged = []
    for a, b in zip(totals, more, strict=True):
        keys, counts = np.append(a.keys, b.keys), np.append(a.counts, b.counts)
        order = np.argsort(keys, kind="stable")
        merged.append(_Bucket.of(keys[order], counts[order], shift, is_whole=a.is_whole and b.is_whole))
    return merged


def learn_quantiles(name: str, shares: Sequence[float], limits: Limits = EVERYWHERE) -> Learning[list[float]]:
    """R's default quantiles, of the values within the limits. `name` is for errors."""
    found: dict[int, float] = {}
    sought: dict[int, tuple[int, int]] = {}  # by rank: its bucket's prefix, and its rank in there
    places: list[float] = []
    for shift in range(64 - _BITS, -1, -_BITS):
        prefixes = sorted({prefix for prefix, _ in sought.values()}) or [0]
        buckets = yield from one_pass(partial(_count, name, limits, prefixes, shift), partial(_merge, shift))
        if not places:
            if not (count := int(buckets[0].counts.sum())):
                raise ValueError(f"{name} has no values to learn from. Fill them in, or widen its boundary.")
            places = [(1 + (count - 1) * share) - 1 for share in shares]  # rounded as if counted from 1
            sought = {rank: (0, rank) for place in places for rank in (math.floor(place), math.ceil(place))}
        for rank, (prefix, within) in list(sought.items()):
            bucket = buckets[prefixes.index(prefix)]
            ends = bucket.counts.cumsum()
            at = int(ends.searchsorted(within, side="right"))
            sought[rank] = int(bucket.keys[at]), within - int(ends[at] - bucket.counts[at])
            if bucket.is_whole or not shift:
                found[rank] = _value(sought.pop(rank)[0])
        if not sought:
            break
    pairs = ((found[math.floor(place)], found[math.ceil(place)], place % 1) for place in places)
    return [low if low == high else (1 - part) * low + part * high for low, high, part in pairs]
