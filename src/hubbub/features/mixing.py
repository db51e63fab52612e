"""Voices in a room with noise, as a small description that a worker turns into samples."""

from dataclasses import dataclass

import numpy as np
import scipy.signal
import soxr

from hubbub.base.arrays import Array

_FADE_SECONDS, _NOISE_SECONDS = 0.005, 4
_ECHO_SECONDS = 0.15, 0.8
_DIRECT_DECIBELS = -7, 15  # above the echo


@dataclass(frozen=True)
class Track:
    samples: Array
    spans: tuple[tuple[int, int], ...] = ()
    """Where in the mix the samples go, one part after another. With none, they are the whole."""
    speed: float = 1.0
    """The speed factor. It changes the pitch too, and so makes another voice."""
    gain: float = 1.0
    room: Array | None = None
    """An impulse response that begins at its direct sound."""


@dataclass(frozen=True)
class Mix:
    length: int
    tracks: tuple[Track, ...]
    noise: Array | None = None
    """Noise samples, repeated as often as is needed."""
    noise_decibels: float = 0.0
    """The signal-to-noise ratio, in dB."""
    gain: float = 1.0
    line: Array | None = None
    """A symmetric impulse response that the whole goes through, such as a telephone's."""

    def samples(self, rate: int) -> Array:
        mixed, speaking = np.zeros(self.length, np.float32), np.zeros(self.length, bool)
        for track in self.tracks:
            mixed += _placed(track, self.length, rate)
            for start, end in track.spans or [(0, self.length)]:
                speaking[start:end] = True
        if self.noise is not None and speaking.any():
            noise = np.resize(self.noise.astype(np.float32), self.length)
            mixed += noise * _factor(noise, mixed[speaking]) * amplitude(-self.noise_decibels)
        if self.line is not None:
            mixed = scipy.signal.oaconvolve(mixed, self.line.astype(np.float32), "same")
        return mixed * np.float32(self.gain)


def amplitude(decibels: float) -> float:
    return 10 ** (float(decibels) / 20)


def at_speed(samples: Array, speed: float) -> Array:
    samples = samples.astype(np.float32)
    return samples if speed == 1 else soxr.resample(samples, speed, 1, "LQ")


def from_direct_sound(response: Array, rate: int) -> Array:
    """So that a room delays nobody against the labels."""
    sizes = np.abs(response)
    return response[max(int(np.argmax(sizes > sizes.max() / 2)) - rate // 1000, 0) :]


def synthetic_room(places: int, rate: int, rng: np.random.Generator) -> list[Array]:
    """Impulse responses for places in one room: direct sound, decaying tail, uneven microphone."""
    decay = np.geomspace(1, 1e-3, int(rng.uniform(*_ECHO_SECONDS) * rate))
    decay[: rate // 400] = 0
    responses = rng.standard_normal((places, len(decay))) * decay / np.linalg.norm(decay)
    direct = rng.uniform(*_DIRECT_DECIBELS) + rng.normal(0, 2, (places, 1))
    responses *= 10 ** (-direct / 20)
    responses[:, 0] = 1
    taps = rate // 250
    microphone = np.roll(np.fft.irfft(colours(taps // 2 + 1, rng.uniform(0, 7), rng)), taps // 2)
    microphone *= np.hanning(len(microphone))
    return [np.convolve(response, microphone).astype(np.float32) for response in responses]


def synthetic_noise(rate: int, rng: np.random.Generator) -> Array:
    """Some seconds of hiss, rumble or crackle, which may swell and fade, and can be repeated."""
    length = _NOISE_SECONDS * rate
    noise = rng.standard_normal(length)
    if rng.random() < 0.3:
        noise += rng.laplace(0, 30, length) * (rng.random(length) < 10 ** rng.uniform(0, 2) / rate)
    hertz = np.fft.rfftfreq(length, 1 / rate)
    shape = colours(len(hertz), 6, rng) / (hertz + 50) ** rng.uniform(0, 1.3) * (hertz > 0)
    swells = rng.normal(0, rng.uniform(0, 0.7), int(rng.integers(3, 30)))
    level = np.interp(
        np.arange(length) * len(swells) / length, range(len(swells)), swells, period=len(swells)
    )
    return (np.fft.irfft(np.fft.rfft(noise) * shape) * np.exp(level)).astype(np.float32)


def colours(bins: int, decibels: float, rng: np.random.Generator) -> Array:
    """A random gain that is smooth over frequency, and changes faster at the low end."""
    return 10 ** (
        np.interp(np.linspace(0, 25, bins) ** 0.5, range(6), rng.normal(0, decibels, 6)) / 20
    )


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
    """The gain that makes the samples as loud as ``like``."""
    return float(np.sqrt(np.square(like).mean() / max(np.square(samples).mean(), 1e-20)))
