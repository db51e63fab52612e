"""Small random graphs and lattices, and every path through them, spelt out one by one."""

from typing import NamedTuple

import numpy as np

from hubbub.base.arrays import offsets_of
from hubbub.formats.automata import Fst, Lattice


class Walk(NamedTuple):
    words: tuple
    tids: tuple
    graph: float
    acoustic: float

    def cost(self, scale, penalty=0.0):
        return self.graph + scale * self.acoustic + penalty * len(self.words)


def random_graph(rng, labels, states=5, arcs=13, words=3):
    """Epsilon arcs lead only to higher states, so they form no cycle; some costs are negative."""
    rows = []
    for _ in range(arcs):
        source, target = rng.integers(states, size=2)
        label = 0 if source < target and rng.random() < 0.4 else rng.integers(1, labels + 1)
        word = rng.integers(1, words + 1) if rng.random() < 0.4 else 0
        rows.append((source, target, label, word, rng.uniform(-0.5, 2)))
    finals = {int(state): rng.uniform(0, 1) for state in rng.integers(states, size=2)}
    return Fst.from_arcs(rows, finals)


def graph_walks(fst, loglik, column_of_label):
    def extend(state, walk):
        frame = len(walk.tids)
        if frame == len(loglik) and np.isfinite(fst.final[state]):
            yield walk._replace(graph=walk.graph + float(fst.final[state]))
        for arc in np.flatnonzero(fst.source == state):
            label, word = int(fst.label[arc]), int(fst.word[arc])
            if label and frame == len(loglik):
                continue
            heard = float(loglik[frame, column_of_label[label]]) if label else 0.0
            longer = Walk(
                walk.words + (word,) * bool(word),
                walk.tids + (label,) * bool(label),
                walk.graph + float(fst.cost[arc]),
                walk.acoustic - heard,
            )
            yield from extend(fst.target[arc], longer)

    return list(extend(fst.start, Walk((), (), 0.0, 0.0)))


def random_lattice(rng, labels, frames=7, states=6, extra_arcs=8):
    """States are out of order, and some arcs cover no frame."""
    times = np.concatenate([[0], np.sort(rng.integers(frames + 1, size=states - 2)), [frames]])
    pairs = [(state, state + 1) for state in range(states - 1)]
    pairs += [sorted(rng.choice(states, 2, replace=False)) for _ in range(extra_arcs)]
    source, target = rng.permutation(pairs).T
    lengths = times[target] - times[source]
    name = np.concatenate([[0], 1 + rng.permutation(states - 2), [states - 1]]).astype(np.int32)
    return Lattice(
        name[source],
        name[target],
        rng.integers(3, size=len(source)).astype(np.int32),
        rng.uniform(0, 2, len(source)).astype(np.float32),
        rng.uniform(0, 9, len(source)).astype(np.float32),
        offsets_of(lengths),
        rng.integers(1, labels + 1, lengths.sum()).astype(np.int32),
        states,
    )


def lattice_walks(lattice):
    def extend(state, walk):
        if state == lattice.states - 1:
            yield walk
        for arc in np.flatnonzero(lattice.source == state):
            word = int(lattice.word[arc])
            tids = lattice.tids[lattice.offsets[arc] : lattice.offsets[arc + 1]]
            longer = Walk(
                walk.words + (word,) * bool(word),
                walk.tids + tuple(tids.tolist()),
                walk.graph + float(lattice.graph_cost[arc]),
                walk.acoustic + float(lattice.acoustic_cost[arc]),
            )
            yield from extend(lattice.target[arc], longer)

    return list(extend(0, Walk((), (), 0.0, 0.0)))
