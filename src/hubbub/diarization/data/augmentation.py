"""Drawing a room, a noise, a line and a level for an example."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Range, Settings
from hubbub.diarization.data import synthesis
from hubbub.features.mixing import Mix, Track, amplitude
from hubbub.formats.tape import Tape

_SYNTHETIC, _PLACES = 400, 5  # rooms and noises are slow to make, so some are cached


class Acoustics(Settings):
    rooms: str = ""
    """As `--rooms`: impulse responses, in a folder or an scp file. Without, they are synthetic."""
    room_chance: float = Field(default=0.65, ge=0, le=1)
    """The probability that an example is reverberated."""
    noises: str = ""
    """As `--noises`: a folder or an scp file. Without, the noise is synthetic."""
    noise_chance: float = Field(default=0.8, ge=0, le=1)
    """The probability that an example gets noise."""
    noise_decibels: Range = (5, 35)
    """The range of the signal-to-noise ratio, in dB."""
    telephone_chance: float = Field(default=0.15, ge=0, le=1)
    """The probability that an example is cut to a telephone's band."""
    gain_decibels: Range = (-15, 8)
    """The range of the gain on the whole example, in dB."""


NO_AUGMENTATION = Acoustics(room_chance=0, noise_chance=0, telephone_chance=0, gain_decibels=(0, 0))


class Augmenter:
    def __init__(
        self, settings: Acoustics, rate: int, rooms: Tape | None = None, noises: Tape | None = None
    ) -> None:
        self.settings, self.rate, self._responses, self._noises = settings, rate, rooms, noises
        # Files whose names differ only in a last number are places in one room.
        places: dict[str, list[int]] = {}
        for piece, (key, _) in enumerate(rooms.labels if rooms else ()):
            places.setdefault(re.sub(r"\d+$", "", key), []).append(piece)
        self._rooms = list(places.values())

    def mix(self, tracks: Sequence[Track], length: int, rng: np.random.Generator) -> Mix:
        settings, noise, line = self.settings, None, None
        if rng.random() < settings.room_chance:
            rooms = self._places(len(tracks), rng)
            tracks = [replace(t, room=room) for t, room in zip(tracks, rooms, strict=True)]
        if rng.random() < settings.noise_chance:
            noise = self._noise(length, rng)
        below, gain = rng.uniform(*settings.noise_decibels), rng.uniform(*settings.gain_decibels)
        if settings.telephone_chance and rng.random() < settings.telephone_chance:
            line = synthesis.telephone(self.rate, rng)
        return Mix(length, tuple(tracks), noise, below, amplitude(gain), line)

    def _places(self, count: int, rng: np.random.Generator) -> list[Array]:
        if self._responses is None:
            responses = _cached_room(self.rate, int(rng.integers(_SYNTHETIC)))
            return [responses[place] for place in np.resize(rng.permutation(_PLACES), count)]
        room = rng.permutation(self._rooms[rng.integers(len(self._rooms))])
        return [self._responses.read(piece) for piece in np.resize(room, count)]

    def _noise(self, length: int, rng: np.random.Generator) -> Array:
        if self._noises is None:
            noise = _cached_noise(self.rate, int(rng.integers(_SYNTHETIC)))
            return np.roll(noise, rng.integers(len(noise)))[:length]
        piece = int(rng.integers(len(self._noises.lengths)))
        start = int(rng.integers(max(self._noises.lengths[piece] - length, 0) + 1))
        return self._noises.read(piece, start, length)


@cache
def _cached_room(rate: int, number: int) -> list[Array]:
    return synthesis.room(_PLACES, rate, np.random.default_rng(number))


@cache
def _cached_noise(rate: int, number: int) -> Array:
    return synthesis.noise(rate, np.random.default_rng(number))
