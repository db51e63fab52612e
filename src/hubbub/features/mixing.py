"""Voices in a room with noise, as a small description that a worker turns into samples."""

from dataclasses import dataclass

import numpy as np
import scipy.signal
import soxr

from hubbub.base.arrays import Array

_FADE_SECONDS = 0.005


@dataclass(frozen=True)
class Track:
    samples: Array
    spans: tuple[tuple[int, int], ...] = ()
    """Where in the mix the samples go, one part after another. With none, they are the whole."""
    speed: float = 1.0
    """Which changes the pitch too, and so makes another voice."""
    gain: float = 1.0
    room: Array | None = None
    """An impulse response that begins at its direct sound."""


@dataclass(frozen=True)
class Mix:
    length: int
    tracks: tuple[Track, ...]
    noise: Array | None = None
    """Repeated as often as is needed."""
    noise_decibels: float = 0.0
    """Below the speech."""
    gain: float = 1.0

    def samples(self, rate: int) -> Array:
        mixed, heard = np.zeros(self.length, np.float32), np.zeros(self.length, bool)
        for track in self.tracks:
            mixed += _placed(track, self.length, rate)
            for start, end in track.spans or [(0, self.length)]:
                heard[start:end] = True
        if self.noise is not None and heard.any():
            noise = np.resize(self.noise.astype(np.float32), self.length)
            mixed += noise * _factor(noise, mixed[heard]) * amplitude(-self.noise_decibels)
        return mixed * np.float32(self.gain)


def amplitude(decibels: float) -> float:
    return 10 ** (float(decibels) / 20)


def at_speed(samples: Array, speed: float) -> Array:
    samples = samples.astype(np.float32)
    return samples if speed == 1 else soxr.resample(samples, speed, 1, "MQ")


def synthetic_room(places: int, rate: int, rng: np.random.Generator) -> list[Array]:
    """For each place a direct sound, and noise that dies away as in an office or a classroom."""
    decay = np.geomspace(1, 1e-3, int(rng.uniform(0.15, 0.7) * rate), dtype=np.float32)
    decay[: rate // 400] = 0
    responses = (
        rng.standard_normal((places, len(decay)), np.float32) * decay / np.linalg.norm(decay)
    )
    responses *= 10 ** (-rng.uniform(-2, 12, (places, 1)) / 20)
    responses[:, 0] = 1
    return list(responses)


def synthetic_noise(rate: int, rng: np.random.Generator) -> Array:
    """A second of it, between white and brown, which repeats without a seam."""
    hertz = np.arange(rate // 2 + 1)
    spectrum = np.exp(2j * np.pi * rng.random(len(hertz))) / (hertz + 50.0) ** rng.uniform(0, 1)
    return np.fft.irfft(spectrum * (hertz > 0)).astype(np.float32)


def _placed(track: Track, length: int, rate: int) -> Array:
    source, placed = at_speed(track.samples, track.speed), np.zeros(length, np.float32)
    used = 0
    for start, end in track.spans or [(0, length)]:
        part = source[used : used + end - start]
        used += len(part)
        if track.spans and (fade := min(int(_FADE_SECONDS * rate), len(part) // 2)):
            ramp = np.linspace(0, 1, fade, dtype=np.float32)
            part[:fade] *= ramp
            part[-fade:] *= ramp[::-1]
        placed[start : start + len(part)] = part
    if track.room is not None:
        echoed = scipy.signal.oaconvolve(placed, track.room.astype(np.float32))[:length]
        placed = echoed * _factor(echoed, placed)
    return placed * np.float32(track.gain)


def _factor(samples: Array, like: Array) -> float:
    """What makes the samples as loud as ``like``."""
    return float(np.sqrt(np.square(like).mean() / max(np.square(samples).mean(), 1e-20)))
