"""From a graph's features, or its lack of them, to the inputs that a network was trained on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.graphs.graph import Features, Graph, one_hot
from hubbub.gcn.gaps import Gaps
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
    gaps: Gaps

    @classmethod
    def of(cls, graph: Graph, scaled: bool) -> Self:
        if features := graph.features:
            gaps = Gaps.of(features.values)
            if len(gaps.flagged):
                lacking = [features.names[at] if features.names else str(at) for at in gaps.flagged]
                log.info("  missing numbers get their column's mean: %s", some(lacking))
            scaling = Scaling.of(gaps.filled(features.values), scaled)
            return cls(scaling, features.names, features.categorical, None, gaps)
        count = width = len(graph.nodes)
        if count > _MOST_EMBEDDINGS:  # every step changes, and every exchange sends, all of them
            width = count // _NODES_AN_EMBEDDING
        owner = "each node" if width == count else f"each of {width} clusters of nodes"
        log.info("  there are no features, so a vector is learnt for %s", owner)
        scaling = Scaling(np.zeros(width, "f4"), np.ones(width, "f4"), np.zeros(width, bool), True)
        names, gaps = list(map(str, graph.nodes)), Gaps.none(scaling.shift)
        return cls(scaling, names, [], parts_of(graph.edges, width), gaps)

    @property
    def width(self) -> int:
        return len(self.scaling.shift)

    @property
    def table_columns(self) -> dict[str, bool]:
        """The columns of a features table that are used, and whether each is categorical."""
        names = self.names if self.names and self.embedding_of is None else []
        return dict.fromkeys(names, False) | dict.fromkeys(self.categorical, True)

    def values(self, graph: Graph) -> Any:
        """The model's columns, without gaps, in an array or in SciPy's CSR."""
        if self.embedding_of is not None:
            return self._embeddings(graph, self.embedding_of)
        if graph.features is None:
            raise HubbubError("the model was trained with features: give them with --features")
        return self.gaps.filled(self._in_order(graph.features))

    def scaled(self, values: Any, shrunk: bool = True) -> Any:
        """Unless they are ``shrunk``, sparse rows keep their lengths."""
        scaling = replace(self.scaling, pooled=self.scaling.pooled & shrunk)
        return scaling(values) if self.embedding_of is None else values

    def inputs(self, graph: Graph, adjacency: Sparse | None) -> Array | Sparse:
        """A plain network's inputs (nodes, width): ``X``, or ``Â X`` if given an ``adjacency``."""
        values = self.scaled(self.values(graph))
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
        values, given, width = features.values, features.names, len(self.gaps.means)
        by_place = given is None or (self.names is None and not features.from_triples)
        if by_place and values.shape[1] != width:
            raise HubbubError(
                f"the model takes {width} features and the graph has {values.shape[1]}: give "
                "the features that it was trained with"
            )
        if given is None or by_place or given == self.names:
            return values
        own = {name: at for at, name in enumerate(self.names or map(str, range(width)))}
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
        ordered = values @ one_hot(places, width)
        return ordered.tocsr().sorted_indices() if sparse.issparse(ordered) else ordered
