"""Distortions of an encoder's outputs, which need no audio and so can be new in every pass."""

import numpy as np

from hubbub.base.arrays import Array

_CHANNELS, _FRAMES, _ADMIXTURE = 0.45, 0.07, 0.3
_RUN = 3  # frames


def unmasked_frames(rows: int, frames: int, share: float, rng: np.random.Generator) -> Array:
    """(rows, frames, 1), false in short runs that cover about ``share`` of the frames."""
    starts = rng.random((rows, frames + _RUN - 1))
    runs = np.lib.stride_tricks.sliding_window_view(starts, _RUN, 1)
    return runs.min(2, keepdims=True) >= share / _RUN


def masked(feats: Array, other: Array, rng: np.random.Generator) -> Array:
    """Less some channels and frames, and with a little of an ``other`` utterance mixed in."""
    mean, share = feats.mean(0, np.float32), np.float32(_ADMIXTURE * rng.uniform(0.5, 1.5))
    frames = (rng.integers(len(other)) + np.arange(len(feats))) % len(other)
    values = feats - mean + share * (other[frames] - other.mean(0, np.float32))
    level = np.float32((1 - _CHANNELS) ** 0.75 * np.hypot(1, share))
    values *= (rng.random(len(mean)) >= _CHANNELS) / level
    values *= unmasked_frames(1, len(feats), _FRAMES, rng)[0]
    largest = np.finfo(feats.dtype).max
    return (values + mean).clip(-largest, largest).astype(feats.dtype)
