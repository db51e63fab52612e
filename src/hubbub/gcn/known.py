"""The labels that a model takes as inputs, and how it knows their nodes again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.formats.graphs.graph import Graph

_WITNESSES = 1000  # edges


@dataclass(frozen=True)
class Known:
    ids: list[str]
    """The labelled nodes, and then both ends of some edges."""
    truth: Array
    """As ``Objective.truth``, for the first."""

    @classmethod
    def of(cls, graph: Graph, truth: Array, taught: Array) -> Self:
        edges = graph.edges
        entries = np.arange(0, edges.nnz, edges.nnz // _WITNESSES + 1)
        ends = np.searchsorted(edges.indptr, entries, "right") - 1, edges.indices[entries]
        nodes = np.concatenate([np.flatnonzero(taught), *ends]).tolist()
        return cls([str(graph.nodes[at]) for at in nodes], truth[taught])

    def placed(self, graph: Graph) -> tuple[Array, Array]:
        """A label for each node, and which of them count.

        Another graph may well use the same ids, such as 0, 1, 2. It has not the same edges.
        """
        place = {str(node): at for at, node in enumerate(graph.nodes)}
        found = np.array([place.get(name, -1) for name in self.ids], np.int64)
        nodes, ends = found[: len(self.truth)], found[len(self.truth) :].reshape(2, -1)
        ends, here = ends[:, (ends >= 0).all(axis=0)], nodes >= 0
        if not ends.size or 2 * np.count_nonzero(graph.edges[*ends]) < ends.shape[1]:
            here[:] = False
        if not here.any() and len(found) > len(nodes):
            log.warning(
                "this is another graph than the one trained on, and the model does better where "
                "some labels are known: give those with --labels"
            )
        truth = np.zeros((len(place), *self.truth.shape[1:]), self.truth.dtype)
        shown = np.zeros(len(place), bool)
        truth[nodes[here]], shown[nodes[here]] = self.truth[here], True
        return truth, shown
