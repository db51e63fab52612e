"""Pruning an n-gram model to a size, by what each n-gram's loss would cost (Stolcke, 1998)."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.ngrams import BEGIN_ID, END_ID, NgramModel


def pruned(model: NgramModel, size: int) -> NgramModel:
    """The model with at most ``size`` n-grams, or else with its unigrams alone."""
    if model.size <= size:
        return model
    worth = _worth(model)
    for nodes in reversed(model.levels[1:]):  # an n-gram needs its parent and its suffix
        np.maximum.at(worth, model.split(nodes)[0], worth[nodes])
        np.maximum.at(worth, model.suffix[nodes], worth[nodes])
    kept = worth > np.partition(worth, -size - 2)[-size - 2]
    kept[: model.bounds[1]] = True
    (smaller := model.subset(kept)).renormalise()
    return smaller


def _worth(model: NgramModel) -> Array:
    """By node, the relative entropy that the model would suffer if only that were removed."""
    worth, joint = np.full(len(model.keys), np.inf, np.float32), model.probs.copy()
    joint[BEGIN_ID + 1] = joint[END_ID + 1]
    for histories, nodes in zip(model.levels, model.levels[1:], strict=False):
        parents = model.split(nodes)[0]
        joint[nodes] += joint[parents]
        own, shorter = (
            10 ** logs.astype(np.float64)
            for logs in (model.probs[nodes], model.probs[model.suffix[nodes]])
        )
        local = parents - histories.start
        left, left_below = (
            np.maximum(1 - np.bincount(local, p), 1e-7)[local] for p in (own, shorter)
        )
        backoff = np.log((left + own) / (left_below + shorter))
        loss = own * (np.log(own / shorter) - backoff) + left * (
            np.log(left / left_below) - backoff
        )
        worth[nodes] = 10.0 ** joint[parents] * loss
    return worth
