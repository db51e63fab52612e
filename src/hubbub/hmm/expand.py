"""From a graph of triphones to a graph of transition-ids."""

from dataclasses import replace

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.transitions import TransitionModel
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.tree import CENTRE


def expand_hmms(fst: Fst, triphones: Array, system: HmmSystem) -> Fst:
    """Replace each arc by its triphone's HMM, without self-loops.

    ``triphones`` has a row for each label. A label whose middle phone is 0 is no triphone: it
    stays epsilon, or moves past the tids, as the number of tids plus itself.
    """
    model, centres = system.transitions, triphones[:, CENTRE]
    leaving = leaving_costs(model)
    passing = np.flatnonzero(centres[fst.label] == 0)
    moved = np.where(fst.label[passing] > 0, fst.label[passing] + len(model.row) - 1, 0)
    parts = [
        (fst.source[passing], fst.target[passing], moved, fst.word[passing], fst.cost[passing])
    ]
    states = fst.states
    for speech in (True, False):
        chosen = (centres > 0) & (system.phones.is_speech[centres] == speech)
        labels, arcs = np.flatnonzero(chosen), np.flatnonzero(chosen[fst.label])
        if not len(arcs):
            continue
        hmm = model.topology[int(centres[labels[0]])]
        contexts = np.column_stack(
            [triphones[labels].repeat(len(hmm), axis=0), np.tile(np.arange(len(hmm)), len(labels))]
        )
        first_tids = system.first_tids(contexts).reshape(len(labels), len(hmm))
        state, choice, following = np.array(
            [(s, c, to) for s, out in enumerate(hmm) for c, (to, _) in enumerate(out) if to != s]
        ).T
        inner = states + np.arange(len(arcs) * (len(hmm) - 1)).reshape(len(arcs), -1)
        nodes = np.column_stack([fst.source[arcs], inner, fst.target[arcs]])
        tids = (first_tids[:, state] + choice)[np.searchsorted(labels, fst.label[arcs])]
        entering = state == 0
        costs = leaving[tids] + fst.cost[arcs, None] * entering
        allowed: Array | slice = slice(None)
        if system.topology.blank and speech:  # a blank must part a phone from its like
            centre, right = system.phones.base[triphones[fst.label[arcs], CENTRE:]].T
            allowed = ~np.outer(centre == right, entering & (following == len(hmm)))
        source = nodes[:, state]
        target = nodes[:, following]
        words = fst.word[arcs, None] * entering
        parts.append(
            (source[allowed], target[allowed], tids[allowed], words[allowed], costs[allowed])
        )
        states += inner.size
    return _assembled(parts, fst, states)


def add_self_loops(fst: Fst, system: HmmSystem) -> Fst:
    """Let each transition be followed by its state's self-loop, any number of times."""
    model, scale = system.transitions, system.topology.self_loop_scale
    loop = model.loop_tid[fst.label]
    cost = fst.cost - scale * np.log1p(-_staying(model))[fst.label]

    # A state that is entered in several ways gets an entry state for each loop, and an arc onwards.
    ways = np.append(
        fst.target.astype(np.int64) * len(model.row) + loop, fst.start * len(model.row)
    )
    entries, entry_of_arc = np.unique(ways, return_inverse=True)
    home, loop = np.divmod(entries, len(model.row))
    entrances = np.flatnonzero((np.bincount(home)[home] > 1) & (loop > 0))
    place = home.copy()
    place[entrances] = fst.states + np.arange(len(entrances))
    looping, nothing = place[loop > 0], np.zeros(len(entrances), np.int32)
    loop = loop[loop > 0]
    parts: list[tuple[Array, Array, Array, Array, Array]] = [
        (fst.source, place[entry_of_arc[:-1]], fst.label, fst.word, cost),
        (looping, looping, loop, 0 * loop, -scale * model.log_probs[loop]),
        (place[entrances], home[entrances], nothing, nothing, nothing),
    ]
    return _assembled(parts, fst, fst.states + len(entrances))


def leaving_costs(model: TransitionModel) -> Array:
    """By tid, its cost among the transitions that leave its state."""
    return np.log1p(-_staying(model)) - model.log_probs


def _staying(model: TransitionModel) -> Array:
    """By tid, the probability of its state's self-loop."""
    return np.where(model.loop_tid > 0, np.exp(model.log_probs[model.loop_tid]), np.float32(0))


def _assembled(parts: list[tuple[Array, Array, Array, Array, Array]], old: Fst, states: int) -> Fst:
    source, target, label, word, cost = (
        np.concatenate([part.ravel() for part in column], dtype=kind, casting="unsafe")
        for column, kind in zip(
            zip(*parts, strict=True), [np.int32] * 4 + [np.float32], strict=True
        )
    )
    final = np.append(old.final, np.full(states - old.states, np.inf, np.float32))
    return replace(
        old, source=source, target=target, label=label, word=word, cost=cost, final=final
    )
