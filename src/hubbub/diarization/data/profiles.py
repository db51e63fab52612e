"""Shuffling and perturbing an example's profiles, so that the network relies on neither."""

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Settings


class ProfileAugment(Settings):
    shuffle: bool = True
    """Whether the slots are shuffled in training."""
    disturb: float = Field(default=0.4, ge=0, le=1)
    """The probability that a speaker's profile is blended with another."""
    split: float = Field(default=0.05, ge=0, le=1)
    """The probability that a silent slot gets a noisy copy of a profile."""
    merge: float = Field(default=0.0, ge=0, le=1)
    """The probability that two speakers become one."""
    strength: float = Field(default=0.2, ge=0, le=1)
    """The largest weight in a blend, and the length of the copy's noise."""


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def augmented(
    profiles: Array, labels: Array, settings: ProfileAugment, rng: np.random.Generator
) -> tuple[Array, Array]:
    profiles, labels = unit(profiles), labels.copy()
    used, active = np.count_nonzero(profiles, axis=1) > 0, labels.sum(0) > 0
    speaking, untouched = used & active, np.ones(len(profiles), bool)

    def pair(probability: float, firsts: Array, seconds: Array) -> list[tuple[int, int]]:
        """With this probability, one pair of different slots, which are not drawn again."""
        drawn = [
            (int(first), int(second))
            for first in np.flatnonzero(firsts & untouched)
            for second in np.flatnonzero(seconds & untouched)
            if first != second
        ]
        if not drawn or rng.random() >= probability:
            return []
        chosen = drawn[rng.integers(len(drawn))]
        untouched[list(chosen)] = False
        return [chosen]

    for own, other in pair(settings.disturb, speaking, used):
        profiles[own] += rng.uniform(0, settings.strength) * (profiles[other] - profiles[own])
    for own, silent in pair(settings.split, speaking, ~active):
        noise = unit(rng.standard_normal(size=profiles[own].shape))
        profiles[silent] = profiles[own] + settings.strength * noise
    for own, other in pair(settings.merge, used, used):
        profiles[own] += profiles[other]
        labels[:, own] |= labels[:, other]
        profiles[other], labels[:, other] = 0, False
    order = rng.permutation(len(profiles)) if settings.shuffle else slice(None)
    return unit(profiles)[order], labels[:, order]
