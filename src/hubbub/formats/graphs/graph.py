"""A graph as every reader gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.progress import log

TRAIN, VALIDATION, TEST, UNUSED = 0, 1, 2, -1
SET_NAMES = "train", "val", "test"
MOST_NODES = 2**31 - 1
MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Features:
    values: Any
    """Float32 (nodes, features), in an array or in SciPy's CSR. NaN is a missing number."""
    names: list[str] | None = None
    """The columns' names. A category's is ``column=category``."""
    categorical: list[str] = field(default_factory=list)
    from_triples: bool = False
    """Whether they came as triples, in which a feature that is not named is zero everywhere."""
    blank: int = 0
    """Nodes that had no row, and got zeros."""


@dataclass(frozen=True)
class Labels:
    classes: list[Any]
    """Empty if the labels are quantities."""
    values: Array
    """For each node its quantity, the index of its class, or, multi-label, a row of 0 and 1."""
    known: Array

    @property
    def multi(self) -> bool:
        return self.values.ndim == 2

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind == "f"

    def of(self, nodes: Array | list[int]) -> "Labels":
        return Labels(self.classes, self.values[nodes], self.known[nodes])


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Any]
    edges: Any
    """Weights in SciPy's CSR: symmetric, sorted, and without loops."""
    features: Features | None = None
    labels: Labels | None = None
    split: Array | None = None
    """For each node ``TRAIN``, ``VALIDATION``, ``TEST`` or ``UNUSED``."""
    listed: tuple[Array, Array, Array | None] | None = None
    """Sources, targets and weights, as they were given."""

    @cached_property
    def arcs(self) -> Any:
        """As ``edges``, with a row for each source. It is ``edges`` itself if all go both ways."""
        if self.listed is None:
            return self.edges
        arcs = _distinct(len(self.nodes), *self.listed)[0]
        return self.edges if arcs.nnz == self.edges.nnz else arcs

    def of(self, kept: Array) -> "Graph":
        """The subgraph of some nodes, without labels."""
        features = self.features and replace(self.features, values=self.features.values[kept])
        arcs = self.arcs[kept][:, kept].tocoo()
        nodes, listed = [self.nodes[at] for at in kept.tolist()], (*arcs.coords, arcs.data)
        return Graph(nodes, self.edges[kept][:, kept], features, listed=listed)


def undirected(count: int, sources: Array, targets: Array, weights: Array | None = None) -> Any:
    """A symmetric CSR matrix. An edge listed several times, either way, has its largest weight."""
    ends = np.minimum(sources, targets), np.maximum(sources, targets)
    upper, listed = _distinct(count, *ends, weights)
    if loops := np.count_nonzero(sources == targets):
        log.info("  %d self-loops are merged with the one that every node gets", loops)
    if listed not in (upper.nnz, 2 * upper.nnz):
        log.info("  %d listed edges are %d distinct undirected ones", listed, upper.nnz)
    edges = (upper + upper.T).tocsr()
    edges.sort_indices()
    return edges


def _distinct(count: int, sources: Array, targets: Array, weights: Array | None) -> tuple[Any, int]:
    """A CSR matrix without loops, and how many of the listed edges went into it."""
    keep = (sources != targets) & (True if weights is None else weights > 0)
    keys = sources[keep].astype(np.int64) * count
    keys += targets[keep].astype(np.int64, copy=False)
    if weights is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys, weights = keys[order], weights[keep][order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    if weights is None or not len(keys):
        weights = np.ones(len(firsts), np.float32)
    else:
        weights = np.maximum.reduceat(weights, firsts).astype(np.float32)
    ends = tuple(end.astype(np.int32) for end in np.divmod(keys[firsts], count))
    return sparse.csr_array((weights, ends), shape=(count, count)), len(keys)


def one_hot(columns: Array, width: int) -> Any:
    """SciPy's CSR with a 1 in each row at its column, unless that is negative."""
    rows = np.flatnonzero(columns >= 0)
    entries = np.ones(len(rows), np.float32), (rows, columns[rows])
    return sparse.csr_array(entries, shape=(len(columns), width))


def natural_order(names: Sequence[str]) -> list[int]:
    """Indices that sort the names: as numbers if all are whole numbers, else as text."""
    whole = all(len(name) < 40 and name.removeprefix("-").isdecimal() for name in names)
    if not whole:
        return sorted(range(len(names)), key=names.__getitem__)
    values = list(map(int, names))
    if max(map(len, names), default=0) < 19:  # so that they fit 64 bits
        order = np.argsort(array := np.array(values, np.int64))
        if np.diff(array[order]).all():
            return order.tolist()
    return sorted(range(len(names)), key=lambda at: (values[at], names[at]))


def ranks_of(order: Sequence[int]) -> Array:
    """Where each old index stands in ``order``."""
    ranks = np.empty(len(order), np.int32)
    ranks[np.array(order, np.int64)] = np.arange(len(order))
    return ranks
