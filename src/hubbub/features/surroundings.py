"""Rooms, noise, other voices and telephones, applied to filter banks and not to samples.

That is cheap enough to do anew in every epoch, and needs no audio. Energies of unrelated sounds add
up on average. Their interference, and the grain of an echo, are taken from white noise's own
fluctuations, which have the right spread in each band and the right correlation over time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Auto, Range, Settings, auto
from hubbub.base.kernel import vector_kernel
from hubbub.features.fbank import FRAMES_PER_SECOND, fbank, mel_filters
from hubbub.formats.store import Record

_ECHO_FRAMES, _DITHER_SECONDS, _TELEPHONES = 80, 40, 64
VOICE_DECIBELS = 12, 25  # below the speech
MOST_INTERFERENCE = 1.8  # at 2, equal sounds would cancel


class Acoustics(Settings):
    rooms: str = ""
    """As `--rooms`: impulse responses, in a folder or an scp file. Without, they are synthetic."""
    room_chance: Auto[float] = auto(ge=0, le=1)
    """The probability that an utterance is reverberated."""
    noises: str = ""
    """As `--noises`: a folder or an scp file. Synthetic noise is then a quarter of all."""
    noise_chance: Auto[float] = auto(ge=0, le=1)
    """The probability that it gets noise."""
    noise_decibels: Range = (3, 30)
    """The range of the signal-to-noise ratio, in dB."""
    voice_chance: float = Field(default=0.0, ge=0, le=1)
    """The probability of other voices in its background, 12 to 25 dB below it."""
    telephone_chance: float = Field(default=0.0, ge=0, le=1)
    """The probability that it is cut to a telephone's band."""
    silence: float = Field(default=0.0, ge=0, le=0.5)
    """Audio without speech that is added to the corpus, as a share of it."""

    @property
    def used(self) -> bool:
        chances = self.room_chance, self.noise_chance, self.voice_chance, self.telephone_chance
        return any(chances) or self.silence > 0


@dataclass(frozen=True)
class Surroundings:
    """Its arrays hold energies, with the mel bands as their last axis."""

    settings: Acoustics
    rooms: Array
    """What each room passes on to a frame, and to the frames after it."""
    noises: Array
    voices: Array
    """Like ``noises``: clips of one length."""
    telephones: Array
    dither: Array
    """The frames of digital silence."""
    weights: Array
    """By band, what its energy adds to the power of the samples."""

    @classmethod
    def of(
        cls,
        settings: Acoustics,
        rate: int,
        responses: Sequence[Array],
        noises: Array,
        voices: Array,
        rng: np.random.Generator,
    ) -> Self:
        """``responses`` begin at their direct sound. The clips are log filter banks."""
        filters = mel_filters(rate, bins := noises.shape[2])
        widths = filters.sum(axis=1)
        means, hertz = (filters / widths[:, None]).T, np.linspace(0, rate / 2, filters.shape[1])
        dither = np.exp(fbank(rng.standard_normal(_DITHER_SECONDS * rate), rate, bins))
        rooms = [_envelope(each, rate, len(hertz)) @ means for each in responses]
        telephones = [_telephone(hertz, rng) @ means for _ in range(_TELEPHONES)]
        arrays = rooms, np.exp(noises), np.exp(voices), telephones, dither, widths / dither.mean(0)
        return cls(settings, *(np.array(each, np.float32) for each in arrays))

    def to_arrays(self) -> Record:
        return {name: own for name, own in vars(self).items() if name != "settings"}

    def __call__(self, feats: Array, rng: np.random.Generator) -> Array:
        settings, energy = self.settings, np.exp(feats)
        level, count = self._power(energy), len(feats)

        def below(sound: Array, decibels: tuple[float, float]) -> Array:
            return sound * (level / self._power(sound) * 10 ** (-rng.uniform(*decibels) / 10))

        if rng.random() < settings.room_chance:
            energy = below(self._in_a_room(energy, rng), (0, 0))
        if rng.random() < settings.voice_chance:
            voices = sum(_stretch(_one(self.voices, rng), count, rng) for _ in range(3))
            voices = self._in_a_room(np.asarray(voices), rng)
            energy = self._together(energy, below(voices, VOICE_DECIBELS), rng)
        if rng.random() < settings.noise_chance:
            noise = _stretch(_one(self.noises, rng), count, rng)
            energy = self._together(energy, below(noise, settings.noise_decibels), rng)
        if rng.random() < settings.telephone_chance:
            energy = energy * _one(self.telephones, rng)
        # The front end's dither comes last, so that nothing is ever fainter.
        floor = _stretch(self.dither, count, rng)
        return np.log(np.hypot(energy, floor))

    def _power(self, energy: Array) -> float:
        return float((energy @ self.weights).mean())

    def _grain(self, count: int, rng: np.random.Generator) -> Array:
        return _stretch(self.dither, count, rng) / self.dither[:200].mean(axis=0)

    def _in_a_room(self, energy: Array, rng: np.random.Generator) -> Array:
        room = _one(self.rooms, rng)
        echo = _echo(energy, room) * self._grain(len(energy), rng)
        return self._together(energy * room[0], echo, rng)

    def _together(self, one: Array, other: Array, rng: np.random.Generator) -> Array:
        phases = self._grain(len(one), rng) - self._grain(len(one), rng)
        interference = phases.clip(-MOST_INTERFERENCE, MOST_INTERFERENCE)
        return one + other + interference * np.sqrt(one) * np.sqrt(other)


def _one(items: Array, rng: np.random.Generator) -> Array:
    return items[rng.integers(len(items))]


def _stretch(clip: Array, count: int, rng: np.random.Generator) -> Array:
    return clip.take(rng.integers(len(clip)) + np.arange(count), axis=0, mode="wrap")


def _envelope(response: Array, rate: int, frequencies: int) -> Array:
    """The power spectrum of each frame shift of an impulse response, over the whole's mean."""
    parts = np.zeros((_ECHO_FRAMES, rate // FRAMES_PER_SECOND))
    parts.flat[: len(response)] = response[: parts.size]
    power = np.abs(np.fft.rfft(parts, 2 * frequencies)[:, :-1]) ** 2
    return power / power.sum(axis=0).mean() + 1e-12


def _telephone(hertz: Array, rng: np.random.Generator) -> Array:
    """Power gains. Half of them keep the lows, as audio does that was only sampled at 8 kHz."""
    top, bottom = rng.uniform(3300, 4000), rng.uniform(100, 350) if rng.random() < 0.5 else 1
    passed = 1 / (1 + (hertz / top) ** rng.uniform(40, 200)) * (1 - 1 / (1 + (hertz / bottom) ** 6))
    return passed + 10 ** -rng.uniform(4, 12)


@vector_kernel
def _echo(energy: Array, room: Array) -> Array:
    echo = np.zeros_like(energy)
    for frame in range(len(energy)):
        total = echo[frame]
        for delay in range(1, min(frame + 1, len(room))):
            earlier, share = energy[frame - delay], room[delay]
            for band in range(len(total)):
                total[band] += earlier[band] * share[band]
    return echo
