"""Word confidences on a lattice's best path."""

from collections import Counter

import kaldialign
import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.automata import Lattice
from hubbub.search.criteria import arc_posteriors

_SAMPLES = 200


def confidences(lattice: Lattice, costs: Array, words: list[int]) -> Array:
    """Each word's posterior: the share of sampled paths that have it in its place."""
    posteriors = arc_posteriors(lattice, -costs)
    posteriors /= np.bincount(lattice.source, posteriors)[lattice.source].clip(1e-300)
    reached = np.cumsum(posteriors)
    first = np.searchsorted(lattice.source, np.arange(lattice.states))
    rng, states, steps = np.random.default_rng(0), np.zeros(_SAMPLES, np.int64), []
    while (going := states < lattice.states - 1).any():
        low, high = first[states[going]], first[states[going] + 1] - 1
        drawn = reached[low] - posteriors[low] + rng.random(len(low))
        arcs = np.searchsorted(reached, drawn).clip(low, high)
        steps.append(np.zeros(_SAMPLES, np.int64))
        steps[-1][going], states[going] = lattice.word[arcs], lattice.target[arcs]
    agreeing = np.zeros(len(words))
    paths = Counter(tuple(filter(None, row)) for row in np.transpose(steps).tolist())
    for path, count in paths.items():
        pairs = kaldialign.align(words, list(path), 0)
        agreeing += [count * (ours == theirs) for ours, theirs in pairs if ours]
    return agreeing / _SAMPLES
