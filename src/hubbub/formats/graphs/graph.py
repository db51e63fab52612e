"""A graph as every reader gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    """Float32 (nodes, features), in an array or in SciPy's CSR."""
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
    values: Array
    """For each node the index of its class; or, multi-label, a row of 0 and 1."""
    known: Array

    @property
    def multi(self) -> bool:
        return self.values.ndim == 2


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Any]
    edges: Any
    """Weights in SciPy's CSR: symmetric, sorted, and without loops."""
    features: Features | None = None
    labels: Labels | None = None
    split: Array | None = None
    """For each node ``TRAIN``, ``VALIDATION``, ``TEST`` or ``UNUSED``."""


def undirected(count: int, sources: Array, targets: Array, weights: Array | None = None) -> Any:
    """A symmetric CSR matrix. An edge listed several times, either way, has its largest weight."""
    loops = sources == targets
    keep = ~loops if weights is None else ~loops & (weights > 0)
    keys = np.minimum(sources, targets)[keep].astype(np.int64) * count
    keys += np.maximum(sources, targets)[keep]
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
    if loops.any():
        log.info("  %d self-loops are merged with the one that every node gets", loops.sum())
    if len(keys) not in (len(firsts), 2 * len(firsts)):
        log.info("  %d listed edges are %d distinct undirected ones", len(keys), len(firsts))
    ends = tuple(end.astype(np.int32) for end in np.divmod(keys[firsts], count))
    upper = sparse.csr_array((weights, ends), shape=(count, count))
    edges = (upper + upper.T).tocsr()
    edges.sort_indices()
    return edges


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
