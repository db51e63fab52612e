"""Turning examples into a batch's arrays, which is done in the workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.data.example import Example
from hubbub.diarization.data.profiles import ProfileAugment, augmented
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.power_set import classes_of
from hubbub.diarization.network.shape import STRIDE, Shape
from hubbub.features.mixing import Mix
from hubbub.features.spec_augment import SpecAugment, spec_augmented


@dataclass(frozen=True)
class Batch:
    """Padded arrays, with the longest item first. Pretraining has no profiles and no labels."""

    features: Array
    lengths: list[int]
    classes: Array
    profiles: Array
    labels: Array


@dataclass(frozen=True)
class Work:
    """The batches of one step."""

    batches: list[list[Example]]
    seed: int


@dataclass(frozen=True)
class Renderer:
    front_end: FrontEnd
    shape: Shape
    crowded: str = "nearest"
    augment: tuple[SpecAugment, ProfileAugment] | None = None

    def step(self, work: Work) -> list[Batch]:
        rng = np.random.default_rng(work.seed)
        return [self.batch(examples, rng) for examples in work.batches]

    def batch(self, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        items = sorted((self._item(example, rng) for example in examples), key=lambda i: -len(i[0]))
        features, classes, profiles, labels = map(stacked, zip(*items, strict=True))
        return Batch(features, [len(item[0]) for item in items], classes, profiles, labels)

    def _item(self, example: Example, rng: np.random.Generator) -> tuple[Array, ...]:
        features, profiles, labels = example.sound, example.profiles, example.labels
        if isinstance(features, Mix):
            features = self.front_end.features(features.samples(self.front_end.sample_rate))
        if self.augment:
            features = spec_augmented(features, self.augment[0], rng)
        if not profiles.size:
            return features, labels, profiles, profiles
        # Snipped edges, or a last part of a frame, can leave the labels a frame off.
        labels = labels[np.arange(-(-len(features) // STRIDE)).clip(max=len(labels) - 1)]
        if self.augment:
            profiles, labels = augmented(profiles, labels, self.augment[1], rng)
        spare = self.shape.slots - len(profiles)
        profiles = np.pad(profiles, ((0, spare), (0, 0)))
        labels = np.pad(labels, ((0, 0), (0, spare)))
        if self.crowded == "silence":
            labels[labels.sum(1) > self.shape.at_once] = False
        return features, classes_of(labels, self.shape.at_once), profiles, labels


def stacked(arrays: Sequence[Array]) -> Array:
    """Padded with zeros."""
    stack = np.zeros(
        (len(arrays), *map(max, zip(*(a.shape for a in arrays), strict=True))), arrays[0].dtype
    )
    for index, array in enumerate(arrays):
        stack[index, ...][tuple(map(slice, array.shape))] = array
    return stack
