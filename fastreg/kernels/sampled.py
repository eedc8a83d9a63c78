"""A sampled Cholesky factor of a graph's Laplacian (Kyng and Sachdeva, 2016), for a preconditioner.

Eliminating a vertex joins its neighbours by a random tree in place of a clique, with the same expected
weights, so the graph never grows. Each kernel stops when it may lack room, or has worked for long, and
goes on from `state` when it is called again.

graph : (heads, degrees, links, weights). Half-edge e leads to links[e, 0], and the next in its list is
    links[e, 1]. An eliminated vertex has a negative degree.
star : (vertices, weights, running totals), with room for every vertex.
"""

import numpy as np

from fastreg.kernels.effects import Meetings
from fastreg.kernels.simd.policy import helper, inlined, kernel

Graph = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Star = tuple[np.ndarray, np.ndarray, np.ndarray]
# Entries of `state`. The last three are for sweeps over the waiting vertices.
EDGES, DONE, SEED, LIMIT, CURSOR, KEPT = range(6)
STATE = 6
_CALL_EDGES = 1 << 21
_GONE = -(1 << 30)


@inlined
def _sort(vertices: np.ndarray, weights: np.ndarray, size: int) -> None:
    """By rising weight, which keeps the sample's variance low. It is Shell's sort, which needs no room."""
    gap = 1
    while 3 * gap + 1 < size:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, size):
            vertex, weight, j = vertices[i], weights[i], i
            while j >= gap and weights[j - gap] > weight:
                vertices[j], weights[j], j = vertices[j - gap], weights[j - gap], j - gap
            vertices[j], weights[j] = vertex, weight
        gap //= 3


@inlined
def _link(graph: Graph, edge: int, a: int, b: int, weight: float) -> None:
    heads, degrees, links, weights = graph
    links[edge, 0], links[edge, 1], weights[edge], heads[a] = b, heads[a], weight, edge
    degrees[a] += 1


@inlined
def _join(graph: Graph, star: Star, size: int, state: np.ndarray) -> float:
    """Link each neighbour to one heavier one, chosen by weight. Returns the star's total weight."""
    vertices, weights, later = star
    _sort(vertices, weights, size)
    total = 0.0
    for i in range(size - 1, -1, -1):
        later[i], total = total, total + weights[i]
    for i in range(size - 1):
        state[SEED] = state[SEED] * 6364136223846793005 + 1442695040888963407
        wanted, low, high = later[i] * ((state[SEED] >> 11) / 2.0**53 + 0.5), i + 1, size - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if later[middle] <= wanted else (middle + 1, high)
        weight = weights[i] * (later[i] / total)
        _link(graph, state[EDGES], vertices[i], vertices[low], weight)
        _link(graph, state[EDGES] + 1, vertices[low], vertices[i], weight)
        state[EDGES] += 2
    return total


@kernel
def eliminate_levels(table: Meetings, graph: Graph, star: Star, state: np.ndarray) -> None:
    """Make the graph that the table's levels leave among the listed ones, but for those past its end."""
    (starts, index, values), (heads, _, links, _), begun = table, graph, state[EDGES]
    while state[DONE] < len(starts) - 1 and state[EDGES] < begun + _CALL_EDGES:
        first, last, size = starts[state[DONE]], starts[state[DONE] + 1], 0
        if state[EDGES] + 2 * (last - first) > len(links):
            return
        for e in range(first, last):
            if index[e] < len(heads):
                star[0][size], star[1][size] = index[e], values[e]
                size += 1
        if size > 1:
            _join(graph, star, size, state)
        state[DONE] += 1


@helper
def _next_vertex(degrees: np.ndarray, waiting: np.ndarray, left: int, state: np.ndarray) -> int:
    """One of low degree. Sweeps with a rising limit stand in for a priority queue."""
    while True:
        if state[KEPT] == left:
            state[CURSOR], state[KEPT], state[LIMIT] = 0, 0, state[LIMIT] + 1 + state[LIMIT] // 4
        vertex = waiting[state[CURSOR]]
        if degrees[vertex] <= state[LIMIT]:
            return vertex
        waiting[state[KEPT]] = vertex
        state[KEPT] += 1
        state[CURSOR] += 1


@kernel
def eliminate_vertices(
    graph: Graph,
    star: Star,
    places: np.ndarray,
    waiting: np.ndarray,
    state: np.ndarray,
    order: np.ndarray,
    pivots: np.ndarray,
    columns: Meetings,
) -> None:
    """Write each step's vertex, inverse pivot, and neighbours' shares. `places` starts as -1."""
    (heads, degrees, links, weights), (starts, index, shares), begun = graph, columns, state[EDGES]
    while state[DONE] < len(heads) and state[EDGES] < begun + _CALL_EDGES:
        step, size = state[DONE], 0
        vertex = _next_vertex(degrees, waiting, len(heads) - step, state)
        if state[EDGES] + 2 * degrees[vertex] > len(links) or starts[step] + degrees[vertex] > len(index):
            return
        state[CURSOR] += 1
        edge, degrees[vertex] = heads[vertex], _GONE
        while edge >= 0:
            other = links[edge, 0]
            if degrees[other] >= 0:
                degrees[other] -= 1
                if places[other] < 0:
                    places[other], star[0][size], star[1][size] = size, other, 0.0
                    size += 1
                star[1][places[other]] += weights[edge]
            edge = links[edge, 1]
        total = _join(graph, star, size, state)
        for i in range(size):
            places[star[0][i]] = -1
            index[starts[step] + i], shares[starts[step] + i] = star[0][i], star[1][i] / total
        order[step], pivots[step], starts[step + 1] = vertex, 1 / total if size else 0.0, starts[step] + size
        state[DONE] += 1
