"""What each stage trains and validates on, given the run's corpora."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.diarization.data.augmentation import UNTOUCHED, Augmenter
from hubbub.diarization.data.corpora import Corpora
from hubbub.diarization.data.example import Source
from hubbub.diarization.data.recordings import Chunks
from hubbub.diarization.data.simulation import Conversations, Embeddings, Monologues, Simulator
from hubbub.diarization.data.streams import Streams, StreamSource
from hubbub.diarization.data.turn_taking import TurnTaking
from hubbub.diarization.data.voices import CLIP_SECONDS, Voice, chances
from hubbub.diarization.settings import Stage, TrainSettings
from hubbub.formats.rttm import Turn

Item = TypeVar("Item")
Pair = tuple[Source, Source | None]
"""A training source, and maybe a validation source."""

_SIMULATED_BATCHES = 1000
_DEV_SECONDS, _DEV_MONOLOGUES = 1200, 256
_FEWEST_DEV_VOICES, _FEWEST_TO_HOLD_OUT = 4, {"voices": 24, "recordings": 5}


class Sources:
    def __init__(
        self,
        corpora: Corpora,
        tapes: Path,
        turns: Sequence[Sequence[Turn]],
        settings: TrainSettings,
    ) -> None:
        self._settings, self._turns = settings, turns
        self._augmenter = corpora.augmenter(tapes)
        self._untouched = Augmenter(UNTOUCHED, settings.features.sample_rate)
        self.meetings = corpora.meetings(tapes, "recordings")
        self._dev_meetings = corpora.meetings(tapes, "dev-recordings")
        if not self._dev_meetings:
            self.meetings, self._dev_meetings = self._split(self.meetings, "recordings", 1)
        self.voices = corpora.voices(tapes, "voices")
        self._dev_voices = corpora.voices(tapes, "dev-voices")
        if not self.voices:
            self.voices = [voice for meeting in self.meetings for voice in meeting.solos.values()]
        elif not self._dev_voices:
            self.voices, self._dev_voices = self._split(self.voices, "voices", _FEWEST_DEV_VOICES)

    def enrolled(self, simulating: bool) -> list[tuple[Voice, float]]:
        """The voices and speeds whose profiles are needed."""
        meetings = self.meetings + self._dev_meetings
        wanted = [(voice, 1.0) for meeting in meetings for voice in meeting.voices.values()]
        if simulating:
            speeds = dict.fromkeys(self._settings.simulation.speeds)
            wanted += [(voice, speed) for voice in self.voices for speed in speeds]
            wanted += [(voice, 1.0) for voice in self._dev_voices]
        return list({(voice.name, speed): (voice, speed) for voice, speed in wanted}.values())

    def plain(self) -> Source:
        """Audio like that of training, for which no profiles are needed."""
        if self._settings.data.train.speech:
            return self._stream(self._settings.data.train, self._augmenter)
        voices = self.voices or [v for meeting in self.meetings for v in meeting.voices.values()]
        if not voices:
            raise HubbubError("nobody speaks in the recordings: check their RTTM")
        terms = self._settings.simulation.speeds, CLIP_SECONDS, self._augmenter
        return Monologues(_SIMULATED_BATCHES, 16, voices, chances(voices), *terms)

    def monologues(self) -> Pair:
        stage, speeds = self._settings.speakers, self._settings.simulation.speeds
        if len(self.voices) < 2:
            raise HubbubError(
                f"pretraining needs several speakers who speak alone, and there are "
                f"{len(self.voices)}: add a corpus, or start from a model with --init"
            )
        count, size, voices = stage.batches or _SIMULATED_BATCHES, stage.batch_size, self.voices
        train = Monologues(
            count, size, voices, chances(voices), speeds, stage.seconds, self._augmenter
        )
        if len(voices := self._dev_voices) < 2:
            return train, None
        count = -(-min(_DEV_MONOLOGUES, 16 * len(voices)) // size)
        return train, Monologues(
            count, size, voices, chances(voices), [1.0], CLIP_SECONDS, self._augmenter
        )

    def conversations(self, stage: Stage, embeddings: Embeddings) -> Pair:
        settings, slots = self._settings, self._settings.network.slots
        count, size = stage.batches or _SIMULATED_BATCHES, stage.batch_size
        simulator = Simulator(self.voices, settings.simulation, self._turn_taking, self._augmenter)
        train = Conversations(count, size, simulator, embeddings, slots)
        if not self._dev_voices:
            return train, self._dev_chunks(stage, embeddings)
        natural = settings.simulation.model_copy(update={"speeds": (1.0,), "absent": 0})
        turns = self._turn_taking_among(len(self._dev_voices))
        simulator = Simulator(self._dev_voices, natural, turns, self._augmenter)
        count = min(round(_DEV_SECONDS / settings.data.chunk_seconds / size), count)
        return train, Conversations(max(count, 1), size, simulator, embeddings, slots)

    def real(self, embeddings: Embeddings) -> Pair:
        settings, data = self._settings, self._settings.data
        dev = self._stream(data.dev, self._untouched) if data.dev.speech else None
        if data.train.speech:
            return self._stream(data.train, self._augmenter), dev
        seconds = data.chunk_seconds, data.shift_seconds
        batching = settings.batching, settings.tuning.batch_size, settings.features.bins
        terms = embeddings, settings.network, seconds, batching, self._augmenter
        return Chunks(self.meetings, *terms), self._dev_chunks(settings.tuning, embeddings)

    @cached_property
    def _turn_taking(self) -> TurnTaking:
        return self._turn_taking_among(len(self.voices))

    def _turn_taking_among(self, voices: int) -> TurnTaking:
        settings, (fewest, most) = self._settings, self._settings.simulation.speakers
        if fewest > (most := min(most, voices, settings.network.slots)):
            raise HubbubError(
                f"conversations of {fewest} cannot be made with {voices} speakers and "
                f"{settings.network.slots} slots: lower simulation.speakers, or add a corpus"
            )
        real = self._turns or [meeting.reference.turns or [] for meeting in self.meetings]
        return TurnTaking(
            real, settings.data.chunk_seconds, (fewest, most), settings.simulation.overlap
        )

    def _dev_chunks(self, stage: Stage, embeddings: Embeddings) -> Source | None:
        if not self._dev_meetings:
            return None
        settings = self._settings
        seconds = settings.data.chunk_seconds, settings.data.chunk_seconds
        batching = settings.batching, stage.batch_size, settings.features.bins
        return Chunks(
            self._dev_meetings, embeddings, settings.network, seconds, batching, self._untouched
        )

    def _stream(self, streams: Streams, augmenter: Augmenter) -> Source:
        settings = self._settings
        sizes, batching = (
            (settings.network, settings.features),
            (settings.batching, settings.tuning.batch_size),
        )
        return StreamSource(streams, settings.data.labels, sizes, batching, augmenter)

    def _split(self, items: list[Item], kind: str, fewest: int) -> tuple[list[Item], list[Item]]:
        share = self._settings.data.held_out
        if not share or len(items) < _FEWEST_TO_HOLD_OUT[kind]:
            return items, []
        count = max(round(share * len(items)), fewest)
        held = set(np.random.default_rng(0).permutation(len(items))[:count].tolist())
        log.info("holding out %d of the %d %s", count, len(items), kind)
        return [item for n, item in enumerate(items) if n not in held], [
            items[n] for n in sorted(held)
        ]
