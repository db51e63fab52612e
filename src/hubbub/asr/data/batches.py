"""Minibatches of shuffled frames, from a corpus that need not fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from hubbub.asr.data.examples import Example, FeatureStore, total_frames
from hubbub.base.arrays import Array, offsets_of
from hubbub.features.augment import Augmentation, distorted
from hubbub.features.transform import InputTransform

_CHUNK_FRAMES = 500_000


def shuffled_frames(
    examples: list[Example],
    feats: FeatureStore,
    targets_of: Callable[[Example], Array],
    transform: InputTransform,
    augmentation: Augmentation,
    minibatch: int,
    rng: np.random.Generator,
    seen: int = 0,
) -> Iterator[tuple[Array, Array]]:
    """An epoch of inputs and targets, after ``seen`` frames. They mix within random chunks."""
    chunks = math.ceil(total_frames(examples) / _CHUNK_FRAMES)
    parts = np.array_split(rng.permutation(len(examples)), chunks)
    for indices, own in zip(parts, rng.spawn(chunks), strict=True):
        chunk = [examples[index] for index in indices]
        if seen < total_frames(chunk):
            utterances = ((feats(example), targets_of(example)) for example in chunk)
            lengths = [example.frames for example in chunk]
            made = minibatches(utterances, lengths, transform, augmentation, minibatch, own)
            yield from islice(made, seen // minibatch, None)
        seen = max(seen - total_frames(chunk), 0)


def minibatches(
    utterances: Iterable[tuple[Array, Array]],
    lengths: list[int],
    transform: InputTransform,
    augmentation: Augmentation,
    minibatch: int,
    rng: np.random.Generator,
    wanted: slice = slice(None),
) -> Iterator[tuple[Array, Array]]:
    """From filter banks and targets: their ``wanted`` frames, distorted and shuffled."""
    bounds = offsets_of(np.array(lengths))
    cmvn_feats = np.empty((bounds[-1], len(transform.shift) // len(transform.offsets)), "f4")
    targets = np.empty(bounds[-1], np.int64)
    for (feats, own), start, end in zip(utterances, bounds[:-1], bounds[1:], strict=True):
        heard, source = distorted(feats, augmentation, rng)
        cmvn_feats[start:end], targets[start:end] = transform.cmvn(heard), own[source]
    order = rng.permutation(np.arange(len(targets))[wanted])
    for start in range(0, len(order), minibatch):
        frames = order[start : start + minibatch]
        yield transform.of_cmvn(cmvn_feats, frames, bounds), targets[frames]
