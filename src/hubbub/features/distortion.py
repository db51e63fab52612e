"""Distortions of samples: another voice, room and noise. And audio without speech."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features.mixing import Mix, Track, amplitude, at_speed, synthetic_noise, synthetic_room

_SPEED = 0.16  # the largest change, as a logarithm. Pitch and formants move with it
_IN_A_ROOM, _IN_NOISE, _NOISE_DECIBELS = 0.3, 0.5, (10, 35)


def distorted_audio(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    samples = at_speed(samples, float(np.exp(rng.uniform(-_SPEED, _SPEED))))
    room = synthetic_room(1, rate, rng)[0] if rng.random() < _IN_A_ROOM else None
    noise = synthetic_noise(rate, rng) if rng.random() < _IN_NOISE else None
    mix = Mix(len(samples), (Track(samples, room=room),), noise, rng.uniform(*_NOISE_DECIBELS))
    return mix.samples(rate).astype(np.float32)


def without_speech(rate: int, rng: np.random.Generator) -> Array:
    """Up to 30 s of digital silence, or of noise from the faintest to loud, on 16 bits' scale."""
    noise = np.resize(synthetic_noise(rate, rng), int(rate * 0.5 * 60 ** rng.random()))
    return np.rint(noise / noise.std() * amplitude(rng.uniform(-30, 65))).astype(np.float32)
