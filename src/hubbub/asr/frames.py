"""Minibatches of shuffled frames, from a corpus that need not fit in memory."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hubbub.asr.examples import Banks, Example, total_frames
from hubbub.base.arrays import Array, offsets_of
from hubbub.features.augment import Augmentation, augmented_inputs
from hubbub.features.transform import InputTransform

_CHUNK_FRAMES = 500_000


def shuffled_frames(
    examples: list[Example],
    banks: Banks,
    targets_of: Callable[[Example], Array],
    transform: InputTransform,
    augmentation: Augmentation,
    minibatch: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, Array]]:
    """Inputs and targets of every frame once. Frames mix within random chunks of utterances."""
    chunks = math.ceil(total_frames(examples) / _CHUNK_FRAMES)
    for indices in np.array_split(rng.permutation(len(examples)), chunks):
        chunk = [examples[index] for index in indices]
        bounds = offsets_of(np.array([example.frames for example in chunk]))
        centred = np.empty((bounds[-1], len(transform.shift) // len(transform.offsets)), "f4")
        for example, start in zip(chunk, bounds, strict=False):
            centred[start : start + example.frames] = transform.centred(banks(example))
        targets = np.concatenate([targets_of(example) for example in chunk]).astype(np.int64)
        owner = np.repeat(np.arange(len(chunk), dtype=np.int32), np.diff(bounds))
        order = rng.permutation(len(targets))
        for start in range(0, len(order), minibatch):
            frames = order[start : start + minibatch]
            first, last = bounds[owner[frames]], bounds[owner[frames] + 1] - 1
            inputs = augmented_inputs(centred, frames, first, last, transform, augmentation, rng)
            yield inputs, targets[frames]
