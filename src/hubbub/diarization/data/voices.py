"""Speakers, and clips of a few seconds in which each speaks alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.tape import Tape

CLIP_SECONDS = 3.0
_MOST_ENROLLED = 12


class Clip(NamedTuple):
    piece: int
    start: int
    length: int


@dataclass(frozen=True)
class Voice:
    name: str
    tape: Tape
    clips: list[Clip]

    @cached_property
    def enrolled(self) -> list[Clip]:
        """The clips that profiles are made of: evenly spread, and none of the very short."""
        typical = np.median([clip.length for clip in self.clips])
        long = [clip for clip in self.clips if clip.length >= typical / 2]
        return long[:: -(-len(long) // _MOST_ENROLLED)]

    def read(self, clips: Iterable[Clip]) -> Array:
        return np.concatenate([self.tape.read(*clip) for clip in clips])

    def speech(self, count: int, rng: np.random.Generator, avoid: Sequence[Clip] = ()) -> Array:
        """``count`` samples of the voice from a random place on, wrapping around if need be.

        Nothing comes from the utterances of ``avoid`` unless there are no others.
        """
        pieces = {clip.piece for clip in avoid}
        clips = [clip for clip in self.clips if clip.piece not in pieces]
        clips = clips or [clip for clip in self.clips if clip not in avoid]
        index = int(rng.integers(len(clips)))
        skip, parts = int(rng.integers(clips[index].length)), []
        while count > 0:
            piece, start, length = clips[index % len(clips)]
            parts.append(self.tape.read(piece, start + skip, min(length - skip, count)))
            count, index, skip = count - len(parts[-1]), index + 1, 0
        return np.concatenate(parts)


def clips_of(piece: int, start: int, end: int, rate: int) -> list[Clip]:
    count = max(round((end - start) / rate / CLIP_SECONDS), 1)
    edges = np.linspace(start, end, count + 1).astype(int).tolist()
    return [Clip(piece, first, last - first) for first, last in pairwise(edges)]


def voices_on(tape: Tape, rate: int) -> list[Voice]:
    """The voices of a tape whose pieces hold one speaker each."""
    clips: dict[str, list[Clip]] = {}
    for piece, (_, speaker) in enumerate(tape.labels):
        clips.setdefault(speaker, []).extend(clips_of(piece, 0, int(tape.lengths[piece]), rate))
    return [Voice(f"{tape.name}/{name}", tape, own) for name, own in clips.items()]


def divisible(voice: Voice) -> Voice:
    """The voice with at least two clips, so that its profile and its speech can differ."""
    if len(voice.clips) > 1:
        return voice
    piece, start, length = voice.clips[0]
    halves = [Clip(piece, start, length // 2), Clip(piece, start + length // 2, length // 2)]
    return Voice(voice.name, voice.tape, halves)


def sampling_weights(voices: Sequence[Voice]) -> Array:
    """Each voice's probability of being drawn. Brief ones get less, as they are soon overfitted."""
    weights = np.cbrt([sum(clip.length for clip in voice.clips) for voice in voices])
    return weights / weights.sum()
