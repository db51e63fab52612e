"""The decision tree that ties the states of cross-word triphones to pdfs."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.hmm.phones import POSITIONS, SILENCE, PhoneSet
from hubbub.hmm.topology import BLANK, MOST_STATES, Topology

LEFT, CENTRE, RIGHT, STATE = range(4)
"""The columns of a *context*: three phones, and an HMM state of the middle one."""

_KEYS = "tree.roots", "tree.column", "tree.members", "tree.children"
_POSITION_QUESTIONS = "B", "E", "I", "S", "BS", "ES", "BE"
_FEWEST_FRAMES = 50  # in a leaf


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered; a negative number ``n`` is the leaf of pdf ``~n``."""

    roots: Array
    """The first node, (phones, HMM states)."""
    column: Array
    """By node, which phone of the context it asks about."""
    members: Array
    """By node and phone, whether the answer is yes."""
    children: Array
    """By node, where no and yes lead."""

    @classmethod
    def monophone(cls, phones: PhoneSet, topology: Topology) -> Self:
        """One pdf for each state of each base phone."""
        roots = np.full((len(phones), MOST_STATES), ~0, np.int32)
        pdfs: dict[tuple[int, int], int] = {}
        for phone, hmm in topology.hmms(phones).items():
            for state in range(len(hmm)):
                roots[phone, state] = ~pdfs.setdefault((phones.base[phone], state), len(pdfs))
        nothing = np.zeros((0, 2), np.int32)
        return cls(roots, nothing[:, 0], np.zeros((0, len(phones)), bool), nothing)

    @classmethod
    def with_blank(cls, phones: PhoneSet) -> Self:
        """CTC's pdfs. Its one question lets the silence that opens an utterance be a blank."""
        roots = np.repeat(~(phones.base + 1), MOST_STATES).reshape(-1, MOST_STATES)
        children = np.array([[roots[SILENCE, 0], ~BLANK]], np.int32)
        roots[:, 1], roots[SILENCE, 0] = ~BLANK, 0
        edge = np.arange(len(phones))[None] == 0
        return cls(roots.astype(np.int32), np.array([LEFT], np.int32), edge, children)

    def extended(self, phones: PhoneSet, topology: Topology) -> Self:
        """For more phones. Each of their states has a new pdf, and no question holds of them."""
        known, own = len(self.roots), ~Tree.monophone(phones, topology).roots
        leaves = 1 + max((~self.roots).max(), (~self.children).max(initial=0))
        added = np.maximum(own[known:] - own[known, 0], 0) + leaves
        members = np.pad(self.members, ((0, 0), (0, len(phones) - known)))
        return replace(self, roots=np.vstack([self.roots, ~added], dtype="i4"), members=members)

    def to_arrays(self) -> dict[str, Array]:
        arrays = self.roots, self.column, self.members, self.children
        return dict(zip(_KEYS, arrays, strict=True))

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(*(arrays[key] for key in _KEYS))

    def pdfs_of(self, contexts: Array) -> Array:
        nodes = self.roots[contexts[:, CENTRE], contexts[:, STATE]]
        asking = np.flatnonzero(nodes >= 0)
        while len(asking):
            here = nodes[asking]
            yes = self.members[here, contexts[asking, self.column[here]]]
            nodes[asking] = here = self.children[here, yes.view(np.int8)]
            asking = asking[here >= 0]
        return ~nodes

    def reachable(self, phone: int, state: int) -> Iterator[int]:
        """The pdfs that this state of this phone has in some context."""
        nodes = [int(self.roots[phone, state])]
        while nodes:
            if (node := nodes.pop()) < 0:
                yield ~node
            elif self.column[node] == CENTRE:
                nodes.append(int(self.children[node, int(self.members[node, phone])]))
            else:
                nodes += self.children[node].tolist()


def grow_tree(
    phones: PhoneSet, topology: Topology, contexts: Array, moments: Array, leaves: int
) -> Tree:
    """Split greedily, by the likelihood of one Gaussian a leaf, until there are ``leaves`` pdfs.

    ``moments`` has a row for each context: its count, its sums, and its sums of squares.
    """
    start = Tree.monophone(phones, topology)
    root_of = start.pdfs_of(contexts)
    splitter = _Splitter(phones, contexts, moments)
    pdfs = int(~start.roots.min()) + 1
    # While it grows, a leaf is known by the slot that points at it: the roots', then children's.
    slots, members = [~pdf for pdf in range(pdfs)], []
    columns: list[int] = []
    rows_of = {pdf: np.flatnonzero(root_of == pdf) for pdf in range(pdfs)}
    splittable = np.unique(root_of[phones.is_speech[contexts[:, CENTRE]]]).tolist()
    candidates = [(*splitter.best(rows_of[slot]), slot) for slot in splittable]
    heapq.heapify(candidates)
    roots = pdfs
    while pdfs < leaves and candidates and candidates[0][0] < 0:
        _, column, question, slot = heapq.heappop(candidates)
        rows, asked = rows_of.pop(slot), splitter.phones_of(column, question)
        yes = asked[contexts[rows, column]]
        for part, leaf in ((rows[~yes], slots[slot]), (rows[yes], ~pdfs)):
            rows_of[len(slots)] = part
            heapq.heappush(candidates, (*splitter.best(part), len(slots)))
            slots.append(leaf)
        slots[slot] = len(columns)
        columns.append(column)
        members.append(asked)
        pdfs += 1
    pointers = np.array(slots, np.int32)
    return Tree(
        pointers[~start.roots],
        np.array(columns, np.int32),
        np.array(members, bool).reshape(-1, len(phones)),
        pointers[roots:].reshape(-1, 2),
    )


class _Splitter:
    """Finds the best question: on a neighbour's base phone, or on the position in the word."""

    def __init__(self, phones: PhoneSet, contexts: Array, moments: Array) -> None:
        self._contexts, self._moments = contexts, moments
        _, variance = _gaussian(moments.sum(axis=0))
        self._floor = 0.01 * variance + 1e-10
        classes = _phone_classes(phones, contexts, moments, np.sqrt(variance + 1e-10))
        places = np.array([[mark in q for mark in POSITIONS] for q in _POSITION_QUESTIONS])
        self._value_of = phones.base, phones.position, phones.base
        self._questions = classes, places, classes

    def phones_of(self, column: int, question: int) -> Array:
        return self._questions[column][question][self._value_of[column]]

    def best(self, rows: Array) -> tuple[float, int, int]:
        """The best split of these rows: its negated gain, its column and its question."""
        moments = self._moments[rows]
        total = moments.sum(axis=0)
        best = 0.0, 0, 0
        for column, questions in enumerate(self._questions):
            values = self._value_of[column][self._contexts[rows, column]]
            yes = questions @ ((values == np.arange(questions.shape[1])[:, None]) @ moments)
            allowed = np.flatnonzero(np.minimum(yes[:, 0], total[0] - yes[:, 0]) >= _FEWEST_FRAMES)
            if len(allowed):
                yes = yes[allowed]
                gains = self._loglik(yes) + self._loglik(total - yes) - self._loglik(total)
                best = min(best, (-float(gains.max()), column, int(allowed[gains.argmax()])))
        return best

    def _loglik(self, moments: Array) -> Array:
        variance = np.maximum(_gaussian(moments)[1], self._floor)
        return -0.5 * moments[..., 0] * np.log(variance).sum(axis=-1)


def _gaussian(moments: Array) -> tuple[Array, Array]:
    mean, square = np.split(moments[..., 1:] / np.maximum(moments[..., :1], 1), 2, axis=-1)
    return mean, np.maximum(square - mean**2, 0)


def _phone_classes(phones: PhoneSet, contexts: Array, moments: Array, deviation: Array) -> Array:
    """Sets of base phones that sound alike at their start, middle or end, and each one alone."""
    from scipy.cluster.hierarchy import linkage  # slow to import, and needed only here

    count = len(phones.bases)
    sums = np.zeros((min(contexts[:, STATE].max() + 1, 3), count, moments.shape[1]))
    np.add.at(sums, (np.minimum(contexts[:, STATE], 2), phones.base[contexts[:, CENTRE]]), moments)
    classes = []
    for means in _gaussian(sums)[0] / deviation:
        clusters = list(np.eye(count, dtype=bool))
        for one, other in linkage(means, "ward")[:-1, :2].astype(int):
            clusters.append(clusters[one] | clusters[other])
        classes += clusters
    return np.unique(classes, axis=0)
