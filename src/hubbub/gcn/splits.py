"""Which labelled nodes train, which choose the model, and which test it."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.formats.graphs.graph import TEST, TRAIN, UNUSED, VALIDATION, Labels

_ONE_IN = 10


def settled_split(labels: Labels, given: Array | None) -> Array:
    """The given split without its unlabelled nodes, or a default for whatever it leaves open."""
    if given is None:
        split = _held_out(labels, np.where(labels.known, TRAIN, UNUSED), [VALIDATION, TEST])
        log.info("  there is no split, so a tenth of the labels go to val and a tenth to test")
        return split
    if unlabelled := np.count_nonzero((given != UNUSED) & ~labels.known):
        log.warning("%d nodes of the split have no label, and are left out of it", unlabelled)
    split = np.where(labels.known, given, UNUSED).astype(np.int8)
    if not (split == TRAIN).any():
        raise HubbubError("the split has no labelled node in train: put some there")
    if (split == VALIDATION).any():
        return split
    log.info("  the split has no val, so a tenth of train is held out")
    return _held_out(labels, split, [VALIDATION])


def _held_out(labels: Labels, split: Array, sets: list[int]) -> Array:
    """Every tenth training node of each class goes to each set. A class's first stays."""
    # One split for every seed, so that runs can be compared.
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(split == TRAIN))
    if not (labels.multi or labels.numeric):
        nodes = nodes[np.argsort(labels.values[nodes], kind="stable")]
        nodes = np.delete(nodes, np.unique(labels.values[nodes], return_index=True)[1])
    for offset, code in enumerate(sets):
        split[nodes[_ONE_IN // 2 + offset :: _ONE_IN]] = code
    return split.astype(np.int8)
