"""Forced alignment: a transcript's graph, built directly, and the best path through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from uuid import UUID

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.formats.automata import Fst
from hubbub.hmm.expand import add_self_loops, expand_hmms
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.search.decoder import align
from hubbub.search.graph import SearchGraph

_BEAM = 12.0


@dataclass(frozen=True)
class Aligner:
    system: HmmSystem
    vocabulary: Vocabulary
    series: UUID | None = None
    """Names passes over the same few transcripts, for which each process keeps its graphs."""

    def graph(self, words: Sequence[str]) -> Fst:
        """A graph of every pronunciation of these words, with optional silence around each."""
        return self.graph_and_pauses(words)[0]

    def graph_and_pauses(self, words: Sequence[str]) -> tuple[Fst, Array]:
        """Also a row for each state at a silence's end: itself, and the words that came before."""
        ids = [self.vocabulary.ids[word] for word in words]
        nodes = _phone_graph(ids, self.vocabulary, self.system.topology.blank)
        fst, triphones, states = _triphone_graph(nodes)
        pauses = [
            (state, nodes[index].place)
            for state, (left, index) in enumerate(states)
            if left == SILENCE
        ]
        fst = add_self_loops(expand_hmms(fst, triphones, self.system), self.system)
        return fst, np.array(pauses)

    def pdfs(self, words: Sequence[str]) -> Array:
        """Those that ``align`` will ask for."""
        return self._needed(self.graph(words))

    def align(
        self, words: Sequence[str], score: Callable[[Array], Array], beam: float = _BEAM
    ) -> Array:
        """A tid for each frame. ``score`` gives log-likelihoods for the pdfs that it is asked."""
        kept = _graphs(self.series) if self.series else {}
        if (key := tuple(words)) not in kept:
            needed = self._needed(fst := self.graph(words))
            columns = np.searchsorted(needed, self.system.transitions.pdf)
            kept[key] = needed, SearchGraph.build(fst, columns)
        needed, graph = kept[key]
        loglik = score(needed)
        if path := align(graph, loglik, self.system.topology.acoustic_scale, beam):
            return path.tids
        raise UtteranceError(
            "will not align",
            f"its {len(words)} words do not fit its {len(loglik)} frames of audio: "
            "check that the transcript belongs to the recording",
        )

    def _needed(self, graph: Fst) -> Array:
        return np.unique(self.system.transitions.pdf[graph.label])


@lru_cache(1)
def _graphs(series: UUID) -> dict[tuple[str, ...], tuple[Array, SearchGraph]]:
    return {}


@dataclass(frozen=True)
class _Node:
    """One phone of the transcript, and the nodes that may follow it, each at a cost."""

    phone: int
    word: int
    following: list[tuple[int, float]]
    place: int
    """The words before its own."""


def _phone_graph(words: list[int], vocabulary: Vocabulary, delimited: bool) -> list[_Node]:
    """Built from the end. The first node is the end, and the last the start; both are phone 0."""
    nodes = [_Node(0, 0, [], place := len(words))]

    def add(phone: int, word: int, following: list[tuple[int, float]]) -> int:
        nodes.append(_Node(phone, word, following, place))
        return len(nodes) - 1

    def after_optional_pause(
        before: int, entries: list[tuple[int, float]]
    ) -> list[tuple[int, float]]:
        going_on, pausing = (0, 0) if delimited else vocabulary.pause_costs(before)
        direct = [
            (node, cost + going_on) for node, cost in entries if not (delimited and before and node)
        ]
        return [*direct, (add(SILENCE, 0, entries), pausing)]

    entries = [(0, 0.0)]
    for word in reversed(words):
        onwards, entries, place = after_optional_pause(word, entries), [], place - 1
        for phones, cost in vocabulary.pronunciations[word]:
            following = onwards
            for phone in phones[:0:-1]:
                following = [(add(phone, 0, following), 0.0)]
            entries.append((add(phones[0], word, following), cost))
    add(0, 0, after_optional_pause(0, entries))
    return nodes


def _triphone_graph(nodes: list[_Node]) -> tuple[Fst, Array, list[tuple[int, int]]]:
    """A state is a node and the phone before it; an arc adds the phone after it."""
    states = [(0, len(nodes) - 1)]
    numbers = {states[0]: 0}
    triphones, arcs, finals = [(0, 0, 0)], [], {}
    for source, (left, index) in enumerate(states):  # the list grows as it is read
        node = nodes[index]
        if index == 0:
            finals[source] = 0.0
        for following, cost in node.following:
            state = node.phone, following
            if (target := numbers.setdefault(state, len(states))) == len(states):
                states.append(state)
            arcs.append((source, target, len(triphones) if node.phone else 0, node.word, cost))
            triphones.append((left, node.phone, nodes[following].phone))
    return Fst.from_arcs(arcs, finals), np.array(triphones, np.int32), states
