"""A graph as one kind of network sees it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.formats.graphs.graph import Graph
from hubbub.gcn.bins import Bins
from hubbub.gcn.encoding import Encoding
from hubbub.gcn.settings import Adjacency, Kind
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.stencil import Stencil
from hubbub.gcn.subgraph import normalised

_FURTHEST = 5  # standard deviations, so that an outlier does not drown a node's other features
_BLOCK = 1 << 15  # nodes


@dataclass(frozen=True)
class View:
    adjacency: Sparse
    """The normalised matrix, or a stencil's."""
    inputs: Array | Sparse
    mixed: bool = False
    """Whether a plain network's inputs are already ``Â X``."""
    labels: Sparse | None = None
    """Those that the network is shown."""

    @property
    def nodes(self) -> int:
        return self.inputs.height if isinstance(self.inputs, Sparse) else len(self.inputs)


@dataclass(frozen=True)
class Viewer:
    kind: Kind
    adjacency: Adjacency
    encoding: Encoding
    numbers: Bins | None = None
    degrees: Bins | None = None

    @classmethod
    def of(cls, graph: Graph, kind: Kind, adjacency: Adjacency, encoding: Encoding) -> Self:
        if kind == "plain":
            return cls(kind, adjacency, encoding)
        degrees = _degrees(graph, _directions(graph, kind, adjacency))
        return cls(kind, adjacency, encoding, Bins.of(encoding.values(graph)), Bins.of(degrees))

    @property
    def ways(self) -> int:
        heard = 0 if self.kind == "features" else 2 if self.adjacency.directions == "apart" else 1
        return heard + (self.kind != "neighbours")

    @property
    def width(self) -> int:
        """Of the inputs."""
        if self.numbers is None or self.degrees is None:
            return self.encoding.width
        return self.encoding.width + len(self.numbers) + len(self.degrees)

    def __call__(self, graph: Graph, labels: Sparse | None = None) -> View:
        if self.numbers is None or self.degrees is None:
            mixed = self.adjacency.precompute
            matrix = normalised(Sparse.of(graph.edges), self.adjacency)
            return View(matrix, self.encoding.inputs(graph, matrix if mixed else None), mixed)
        directions = _directions(graph, self.kind, self.adjacency)
        symmetric = self.adjacency.normalisation == "symmetric"
        matrix = Stencil.of(
            len(graph.nodes), directions, symmetric, self.kind != "neighbours"
        ).matrix
        values, degrees = self.encoding.values(graph), _degrees(graph, directions)
        scaled = self.encoding.scaled(values, shrunk=False)
        if sparse.issparse(scaled):
            scaled.data.clip(-_FURTHEST, _FURTHEST, scaled.data)
            ramps = np.hstack([self.numbers(values), self.degrees(degrees)])
            inputs = Sparse.of(sparse.hstack([scaled, sparse.csr_array(ramps)], "csr"))
            return View(matrix, inputs, labels=labels)
        scaled.clip(-_FURTHEST, _FURTHEST, scaled)
        joined = np.empty((len(scaled), self.width), np.float32)
        for start in range(0, len(scaled), _BLOCK):
            rows = slice(start, start + _BLOCK)
            parts = scaled[rows], self.numbers(values[rows]), self.degrees(degrees[rows])
            np.concatenate(parts, 1, joined[rows])
        return View(matrix, joined, labels=labels)


def _directions(graph: Graph, kind: Kind, adjacency: Adjacency) -> list[Any]:
    if kind == "features" or adjacency.directions == "together":
        return [] if kind == "features" else [graph.edges]
    incoming = [] if adjacency.directions == "outgoing" else [graph.arcs.T.tocsr()]
    return incoming + ([] if adjacency.directions == "incoming" else [graph.arcs])


def _degrees(graph: Graph, directions: list[Any]) -> Array:
    counts = np.reshape([np.diff(edges.indptr) for edges in directions], (-1, len(graph.nodes)))
    return np.log1p(counts.T, dtype="f4")
