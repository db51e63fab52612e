"""The decoding graph, HCLG, by Kaldi's recipe: compose, determinise and minimise at each level."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import kaldifst
import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.guard import may_replace
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.fst import read_fst, write_fst
from hubbub.hmm.expand import add_self_loops, expand_hmms
from hubbub.hmm.phones import POSITIONS, SILENCE, PhoneSet
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import SPELT, Vocabulary

_Arc = tuple[int, int, int, int, float]
_SLIGHT = 0.001


def build_decoding_graph(system: HmmSystem, vocabulary: Vocabulary, grammar: Fst) -> Fst:
    """HCLG, from tids to the vocabulary's words, for a G as ``hmm/grammar.py`` describes it."""
    lexicon, disambig = _lexicon_fst(vocabulary, system.phones, system.topology.blank)
    with tempfile.TemporaryDirectory(prefix="hubbub-") as folder:
        # kaldifst has no bulk access to arcs, so graphs pass to and from it as files.
        may_replace(bridge := Path(folder) / "graph.fst")

        def to_openfst(fst: Fst) -> Any:
            write_fst(bridge, fst)
            return kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(bridge)))

        def optimised(fst: Any) -> Any:
            kaldifst.determinize_star(fst, use_log=True)
            kaldifst.minimize_encoded(fst)
            return fst

        def from_openfst(fst: Any) -> Fst:
            if not kaldifst.StdConstFst(fst).write(str(bridge)):
                raise HubbubError(f"{bridge} cannot be written: free some space there")
            return read_fst(bridge)

        left, right = to_openfst(lexicon), to_openfst(grammar)
        kaldifst.arcsort(left, sort_type="olabel")
        kaldifst.arcsort(right, sort_type="ilabel")
        graph = kaldifst.compose(left, right)
        if not graph.num_states:
            raise HubbubError("the language model allows no sentence of the lexicon's words")
        graph, contexts = kaldifst.compose_context(disambig, 3, 1, optimised(graph))
        triphones = np.array([row if len(row) == 3 else (0, 0, 0) for row in contexts], np.int32)
        graph = to_openfst(expand_hmms(from_openfst(graph), triphones, system))
        fst = from_openfst(optimised(graph))
    tids = np.where(fst.label < len(system.transitions.row), fst.label, 0)
    words = np.where(fst.word < len(vocabulary.words), fst.word, 0)
    return add_self_loops(replace(fst, label=tids, word=words), system)


def spelling_graph(system: HmmSystem) -> Fst:
    """Any words of any phones, as label 1, at next to no cost: CTC's greedy decoding.

    No phone knows its neighbours, so the graph is small for any alphabet. The slight cost of a
    phone keeps a long one from being read as two.
    """
    start, between, inside, after = range(4)
    steps = {"B": (between, inside), "I": (inside, inside), "E": (inside, after)}
    arcs: list[_Arc] = [(start, between, 0, 0, 0.0), (start, between, 1, 0, 0.0)]
    arcs.append((after, between, 2, 0, 0.0))
    triphones = [(0, 0, 0), (0, SILENCE, 0), (SILENCE, SILENCE, 0)]
    for phone in np.flatnonzero(system.phones.is_speech).tolist():
        source, target = steps.get(POSITIONS[system.phones.position[phone]], (between, after))
        arcs.append((source, target, len(triphones), int(source == between), _SLIGHT))
        triphones.append((0, phone, 0))
    fst = Fst.from_arcs(arcs, {between: 0.0, after: 0.0})
    return add_self_loops(expand_hmms(fst, np.array(triphones, np.int32), system), system)


def _lexicon_fst(
    vocabulary: Vocabulary, phone_set: PhoneSet, delimited: bool
) -> tuple[Fst, list[int]]:
    """L, and its disambiguation symbols: for homophones, and one that passes back-off to G.

    Word-position phones already keep a word from being the start of another. If words are
    ``delimited``, only the last may go without a silence after it.
    """
    start, between, pause, done, first_disambig = 0, 1, 2, 3, len(phone_set)
    states, finals = done + delimited, {between: 0.0}

    def after(word: int) -> list[tuple[int, float]]:
        if delimited:
            return [(done if word else between, 0.0), (pause, 0.0)]
        going_on, pausing = vocabulary.pause_costs(word)
        return [(between, going_on), (pause, pausing)]

    arcs: list[_Arc] = [
        *((start, to, 0, 0, cost) for to, cost in after(0)),
        (pause, between, SILENCE, 0, 0.0),
        (between, between, first_disambig, len(vocabulary.words), 0.0),
    ]
    if delimited:
        arcs.append((done, done, first_disambig, len(vocabulary.words), 0.0))
        finals[done] = 0.0
    sharing = Counter(phones for variants in vocabulary.pronunciations for phones, _ in variants)
    marked: Counter[tuple[int, ...]] = Counter()
    for word, variants in enumerate(vocabulary.pronunciations):
        for phones, cost in variants:
            marked[phones] += 1
            labels = phones + (first_disambig + marked[phones],) * (sharing[phones] > 1)
            source, output = between, word
            for label in labels[:-1]:
                arcs.append((source, states, label, output, cost))
                source, output, cost, states = states, 0, 0.0, states + 1
            arcs += [(source, to, labels[-1], output, cost + more) for to, more in after(word)]
    disambig = list(range(first_disambig, first_disambig + max(sharing.values(), default=0) + 1))
    if word := vocabulary.ids.get(SPELT, 0):  # any phones, in their positions, between two symbols
        disambig.append(bracket := disambig[-1] + 1)
        backoff, (first, inside, last) = len(vocabulary.words), range(states, states + 3)
        steps = {
            "B": (first, inside),
            "I": (inside, inside),
            "E": (inside, last),
            "S": (first, last),
        }
        arcs.append((between, first, bracket, word, 0.0))
        arcs += [(state, state, first_disambig, backoff, 0.0) for state in (first, inside, last)]
        for phone in np.flatnonzero(phone_set.is_speech).tolist():
            label = backoff + 1 + int(phone_set.base[phone])
            arcs.append((*steps[POSITIONS[phone_set.position[phone]]], phone, label, 0.0))
        arcs += [(last, to, bracket, backoff + 1, cost) for to, cost in after(word)]
    return Fst.from_arcs(arcs, finals), disambig
