"""A decoding graph laid out for the search kernels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import HubbubError
from hubbub.formats.automata import Fst

ARC = np.dtype([("state", np.int32), ("column", np.int32), ("cost", np.float32)])


@dataclass(frozen=True)
class Adjacency:
    """Arcs grouped by the state at one end; each names the state at its other end.

    State ``s`` owns the emitting arcs ``bounds[2s] : bounds[2s + 1]``, then the epsilon arcs up
    to ``bounds[2s + 2]``.
    """

    bounds: Array
    arcs: Array
    fst_arc: Array
    """The index of each arc in the ``Fst``."""

    @classmethod
    def build(cls, fst: Fst, near: Array, far: Array, columns: Array) -> Self:
        group = 2 * near + (fst.label == 0)
        order = np.argsort(group, kind="stable").astype(np.int32)
        arcs = np.empty(len(order), ARC)
        arcs["state"], arcs["column"], arcs["cost"] = far[order], columns[order], fst.cost[order]
        bounds = offsets_of(np.bincount(group, minlength=2 * fst.states))
        return cls(bounds.astype(np.int32), arcs, order)

    def with_costs(self, costs: Array) -> Self:
        arcs = self.arcs.copy()
        arcs["cost"] = costs[self.fst_arc]
        return replace(self, arcs=arcs)


@dataclass(frozen=True)
class SearchGraph:
    fst: Fst
    outgoing: Adjacency
    incoming: Adjacency
    depth: Array
    """By state, the longest run of epsilon arcs that leads to it."""
    columns: int
    word_penalty: float = 0.0

    @classmethod
    def build(cls, fst: Fst, column_of_label: Array) -> Self:
        """Lay out an FST. ``column_of_label`` maps input labels to log-likelihood columns."""
        if not 0 <= fst.start < fst.states or fst.label.max(initial=0) >= len(column_of_label):
            raise HubbubError("the graph is empty or belongs to another model: build it again")
        columns = np.where(fst.label > 0, column_of_label[fst.label], 0)
        return cls(
            fst,
            Adjacency.build(fst, fst.source, fst.target, columns),
            Adjacency.build(fst, fst.target, fst.source, columns),
            _epsilon_depth(fst),
            int(columns.max(initial=0)) + 1,
        )

    def with_word_penalty(self, penalty: float) -> Self:
        """Search as if each word cost ``penalty`` more. Lattices keep the graph's own costs."""
        if penalty == self.word_penalty:
            return self
        costs = self.fst.cost + np.float32(penalty) * (self.fst.word != 0)
        outgoing, incoming = self.outgoing.with_costs(costs), self.incoming.with_costs(costs)
        return replace(self, outgoing=outgoing, incoming=incoming, word_penalty=penalty)


def _epsilon_depth(fst: Fst) -> Array:
    depth = np.zeros(fst.states, np.int32)
    source, target = fst.source[fst.label == 0], fst.target[fst.label == 0]
    level = 0
    while len(source):
        level += 1
        depth[target] = level
        deeper = depth[source] == level
        if deeper.all():
            raise HubbubError("the graph has a cycle of epsilon arcs: remove it, or determinise")
        source, target = source[deeper], target[deeper]
    return depth
