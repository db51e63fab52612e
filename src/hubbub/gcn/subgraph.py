"""The subgraph that a batch's nodes induce, renormalised, and cut to what its labels depend on."""

from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel
from hubbub.gcn.settings import Adjacency
from hubbub.gcn.sparse import Sparse

_OUTSIDE, _UNREACHED = -1, -2


@dataclass(frozen=True)
class Subgraph:
    nodes: Array
    """The targets, then the nodes one hop from them, and so on."""
    within: Array
    """How many of them lie within 0, 1, ... hops. So each layer computes a shorter prefix."""
    adjacency: Sparse
    """A row for each node but those of the last hop."""


class SubgraphBuilder:
    """Cuts subgraphs out of one symmetric graph without loops, in time that is the subgraph's."""

    def __init__(self, edges: Sparse, settings: Adjacency) -> None:
        self._edges, self._settings = edges, settings
        self._place = np.full(edges.height, _OUTSIDE, np.int32)

    def cut(self, nodes: Array, targets: Array, hops: int) -> Subgraph:
        """The subgraph of ``nodes`` within ``hops`` of ``targets``. Degrees count all ``nodes``."""
        symmetric = self._settings.normalisation != "row"
        order, within, *adjacency = _cut(
            *self._edges, self._place, nodes, targets, hops, symmetric, self._settings.diagonal
        )
        return Subgraph(order, within, Sparse(*adjacency))


def normalised(edges: Sparse, settings: Adjacency) -> Sparse:
    """The whole graph's adjacency matrix."""
    nodes = np.arange(edges.height, dtype=np.int32)
    return SubgraphBuilder(edges, settings).cut(nodes, nodes, 1).adjacency


@kernel
def _cut(
    starts: Array, columns: Array, weights: Array, place: Array, nodes: Array, targets: Array,
    hops: int, symmetric: bool, diagonal: float,
) -> tuple[Array, Array, Array, Array, Array]:  # fmt: skip
    room = len(nodes)
    for node in nodes:
        place[node] = _UNREACHED
        room += starts[node + 1] - starts[node]
    order, degrees = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.float32)
    for index, node in enumerate(targets):
        order[index], place[node] = node, index
    within, new_starts = np.empty(hops + 1, np.int64), np.zeros(len(nodes) + 1, np.int64)
    new_columns, values = np.empty(room, np.int32), np.empty(room, np.float32)

    reached, rows, end = len(targets), 0, 0
    within[0] = reached
    for hop in range(hops):
        for row in range(rows, within[hop]):
            node, degree = order[row], 1.0
            new_columns[end], values[end] = row, 1 + diagonal
            end += 1
            for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                other = np.uint32(columns[entry])
                if place[other] == _UNREACHED:
                    order[reached], place[other] = other, reached
                    reached += 1
                if place[other] != _OUTSIDE:
                    new_columns[end], values[end] = place[other], weights[entry]
                    degree += weights[entry]
                    end += 1
            new_starts[row + 1], degrees[row] = end, degree
        rows, within[hop + 1] = within[hop], reached
    for row in range(rows, reached):
        node, degree = order[row], 1.0
        for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            degree += weights[entry] * (place[np.uint32(columns[entry])] != _OUTSIDE)
        degrees[row] = degree
    for node in nodes:
        place[node] = _OUTSIDE

    for row in range(reached):
        degrees[row] = 1 / np.sqrt(degrees[row])
    for row in range(rows):
        for entry in range(np.uint64(new_starts[row]), np.uint64(new_starts[row + 1])):
            values[entry] *= degrees[row] * degrees[new_columns[entry] if symmetric else row]
    return order[:reached], within, new_starts[: rows + 1], new_columns[:end], values[:end]
