"""The decoding graph, HCLG, by Kaldi's recipe: compose, determinise and minimise at each level."""

import math
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import kaldifst
import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.formats.arpa import BEGIN, END, IMPOSSIBLE, Ngram, NgramModel
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.fst import read_fst, write_fst
from hubbub.hmm.expand import add_self_loops, expand_hmms
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary

_Arc = tuple[int, int, int, int, float]


def build_decoding_graph(system: HmmSystem, vocabulary: Vocabulary, model: NgramModel) -> Fst:
    """HCLG, from tids to the vocabulary's words. The model's other words are left out."""
    lexicon, disambig = _lexicon_fst(vocabulary, len(system.phones))
    grammar = _grammar_fst(vocabulary, model)
    with tempfile.TemporaryDirectory(prefix="hubbub-") as folder:
        # kaldifst has no bulk access to arcs, so graphs pass to and from it as files.
        bridge = Path(folder) / "graph.fst"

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
    return add_self_loops(replace(fst, label=tids), system)


def _lexicon_fst(vocabulary: Vocabulary, first_disambig: int) -> tuple[Fst, list[int]]:
    """L, and its disambiguation symbols: for homophones, and one that passes back-off to G.

    Word-position phones already keep a word from being the start of another.
    """
    start, between, pause, states = 0, 1, 2, 3

    def after(word: int) -> list[tuple[int, float]]:
        going_on, pausing = vocabulary.pause_costs(word)
        return [(between, going_on), (pause, pausing)]

    arcs: list[_Arc] = [
        *((start, to, 0, 0, cost) for to, cost in after(0)),
        (pause, between, SILENCE, 0, 0.0),
        (between, between, first_disambig, len(vocabulary.words), 0.0),
    ]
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
    return Fst.from_arcs(arcs, {between: 0.0}), disambig


def _grammar_fst(vocabulary: Vocabulary, model: NgramModel) -> Fst:
    """G: a state for each history that some n-gram continues."""
    ids, backoff_label = vocabulary.ids, len(vocabulary.words)

    def usable(ngram: Ngram) -> bool:
        history = ngram[1:-1] if ngram[0] == BEGIN else ngram[:-1]
        return (ngram[-1] in ids or ngram[-1] == END) and all(word in ids for word in history)

    ngrams = [
        (ngram, probability)
        for order in model.orders
        for ngram, (probability, _) in order.items()
        if probability > IMPOSSIBLE and usable(ngram)
    ]
    histories = dict.fromkeys([(BEGIN,), (), *(ngram[:-1] for ngram, _ in ngrams)])
    states = {history: number for number, history in enumerate(histories)}

    def backoff(history: Ngram) -> float:
        return model.orders[len(history) - 1].get(history, (0.0, 0.0))[1]

    def descend(history: Ngram, log10: float) -> tuple[int, float]:
        """The state of the longest known end of ``history``, and the cost of getting there."""
        while history not in states or len(history) >= len(model.orders):
            log10 += backoff(history) if len(history) < len(model.orders) else 0.0
            history = history[1:]
        return states[history], -math.log(10) * log10

    arcs: list[_Arc] = []
    finals = {}
    for ngram, probability in ngrams:
        if ngram[-1] == END:
            finals[states[ngram[:-1]]] = -math.log(10) * probability
        else:
            target, cost = descend(ngram, probability)
            arcs.append((states[ngram[:-1]], target, ids[ngram[-1]], ids[ngram[-1]], cost))
    for history, source in states.items():
        if history and backoff(history) > IMPOSSIBLE:
            target, cost = descend(history[1:], backoff(history))
            arcs.append((source, target, backoff_label, 0, cost))
    return Fst.from_arcs(arcs, finals)
