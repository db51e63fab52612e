"""From a graph's features, or its lack of them, to the inputs that a network was trained on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.graphs.graph import Features, Graph, one_hot
from hubbub.gcn.partition import parts_of
from hubbub.gcn.scaling import SPARSE_UP_TO, Scaling
from hubbub.gcn.sparse import Sparse

_MOST_EMBEDDINGS = 50_000
_NODES_AN_EMBEDDING = 256


@dataclass(frozen=True)
class Encoding:
    scaling: Scaling
    names: list[str] | None
    """The names of the features, or of the nodes if there are no features."""
    categorical: list[str]
    embedding_of: Array | None
    """Without features: the input that stands for each named node."""

    @classmethod
    def of(cls, graph: Graph, scaled: bool) -> Self:
        if features := graph.features:
            return cls(
                Scaling.of(features.values, scaled), features.names, features.categorical, None
            )
        count = width = len(graph.nodes)
        if count > _MOST_EMBEDDINGS:  # every step changes, and every exchange sends, all of them
            width = count // _NODES_AN_EMBEDDING
        owner = "each node" if width == count else f"each of {width} clusters of nodes"
        log.info("  there are no features, so a vector is learnt for %s", owner)
        scaling = Scaling(np.zeros(width, "f4"), np.ones(width, "f4"), np.zeros(width, bool), True)
        return cls(scaling, list(map(str, graph.nodes)), [], parts_of(graph.edges, width))

    @property
    def width(self) -> int:
        return len(self.scaling.shift)

    @property
    def table_columns(self) -> dict[str, bool]:
        """The columns of a features table that are used, and whether each is categorical."""
        names = self.names if self.names and self.embedding_of is None else []
        return dict.fromkeys(names, False) | dict.fromkeys(self.categorical, True)

    def inputs(self, graph: Graph, adjacency: Sparse | None) -> Array | Sparse:
        """The network's inputs (nodes, width): ``X``, or ``Â X`` if given an ``adjacency``."""
        if self.embedding_of is not None:
            values = self._embeddings(graph, self.embedding_of)
        elif graph.features is None:
            raise HubbubError("the model was trained with features: give them with --features")
        else:
            values = self.scaling(self._in_order(graph.features))
        if not sparse.issparse(values):
            return adjacency.times(values) if adjacency else values
        if adjacency:
            values = sparse.csr_array(adjacency[::-1], shape=graph.edges.shape) @ values
            if values.nnz > SPARSE_UP_TO * values.shape[0] * values.shape[1]:
                return values.toarray()
        return Sparse.of(values)

    def _embeddings(self, graph: Graph, embedding_of: Array) -> Any:
        if graph.features:
            log.warning("the model was trained without features, so these are not used")
        known = dict(zip(self.names or (), embedding_of.tolist(), strict=True))
        found = np.array([known.get(str(node), -1) for node in graph.nodes])
        if (found < 0).all():
            raise HubbubError(
                "the model was trained without features and knows none of these nodes: give it "
                "the graph that it was trained on"
            )
        if new := np.count_nonzero(found < 0):
            log.warning("%d nodes are new to the model: only their neighbours speak for them", new)
        return one_hot(found, self.width)

    def _in_order(self, features: Features) -> Any:
        """The model's columns: by name, or by place where one side has no names."""
        values, given = features.values, features.names
        by_place = given is None or (self.names is None and not features.from_triples)
        if by_place and values.shape[1] != self.width:
            raise HubbubError(
                f"the model takes {self.width} features and the graph has {values.shape[1]}: give "
                "the features that it was trained with"
            )
        if given is None or by_place or given == self.names:
            return values
        own = {name: at for at, name in enumerate(self.names or map(str, range(self.width)))}
        places = np.array([own.get(name, -1) for name in given], np.int64)
        categories = tuple(f"{column}=" for column in self.categorical)
        lacking = [name for name in own.keys() - given if not name.startswith(categories)]
        if (lacking and not features.from_triples) or (places < 0).all():
            raise HubbubError(
                f"the features lack {some(sorted(lacking or own))}: give those that the model was "
                "trained with"
            )
        if unused := [name for name in given if name not in own]:
            log.warning("features that the model never saw are not used: %s", some(unused))
        ordered = values @ one_hot(places, self.width)
        return ordered.tocsr().sorted_indices() if sparse.issparse(ordered) else ordered
