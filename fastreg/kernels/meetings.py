"""Which levels meet. A cell is a row, or several with the same levels; codes are (keys, cells).

A cell whose first code is negative is left out. Empty weights or counts stand for ones. Callers pass a span
of cells at a time, so that Ctrl-C is seen.
"""

import numpy as np

from fastreg.kernels.simd.policy import inlined, kernel

Span = tuple[int, int]


@kernel
def tally(codes: np.ndarray, span: Span, key: int, amounts: np.ndarray, totals: np.ndarray) -> None:
    """Add each cell's amount to its level of this key."""
    usable, own = codes[0], codes[key]
    for cell in range(np.uint64(span[0]), np.uint64(span[1])):
        if usable[cell] >= 0:
            totals[np.uint32(own[cell])] += amounts[cell] if len(amounts) else 1.0


@kernel
def mark_cells(codes: np.ndarray, span: Span, firsts: np.ndarray, marks: np.ndarray) -> None:
    """XOR each cell's number into its levels, so that a level with one cell left names it."""
    for key in range(len(firsts) - 1):
        usable, own, first = codes[0], codes[key], firsts[key]
        for cell in range(np.uint64(span[0]), np.uint64(span[1])):
            if usable[cell] >= 0:
                marks[np.uint64(first + own[cell])] ^= np.int64(cell)


@kernel
def drop_singletons(
    codes: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    marks: np.ndarray,
    waiting: np.ndarray,
    count: int,
) -> int:
    """Drop the cells of the first `count` waiting levels, and of all that this leaves with one row."""
    dropped = 0
    while count:
        count -= 1
        if rows[waiting[count]] != 1:
            continue
        cell = marks[waiting[count]]
        for key in range(len(firsts) - 1):
            level = firsts[key] + codes[key, cell]
            rows[level] -= 1
            marks[level] ^= cell
            if rows[level] == 1:
                waiting[count] = level
                count += 1
        codes[0, cell] = -1
        dropped += 1
    return dropped


@kernel
def is_nested(codes: np.ndarray, span: Span, inner: int, outer: int, owners: np.ndarray) -> bool:
    """Whether each level of one key meets only one level of another. `owners` starts as -1."""
    for cell in range(span[0], span[1]):
        if codes[0, cell] >= 0:
            level = codes[inner, cell]
            if owners[level] >= 0 and owners[level] != codes[outer, cell]:
                return False
            owners[level] = codes[outer, cell]
    return True


@kernel
def place_entries(
    codes: np.ndarray,
    span: Span,
    keys: tuple[int, int, int],
    weights: np.ndarray,
    ends: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
) -> None:
    """Sort cells by level. keys: (the key to sort by, the key to list, where its levels start in `index`)."""
    usable, own, other = codes[0], codes[keys[0]], codes[keys[1]]
    for cell in range(np.uint64(span[0]), np.uint64(span[1])):
        if usable[cell] >= 0:
            level = np.uint32(own[cell])
            at = np.uint64(ends[level])
            ends[level] += 1
            index[at] = keys[2] + other[cell]
            if len(weights):
                values[at] = weights[cell]


@kernel
def merge_entries(
    ends: np.ndarray,
    span: Span,
    weighted: bool,
    index: np.ndarray,
    values: np.ndarray,
    seen: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Add up each level's repeated entries, in place, and write where its merged ones start.

    seen : starts as -1, and says where each listed level was last put.
    """
    used = starts[span[0]]
    for level in range(span[0], span[1]):
        first = used
        for e in range(np.uint64(ends[level - 1] if level else 0), np.uint64(ends[level])):
            j, weight = np.uint32(index[e]), values[e] if weighted else 1.0
            if seen[j] >= first:
                values[np.uint64(seen[j])] += weight
            else:
                seen[j], index[np.uint64(used)], values[np.uint64(used)] = used, j, weight
                used += 1
        starts[level + 1] = used


@inlined
def _root(parents: np.ndarray, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def connect(
    starts: np.ndarray, span: Span, index: np.ndarray, among: Span, parents: np.ndarray, anchors: np.ndarray
) -> None:
    """Join the listed levels, within `among`, that a level meets. Its anchor becomes one of them."""
    for level in range(span[0], span[1]):
        anchor = -1
        for e in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
            if among[0] <= index[e] < among[1] and parents[np.uint32(index[e])] != anchor:
                root = _root(parents, np.int64(index[e]))
                if anchor >= 0:
                    parents[max(root, anchor)] = min(root, anchor)
                anchor = root if anchor < 0 else min(root, anchor)
        anchors[level] = anchor


@kernel
def flatten(parents: np.ndarray) -> None:
    """Point each level at its root, which always comes before it."""
    for level in range(len(parents)):
        parents[level] = parents[parents[level]]
