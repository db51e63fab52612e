"""Conversations made of single speakers' audio, and the examples that pretrain the encoder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from hubbub.base.arrays import Array
from hubbub.base.config import Range, Settings
from hubbub.diarization.data import synthesis
from hubbub.diarization.data.augmentation import Augmenter
from hubbub.diarization.data.example import Example, labels_of
from hubbub.diarization.data.turn_taking import TurnPattern, TurnTaking
from hubbub.diarization.data.voices import Voice, sampling_weights
from hubbub.features.mixing import Mix, Track, amplitude

_LEVEL = 1500.0  # the root mean square of a voice: 27 dB below full scale
_SPARE_SAMPLES = 16  # resampling may give a few less
_STRAY_CHANCE, _BYSTANDER_DECIBELS, _RUSTLE_DECIBELS = 0.6, (16, 36), (3, 30)

Embeddings = Mapping[tuple[str, float], Array]
"""By a voice's name and speed, its enrolment clips' embeddings: (clips, embedding)."""


class Simulation(Settings):
    turns: str = ""
    """As `--turns`: RTTMs to take turn-taking from. Without, the recordings' or a built-in one."""
    speakers: tuple[PositiveInt, PositiveInt] = (1, 4)
    """The fewest and the most speakers in a conversation."""
    overlap: Range = (0, 0.7)
    """The least and the most overlap in a conversation, as a share of its speech."""
    level_decibels: float = Field(default=3, ge=0)
    """The most by which one speaker's level differs from the usual, in dB."""
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field(
        default=(0.8, 0.9, 1.0, 1.1, 1.2), min_length=1
    )
    """In training, a speaker at each of these speeds counts as another voice."""
    profile_clips: tuple[PositiveInt, PositiveInt] = (1, 4)
    """The fewest and the most clips, of about 3 s, that a profile is the mean of."""
    absent: int = Field(default=1, ge=0)
    """In training, the most profiles that are added of speakers who say nothing."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if any(low > high for low, high in (self.speakers, self.profile_clips)):
            raise ValueError("give the lower bound first in speakers and profile_clips")
        if self.overlap[0] < 0 or self.overlap[1] > 1:
            raise ValueError("give the overlap as shares, from 0 to 1")
        return self


@dataclass(frozen=True)
class Role:
    voice: Voice
    speed: float
    enrolment: list[int]
    """Indices into ``voice.enrolled``: the clips that make the profile."""


class Simulator:
    def __init__(
        self,
        voices: Sequence[Voice],
        settings: Simulation,
        turns: TurnTaking,
        augmenter: Augmenter,
    ) -> None:
        self.voices, self._weights = voices, sampling_weights(voices)
        self.settings, self.turns, self._augmenter = settings, turns, augmenter

    def conversation(
        self, rng: np.random.Generator, absent: int = 0
    ) -> tuple[Mix, TurnPattern, list[Role]]:
        """A mix, its turns and its speakers. Up to ``absent`` silent speakers come last."""
        pattern, rate = self.turns.draw(rng), self._augmenter.rate
        count = min(pattern.speakers + int(rng.integers(absent + 1)), len(self.voices))
        cast = rng.choice(len(self.voices), count, replace=False, p=self._weights)
        roles, tracks = [self._role(self.voices[index], rng) for index in cast], []
        edges = np.rint(np.stack([pattern.starts, pattern.ends], 1) * rate).astype(int)
        for number, role in enumerate(roles[: pattern.speakers]):
            spans = tuple((start, end) for start, end in edges[pattern.roles == number].tolist())
            needed = math.ceil(sum(end - start for start, end in spans) * role.speed)
            enrolled = role.voice.enrolled
            samples = role.voice.speech(
                needed + _SPARE_SAMPLES, rng, [enrolled[n] for n in role.enrolment]
            )
            level = amplitude(rng.uniform(-1, 1) * self.settings.level_decibels)
            tracks.append(Track(samples, spans, role.speed, level * _levelling(samples)))
        return self._augmenter.mix(tracks, round(self.turns.seconds * rate), rng), pattern, roles

    def with_strays(self, mix: Mix, rng: np.random.Generator) -> Mix:
        """Real recordings have sounds that no reference names: far voices, breath and rustling."""
        rate, tracks = self._augmenter.rate, list(mix.tracks)
        for speech, below in ((True, _BYSTANDER_DECIBELS), (False, _RUSTLE_DECIBELS)):
            if rng.random() >= _STRAY_CHANCE:
                continue
            means = rng.uniform(0.5, 6), rng.uniform(0.2, 1.5 if speech else 0.5)  # gap, sound
            edges = ((rng.exponential(means, (200, 2)) + 0.1).cumsum() * rate).astype(int)
            spans = tuple((a, b) for a, b in edges.reshape(-1, 2).tolist() if b < mix.length)
            if not (needed := sum(end - start for start, end in spans)):
                continue
            if speech:
                samples = self.voices[int(rng.integers(len(self.voices)))].speech(needed, rng)
            else:
                samples = np.resize(synthesis.noise(rate, rng), needed)
                samples *= _LEVEL / samples.std()
            gain = amplitude(-rng.uniform(*below)) * _levelling(samples)
            tracks.append(Track(samples, spans, 1, gain, tracks[0].room))
        return replace(mix, tracks=tuple(tracks))

    def _role(self, voice: Voice, rng: np.random.Generator) -> Role:
        available = len(voice.enrolled)
        wanted = int(rng.integers(*self.settings.profile_clips, endpoint=True))
        count = min(wanted, available, len(voice.clips) // 2)
        first = int(rng.integers(available - count + 1))
        return Role(
            voice, float(rng.choice(self.settings.speeds)), list(range(first, first + count))
        )


@dataclass(frozen=True, kw_only=True)
class _Endless:
    batch_count: int
    batch_size: int

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        return [[None] * self.batch_size] * self.batch_count


@dataclass(frozen=True, kw_only=True)
class Conversations(_Endless):
    simulator: Simulator
    embeddings: Embeddings
    slots: int

    def example(self, key: None, rng: np.random.Generator) -> Example:
        mix, pattern, roles = self.simulator.conversation(rng, self.simulator.settings.absent)
        means = [self.embeddings[r.voice.name, r.speed][r.enrolment].mean(0) for r in roles]
        profiles = np.zeros((self.slots, len(means[0])), np.float32)
        profiles[: len(means)] = means[: self.slots]
        labels = labels_of(
            pattern.starts, pattern.ends, pattern.roles, self.slots, self.simulator.turns.seconds
        )
        return Example(mix, profiles, labels)


@dataclass(frozen=True, kw_only=True)
class Monologues(_Endless):
    voices: Sequence[Voice]
    speeds: Sequence[float]
    seconds: float
    augmenter: Augmenter

    @cached_property
    def _weights(self) -> Array:
        return sampling_weights(self.voices)

    def example(self, key: None, rng: np.random.Generator) -> Example:
        voice = int(rng.choice(len(self.voices), p=self._weights))
        speed = int(rng.integers(len(self.speeds)))
        length = round(self.seconds * self.augmenter.rate)
        needed = math.ceil(length * self.speeds[speed]) + _SPARE_SAMPLES
        samples = self.voices[voice].speech(needed, rng)
        track = Track(samples, (), self.speeds[speed], _levelling(samples))
        label = np.array(voice * len(self.speeds) + speed)
        return Example(self.augmenter.mix([track], length, rng), np.zeros((0, 0)), label)


def _levelling(samples: Array) -> float:
    return _LEVEL / max(float(samples.astype(np.float32).std()), 1.0)
