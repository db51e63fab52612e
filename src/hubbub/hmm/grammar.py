"""G, the acceptor of word sequences that a decoding graph is built from.

Its labels are a vocabulary's ids. The next label stands for backing off, the one after that ends a
word that is spelt, and the rest are the base phones of such a word.
"""

import math
from dataclasses import replace

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.automata import Fst
from hubbub.formats.ngrams import BEGIN_ID, END_ID, IMPOSSIBLE, NgramModel
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.vocabulary import SPELT, Vocabulary

_EMPTY, _START = 0, 1  # the states of the empty history, and of a sentence's beginning


def ngram_grammar(vocabulary: Vocabulary, model: NgramModel) -> Fst:
    """A state for each history that some n-gram continues. Other words are left out."""
    labels = np.array([vocabulary.ids.get(word, 0) for word in model.vocabulary])
    return _acceptor(model, labels, len(vocabulary.words))


def with_spelling(
    grammar: Fst, vocabulary: Vocabulary, phones: PhoneSet, spelling: NgramModel
) -> Fst:
    """The grammar with ``SPELT`` followed by phones, under an n-gram model of their names."""
    backoff, names = len(vocabulary.words), {name: n for n, name in enumerate(phones.bases)}
    labels = np.array([0, 0, *(backoff + 1 + names[name] for name in spelling.words)])
    inner, shift = _acceptor(spelling, labels, backoff), grammar.states
    ends = np.flatnonzero(np.isfinite(inner.final))
    target = np.where(grammar.label == vocabulary.ids[SPELT], shift + _START, grammar.target)
    ending = np.full(len(ends), backoff + 1)
    return replace(
        grammar,
        source=np.concatenate([grammar.source, inner.source + shift, ends + shift], dtype="i4"),
        target=np.concatenate([target, inner.target + shift, 0 * ends + _EMPTY], dtype="i4"),
        label=np.concatenate([grammar.label, inner.label, ending], dtype="i4"),
        word=np.concatenate([grammar.word, inner.word, ending], dtype="i4"),
        cost=np.concatenate([grammar.cost, inner.cost, inner.final[ends]]),
        final=np.append(grammar.final, np.full(inner.states, np.inf, np.float32)),
    )


def _acceptor(model: NgramModel, labels: Array, backoff_label: int) -> Fst:
    """``labels`` has one for each of the model's words, or 0 for those to leave out."""
    parents, words = model.split(slice(None))
    usable = (labels[words] > 0) | (words == END_ID)
    usable[[0, BEGIN_ID + 1]] = True
    for nodes in model.levels[1:]:
        usable[nodes] &= usable[parents[nodes]] & (words[parents[nodes]] != END_ID)
    ngrams = np.flatnonzero(usable & (model.probs > IMPOSSIBLE))[1:]
    ngrams = ngrams[words[ngrams] != BEGIN_ID]
    histories = np.union1d(parents[ngrams], [0, BEGIN_ID + 1])
    state = np.full(len(parents), -1, np.int32)
    state[histories] = np.arange(len(histories))

    def descend(nodes: Array, log10: Array) -> tuple[Array, Array]:
        """The state of each node's longest suffix that has one, and the cost of getting there."""
        log10 = log10.astype(np.float64)
        while (short := state[nodes] < 0).any():
            log10 += short * model.backoffs[nodes]
            nodes = np.where(short, model.suffix[nodes], nodes)
        return state[nodes], -math.log(10) * log10

    ends, going = ngrams[words[ngrams] == END_ID], ngrams[words[ngrams] != END_ID]
    backing = histories[1:][model.backoffs[histories[1:]] > IMPOSSIBLE]
    target, cost = descend(
        np.append(going, model.suffix[backing]),
        np.append(model.probs[going], model.backoffs[backing]),
    )
    final = np.full(len(histories), np.inf, np.float32)
    final[state[parents[ends]]] = -math.log(10) * model.probs[ends]
    said = labels[words[going]].astype(np.int32)
    label, word = (np.append(said, np.full(len(backing), n, np.int32)) for n in (backoff_label, 0))
    source = state[np.append(parents[going], backing)]
    return Fst(source, target, label, word, cost.astype(np.float32), final, _START)
