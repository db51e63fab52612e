"""Distortions of an utterance's filter banks, as if another speaker had said it elsewhere."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Settings
from hubbub.base.kernel import vector_kernel

_SLOW, QUICK = 50, 12  # frames between the random values of a curve
_RIPPLES = 8
_NOISE_DECIBELS = 12, 40  # below the speech


class Augmentation(Settings):
    tempo: float = Field(default=0.25, ge=0, le=0.6)
    """Largest relative change of speed, which drifts through the utterance."""
    warp: float = Field(default=0.03, ge=0, le=0.2)
    """Largest shift along the mel axis, as a share of it: another vocal tract length."""
    gain: float = Field(default=1.0, ge=0)
    """Standard deviation of the level, in natural-log units of energy."""
    colour: float = Field(default=0.4, ge=0)
    """Standard deviation of a fixed shape of the spectrum, in those units: another microphone."""
    flutter: float = Field(default=0.5, ge=0)
    """Standard deviation of a spectral shape that changes from one sound to the next."""
    noise: float = Field(default=0.25, ge=0, le=1)
    """Share of utterances that get steady noise, 12 to 40 dB below the speech."""


class Distortion(NamedTuple):
    """What is drawn for one utterance, but for its noise."""

    source: Array
    """Each new frame's source frame."""
    axis: Array
    """Each new band's place among the old ones."""
    shapes: Array
    """What is added to the bands at every ``QUICK``th frame."""


def drawn(count: int, bins: int, settings: Augmentation, rng: np.random.Generator) -> Distortion:
    speed = 1 + settings.tempo * _curve(rng.uniform(-1, 1, count // _SLOW + 2), _SLOW, count)
    place = np.cumsum(speed) - speed[0]
    source = np.rint(place * (count - 1) / max(place[-1], 1e-9)).astype(np.int64)

    # A change of vocal tract length moves low frequencies less on the mel axis than high ones.
    axis = np.arange(bins)
    reach = settings.warp * rng.uniform(-1, 1) * np.minimum(2 * axis, bins)
    ripples = _ripples(bins)
    channel = (rng.standard_normal(4) * [settings.gain, *3 * [settings.colour]]) @ ripples[:4]
    spread = settings.flutter * np.sqrt(2 / _RIPPLES)
    shapes = channel + rng.normal(0, spread, (count // QUICK + 2, _RIPPLES)) @ ripples
    return Distortion(source, (axis + reach).clip(0, bins - 1), shapes.astype(np.float32))


def drawn_noise(bins: int, rng: np.random.Generator, *utterances: int) -> tuple[Array, Any]:
    """Its gain in each band beside the speech's amplitude, and its energy over the speech's."""
    tilt = np.exp(rng.normal(0, 1, (*utterances, 3)) @ _ripples(bins)[1:4])
    return tilt, 10 ** (-rng.uniform(*_NOISE_DECIBELS, utterances) / 10)


def roughness(bins: int) -> Array:
    """A filter's energy varies less from frame to frame the wider it is."""
    return np.linspace(0.8, 0.3, bins, dtype=np.float32)


def distorted(
    feats: Array, settings: Augmentation, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Distort log filter banks (frames, bins). Also returns each new frame's source frame."""
    count, bins = feats.shape
    result = _resampled(feats, *(distortion := drawn(count, bins, settings, rng)))
    if rng.random() < settings.noise:
        energy, (tilt, share) = np.exp(result), drawn_noise(bins, rng)
        shape = np.sqrt(energy.mean(axis=0)) * tilt
        level = energy.mean() * share / shape.mean()
        variation = np.exp(roughness(bins) * rng.standard_normal(feats.shape, np.float32))
        result = np.log(energy + (level * shape).astype(np.float32) * variation)
    return result, distortion.source


@cache
def _ripples(bins: int) -> Array:
    return np.cos(np.pi * np.arange(_RIPPLES)[:, None] * (np.arange(bins) + 0.5) / bins)


def _curve(knots: Array, step: int, count: int) -> Array:
    return np.interp(np.arange(count) / step, np.arange(len(knots)), knots)


@vector_kernel
def _resampled(feats: Array, source: Array, axis: Array, shapes: Array) -> Array:
    bins = feats.shape[1]
    below, share = np.empty(bins, np.uint32), np.empty(bins, np.float32)
    for b in range(bins):
        below[b] = min(int(axis[b]), bins - 2)
        share[b] = axis[b] - below[b]
    result = np.empty(feats.shape, np.float32)
    for frame in range(len(source)):
        row = feats[source[frame]]
        before, after = shapes[frame // QUICK], shapes[frame // QUICK + 1]
        along = np.float32(frame % QUICK / QUICK)
        for b in range(bins):
            low = row[below[b]]
            value = low + share[b] * (row[below[b] + np.uint32(1)] - low)
            result[frame, b] = value + before[b] + along * (after[b] - before[b])
    return result
