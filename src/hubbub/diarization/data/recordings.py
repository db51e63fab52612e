"""Chunks, labels and profiles from recordings with references."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.diarization.data.augmentation import Augmenter
from hubbub.diarization.data.batching import grouped
from hubbub.diarization.data.example import Example, labels_of
from hubbub.diarization.data.simulation import Embeddings
from hubbub.diarization.data.turn_taking import TurnPattern
from hubbub.diarization.data.voices import Clip, Voice, clips_of, divisible
from hubbub.diarization.settings import TrainSettings
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.mixing import Track
from hubbub.formats.conversations import Conversation
from hubbub.formats.rttm import Region
from hubbub.formats.tape import Tape

_LEAST_CLIP_SECONDS, _LEAST_CHUNK_SECONDS = 0.4, 0.2
_OVERSHOOT_SECONDS = 1.0
_MOST_PROFILE_CLIPS = 10
_UNUSABLE = "no chunk of the recordings can be used, as each has"


@dataclass(frozen=True)
class Meeting:
    """A recording on a tape."""

    reference: Conversation
    tape: Tape
    piece: int
    rate: int

    def __post_init__(self) -> None:
        if (last := self.pattern.starts.max(initial=0)) > self.seconds + _OVERSHOOT_SECONDS:
            raise HubbubError(
                f"a turn of '{self.reference.key}' starts at {last:g} s, and its audio lasts "
                f"{self.seconds:.2f} s: check that the RTTM is this recording's, in seconds"
            )

    @property
    def seconds(self) -> float:
        return int(self.tape.lengths[self.piece]) / self.rate

    @cached_property
    def pattern(self) -> TurnPattern:
        return TurnPattern.of(self.reference.turns or [])

    @property
    def regions(self) -> list[Region]:
        given = [(0.0, self.seconds)] if self.reference.regions is None else self.reference.regions
        return [(start, min(end, self.seconds)) for start, end in given if start < self.seconds]

    @cached_property
    def solos(self) -> dict[int, Voice]:
        """By role, the clips of each speaker who speaks alone for long enough."""
        pattern, clips = self.pattern, dict[int, list[Clip]]()
        cuts = np.unique([*pattern.starts, *pattern.ends, *np.ravel(self.regions)]).tolist()
        for start, end in pairwise(cuts):
            if end - start >= _LEAST_CLIP_SECONDS and any(a <= start < b for a, b in self.regions):
                roles = pattern.roles[(pattern.starts <= start) & (start < pattern.ends)]
                if len(roles) == 1:
                    clips.setdefault(int(roles[0]), []).extend(self._clips(start, end))
        return {role: divisible(self._voice(role, own)) for role, own in clips.items()}

    @cached_property
    def voices(self) -> dict[int, Voice]:
        """By role, every speaker's clips. One who is never alone gets an overlapped stretch."""
        pattern, voices = self.pattern.within(0, self.seconds), dict(self.solos)
        for role in sorted(set(pattern.roles.tolist()) - voices.keys()):
            longest = np.argmax((pattern.ends - pattern.starts) * (pattern.roles == role))
            start = max(min(pattern.starts[longest], self.seconds - _LEAST_CLIP_SECONDS), 0)
            end = min(max(pattern.ends[longest], start + _LEAST_CLIP_SECONDS), self.seconds)
            voices[role] = self._voice(role, self._clips(start, end))
        return voices

    def chunks(self, seconds: float, shift: float) -> list[Region]:
        """Chunks that cover the scored regions, in seconds. A region's last ends with it."""
        found = []
        for start, end in self.regions:
            if end - start >= _LEAST_CHUNK_SECONDS:
                last = max(end - seconds, start)
                starts = [*np.arange(start, last - shift / 4, shift).tolist(), last]
                found += [(first, min(first + seconds, end)) for first in starts]
        return found

    def _clips(self, start: float, end: float) -> list[Clip]:
        return clips_of(self.piece, int(start * self.rate), int(end * self.rate), self.rate)

    def _voice(self, role: int, clips: list[Clip]) -> Voice:
        return Voice(f"{self.tape.name}/{self.piece}/{role}", self.tape, clips)


class Chunks:
    def __init__(
        self,
        meetings: Sequence[Meeting],
        embeddings: Embeddings,
        augmenter: Augmenter,
        settings: TrainSettings,
        *,
        shift_seconds: float,
        batch_size: int,
    ) -> None:
        self._embeddings, self._augmenter = embeddings, augmenter
        self._batching, self._size = settings.batching, batch_size
        self._slots = slots = settings.network.slots
        self._width, seconds = settings.network.encoder.embedding, settings.data.chunk_seconds
        every = [(m, *span) for m in meetings for span in m.chunks(seconds, shift_seconds)]
        self._chunks = [chunk for chunk in every if len(self._speaking(*chunk)) <= slots]
        if not every:
            raise HubbubError(f"{_UNUSABLE} no audio: mend the UEM")
        if not self._chunks:
            raise HubbubError(f"{_UNUSABLE} more than {slots} speakers: raise network.slots")
        if len(self._chunks) < len(every):
            log.warning(
                "leaving out %d of %d chunks, with more than %d speakers: raise network.slots",
                len(every) - len(self._chunks), len(every), slots,
            )  # fmt: skip
        frames = [round((end - start) * FRAMES_PER_SECOND) for _, start, end in self._chunks]
        self._shapes = np.array([[[count, settings.features.bins]] for count in frames])

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        return grouped(self._shapes, self._batching, self._size, rng)

    def example(self, key: int, rng: np.random.Generator) -> Example:
        meeting, start, end = self._chunks[key]
        first, length = round(start * meeting.rate), round((end - start) * meeting.rate)
        speaking = self._speaking(meeting, start, end)
        silent = rng.permutation(sorted(meeting.voices.keys() - set(speaking))).tolist()
        roles = [*speaking, *silent][: self._slots]
        profiles = np.zeros((self._slots, self._width), np.float32)
        for slot, role in enumerate(roles):
            voice = meeting.voices[role]
            # Clips from outside the chunk come first, as most of a real profile's audio is.
            inside = [
                c.start < first + length and first < c.start + c.length for c in voice.enrolled
            ]
            order = np.argsort(inside + rng.random(len(inside)))
            count = min(inside.count(False) or len(inside), _MOST_PROFILE_CLIPS)
            profiles[slot] = self._embeddings[voice.name, 1.0][order[:count]].mean(0)
        turns = meeting.pattern.within(start, end - start)
        columns = np.searchsorted(speaking, turns.roles)
        labels = labels_of(turns.starts, turns.ends, columns, self._slots, end - start)
        track = Track(meeting.tape.read(meeting.piece, first, length))
        return Example(self._augmenter.mix([track], length, rng), profiles, labels)

    @staticmethod
    def _speaking(meeting: Meeting, start: float, end: float) -> list[int]:
        return np.unique(meeting.pattern.within(start, end - start).roles).tolist()
