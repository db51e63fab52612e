"""An n-gram model at work: on sentences, and on a lattice that a smaller model made."""

import math
from dataclasses import replace

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import grown, kernel, wide
from hubbub.formats.automata import Lattice
from hubbub.formats.ngrams import BEGIN_ID, END_ID, NgramModel
from hubbub.search.lattice import ordered

UNKNOWN = -1
"""In place of a word's id. The history after it is empty."""

_Trie = tuple[Array, Array, Array, Array, int, int]
_START, _AFTER_DETOUR = BEGIN_ID + 1, -1
_LN_10 = math.log(10)


def _trie(model: NgramModel) -> _Trie:
    longest = int(model.bounds[-2]) if len(model.levels) > 1 else _START + 1
    return model.keys, model.suffix, model.probs, model.backoffs, len(model.vocabulary), longest


def log10_probs(model: NgramModel, tokens: Array) -> Array:
    """For each of some sentences' word ids, with ``BEGIN`` and ``END``. Unknown ones get NaN."""
    return _log10_probs(_trie(model), tokens.astype(np.int32, copy=False))


def rescored(lattice: Lattice, old: NgramModel, new: NgramModel, ids: Array) -> Lattice:
    """An ordered word lattice, with the costs of ``new`` in place of those of ``old``.

    The models share a vocabulary, and ``ids`` has each label's word in it. A label that is
    ``UNKNOWN`` was reached by a detour: ``old`` ended a sentence before it, unless it had just
    begun one, and began another after it.
    """
    first = np.searchsorted(lattice.source, np.arange(lattice.states + 1))
    found, changes = _expand(first, lattice.target, lattice.word, ids, _trie(old), _trie(new))
    arcs, source, target = found.reshape(-1, 3).T.astype(np.int32)
    states = max(int(target.max()), 0) + 1
    same = np.zeros(lattice.states, np.int32)
    expanded = lattice.select(arcs, same, states + 1)
    costs = (expanded.graph_cost - _LN_10 * changes).astype(np.float32)
    target = np.where(target < 0, states, target).astype(np.int32)
    return ordered(replace(expanded, source=source, target=target, graph_cost=costs))


@kernel
def _advance(trie: _Trie, history: int, word: int) -> tuple[float, int]:
    """The word's log10 probability, and the node that is the history after it."""
    keys, suffix, probs, backoffs, words, longest = trie
    total, node = 0.0, wide(word + 1)
    while history:
        wanted = history * words + word
        found = wide(np.searchsorted(keys, wanted))
        if found < len(keys) and keys[found] == wanted:
            node = found
            break
        total, history = total + backoffs[history], wide(suffix[history])
    return total + probs[node], node if node < longest else wide(suffix[node])


@kernel
def _log10_probs(trie: _Trie, tokens: Array) -> Array:
    found, history = np.full(len(tokens), np.nan), wide(0)
    for at in range(len(tokens)):
        if tokens[at] in (BEGIN_ID, UNKNOWN):
            history = wide(tokens[at] + 1)
        else:
            found[at], history = _advance(trie, history, wide(tokens[at]))
    return found


@kernel
def _expand(
    first: Array, target: Array, label: Array, ids: Array, old: _Trie, new: _Trie
) -> tuple[Array, Array]:
    """Each new arc's old arc, source and target (-1 for the end), and its gain in log10."""
    last = len(first) - 2
    numbers = {(wide(0), wide(_START), wide(_START)): 0}
    waiting = [(wide(0), wide(_START), wide(_START))]
    arcs, changes, count, source = np.empty(1024, np.int64), np.empty(1024), 0, 0
    while source < len(waiting):
        state, was, now = waiting[source]
        for arc in range(first[state], first[state + 1]):
            change, before, after = 0.0, was, now
            if label[arc] and ids[label[arc]] == UNKNOWN:
                if was != _START and was != _AFTER_DETOUR:
                    change = -_advance(old, was, END_ID)[0]
                before, after = wide(_AFTER_DETOUR), wide(0)
            elif label[arc]:
                word = wide(ids[label[arc]])
                lost, before = _advance(old, _START if was == _AFTER_DETOUR else was, word)
                gained, after = _advance(new, now, word)
                change = gained - lost
            number = -1
            if target[arc] == last:
                change += _advance(new, after, END_ID)[0]
                change -= 0.0 if before == _AFTER_DETOUR else _advance(old, before, END_ID)[0]
            else:
                key = wide(target[arc]), before, after
                if key not in numbers:
                    numbers[key] = len(waiting)
                    waiting.append(key)
                number = numbers[key]
            arcs, changes = grown(arcs, 3 * count + 3), grown(changes, count + 1)
            arcs[3 * count], arcs[3 * count + 1], arcs[3 * count + 2] = arc, source, number
            changes[count], count = change, count + 1
        source += 1
    return arcs[: 3 * count], changes[:count]
