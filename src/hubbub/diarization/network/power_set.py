"""The classes: every set of a few slots. A set's code has bit n for slot n; classes go by code."""

from functools import cache
from itertools import combinations

import numpy as np

from hubbub.base.arrays import Array


@cache
def codes(slots: int, at_once: int) -> Array:
    sets = (chosen for size in range(at_once + 1) for chosen in combinations(range(slots), size))
    return np.array(sorted(sum(1 << slot for slot in chosen) for chosen in sets))


def members(slots: int, at_once: int) -> Array:
    """Who speaks in each class: bool (classes, slots)."""
    return (codes(slots, at_once)[:, None] >> np.arange(slots) & 1).astype(bool)


def classes_of(labels: Array, at_once: int) -> Array:
    """Each frame's class, from (frames, slots). A crowded frame keeps those who speak most."""
    slots, order = labels.shape[1], np.argsort(-labels.sum(0), kind="stable")
    keep = labels[:, order] & (labels[:, order].cumsum(1) <= at_once)
    return np.searchsorted(codes(slots, at_once), keep @ (1 << order))
