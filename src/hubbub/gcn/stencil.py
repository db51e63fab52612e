"""What a residual layer gathers: each node itself, and its neighbours in each direction.

They are the rows of one sparse matrix, node by node. So its product with a layer, reshaped, has
them side by side, and one dense product then gives each its own weights.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import Subgraph

_OUTSIDE, _UNREACHED = -1, -2


@dataclass(frozen=True)
class Stencil:
    matrix: Sparse
    ways: int
    """Rows for each node."""

    @classmethod
    def of(cls, count: int, directions: list[Any], symmetric: bool, own: bool) -> Self:
        """From SciPy's CSR matrices, in which a node's row has those that it hears."""
        parts = own * [sparse.eye_array(count, dtype="f4", format="csr")]
        for edges in directions:
            heard, told = (np.maximum(edges.sum(axis, np.float64), 1e-30) for axis in (1, 0))
            values = edges.data / np.repeat(heard ** (1 - symmetric / 2), np.diff(edges.indptr))
            values /= np.sqrt(told)[edges.indices] if symmetric else 1
            arrays = values.astype("f4"), edges.indices, edges.indptr
            parts.append(sparse.csr_array(arrays, shape=edges.shape))
        by_node = np.arange(count * len(parts)).reshape(-1, count).T.ravel()
        return cls(Sparse.of(sparse.vstack(parts, "csr")[by_node]), len(parts))


class StencilCutter:
    """As ``SubgraphBuilder``. A row keeps its sum, so those in the batch speak for the others."""

    def __init__(self, stencil: Stencil) -> None:
        self._stencil = stencil
        self._place = np.full(stencil.matrix.height // stencil.ways, _OUTSIDE, np.int32)

    def cut(self, nodes: Array, targets: Array, hops: int) -> Subgraph:
        matrix, ways = self._stencil.matrix, self._stencil.ways
        order, within, *rows = _cut(*matrix, ways, self._place, nodes, targets, hops)
        return Subgraph(order, within, Sparse(*rows))


@kernel
def _cut(
    starts: Array, columns: Array, weights: Array, ways: int, place: Array, nodes: Array,
    targets: Array, hops: int,
) -> tuple[Array, Array, Array, Array, Array]:  # fmt: skip
    room = 0
    for node in nodes:
        place[node] = _UNREACHED
        room += starts[(node + 1) * ways] - starts[node * ways]
    order, within = np.empty(len(nodes), np.int32), np.empty(hops + 1, np.int64)
    for index, node in enumerate(targets):
        order[index], place[node] = node, index
    new_starts = np.zeros(ways * len(nodes) + 1, np.int64)
    new_columns, values = np.empty(room + 1, np.int32), np.empty(room + 1, np.float32)

    reached, done, end = len(targets), 0, 0
    within[0] = reached
    for hop in range(hops):
        for row in range(ways * done, ways * within[hop]):
            old, first, whole, kept = order[row // ways] * ways + row % ways, end, 0.0, 0.0
            for entry in range(np.uint64(starts[old]), np.uint64(starts[old + 1])):
                other, weight = np.uint32(columns[entry]), weights[entry]
                if place[other] == _UNREACHED:
                    order[reached], place[other] = other, reached
                    reached += 1
                inside = place[other] != _OUTSIDE  # a branch would be mispredicted
                new_columns[end], values[end] = place[other], weight
                whole, kept, end = whole + weight, kept + inside * weight, end + inside
            factor = np.float32(whole / kept) if kept > 0 else np.float32(0)
            for entry in range(np.uint64(first), np.uint64(end)):
                values[entry] *= factor
            new_starts[row + 1] = end
        done, within[hop + 1] = within[hop], reached
    for node in nodes:
        place[node] = _OUTSIDE
    return order[:reached], within, new_starts[: ways * done + 1], new_columns[:end], values[:end]
