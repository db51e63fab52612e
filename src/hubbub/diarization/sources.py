"""What each stage trains and validates on, given the run's corpora."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TypeVar

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.diarization.data.augmentation import NO_AUGMENTATION, Augmenter
from hubbub.diarization.data.corpora import Corpora
from hubbub.diarization.data.example import Source
from hubbub.diarization.data.recordings import Chunks
from hubbub.diarization.data.simulation import Conversations, Embeddings, Monologues, Simulator
from hubbub.diarization.data.streams import Streams, StreamSource
from hubbub.diarization.data.turn_taking import TurnPattern, TurnTaking
from hubbub.diarization.data.voices import CLIP_SECONDS, Voice
from hubbub.diarization.settings import Stage, TrainSettings
from hubbub.features.mixing import Mix, Track
from hubbub.formats.rttm import Turn

Item = TypeVar("Item")
Pair = tuple[Source, Source | None]
"""A training source, and maybe a validation source."""

_SIMULATED_BATCHES = 1000
_DEV_SECONDS, _DEV_MONOLOGUES = 1200, 256
_LONG_SECONDS, _DEV_SHARE = (30, 75), 20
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
        self._no_augmentation = Augmenter(NO_AUGMENTATION, settings.features.sample_rate)
        self.meetings = corpora.meetings(tapes, "recordings")
        self._dev_meetings = corpora.meetings(tapes, "dev-recordings")
        if not self._dev_meetings:
            self.meetings, self._dev_meetings = self._split(self.meetings, "recordings", 1)
        self.unlabelled = corpora.tape(tapes, "unlabelled")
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
        return Monologues(
            batch_count=_SIMULATED_BATCHES, batch_size=16, voices=voices, seconds=CLIP_SECONDS,
            speeds=self._settings.simulation.speeds, augmenter=self._augmenter,
        )  # fmt: skip

    def monologues(self) -> Pair:
        stage, speeds = self._settings.speakers, self._settings.simulation.speeds
        if len(self.voices) < 2:
            raise HubbubError(
                f"pretraining needs several speakers who speak alone, and there are "
                f"{len(self.voices)}: add a corpus, or start from a model with --init"
            )
        train = Monologues(
            batch_count=stage.batches or _SIMULATED_BATCHES, batch_size=stage.batch_size,
            voices=self.voices, speeds=speeds, seconds=stage.seconds, augmenter=self._augmenter,
        )  # fmt: skip
        if len(voices := self._dev_voices) < 2:
            return train, None
        count = -(-min(_DEV_MONOLOGUES, 16 * len(voices)) // stage.batch_size)
        dev = replace(train, batch_count=count, voices=voices, speeds=[1.0], seconds=CLIP_SECONDS)
        return train, dev

    def conversations(self, stage: Stage, embeddings: Embeddings) -> Pair:
        settings = self._settings
        count, size = stage.batches or _SIMULATED_BATCHES, stage.batch_size
        simulator = Simulator(self.voices, settings.simulation, self._turn_taking, self._augmenter)
        train = Conversations(
            batch_count=count, batch_size=size, simulator=simulator, embeddings=embeddings,
            slots=settings.network.slots,
        )  # fmt: skip
        if not self._dev_voices:
            return train, self.dev_chunks(stage, embeddings)
        natural = settings.simulation.model_copy(update={"speeds": (1.0,), "absent": 0})
        turns = self._turn_taking_among(len(self._dev_voices))
        simulator = Simulator(self._dev_voices, natural, turns, self._augmenter)
        count = min(round(_DEV_SECONDS / settings.data.chunk_seconds / size), count)
        return train, replace(train, batch_count=max(count, 1), simulator=simulator)

    def whole(self, dev: bool) -> tuple[int, Iterator[tuple[Mix, TurnPattern]]]:
        """Long conversations for the first pass, simulated and real, and their number."""
        settings, voices = self._settings, self._dev_voices if dev else self.voices
        count = -(-settings.refining.conversations // (_DEV_SHARE if dev else 1)) * bool(voices)
        simulators = list(self._long_simulators(voices)) if count else []
        parts = [
            (meeting, start, end - start)
            for meeting in (self._dev_meetings if dev else self.meetings)
            for start, end in meeting.chunks(_LONG_SECONDS[-1], _LONG_SECONDS[-1])
        ]

        def items() -> Iterator[tuple[Mix, TurnPattern]]:
            for number in range(count):
                rng = np.random.default_rng([settings.seed, dev, number])
                mix, turns, _ = (own := simulators[number % len(simulators)]).conversation(rng)
                yield own.with_strays(mix, rng), turns
            for meeting, start, seconds in parts:
                span = (round(each * meeting.rate) for each in (start, seconds))
                samples = meeting.tape.read(meeting.piece, *span)
                yield Mix(len(samples), (Track(samples),)), meeting.pattern.within(start, seconds)

        return count + len(parts), items()

    def _long_simulators(self, voices: list[Voice]) -> Iterator[Simulator]:
        """The refiner would learn one kind of turn-taking by heart, so half is always built in."""
        simulation = self._settings.simulation
        most = min(simulation.speakers[1], len(voices))
        for real, seconds in product((self._real_turns, ()), _LONG_SECONDS):
            with suppress(HubbubError):  # real ones that long may all have more speakers
                turns = TurnTaking(real, seconds, (min(simulation.speakers[0], most), most), (0, 1))
                yield Simulator(voices, simulation, turns, self._augmenter)

    @property
    def _real_turns(self) -> Sequence[Sequence[Turn]]:
        return self._turns or [meeting.reference.turns or [] for meeting in self.meetings]

    def real(self, embeddings: Embeddings) -> Pair:
        settings, data = self._settings, self._settings.data
        dev = self._stream(data.dev, self._no_augmentation) if data.dev.speech else None
        if data.train.speech:
            return self._stream(data.train, self._augmenter), dev
        train = Chunks(
            self.meetings, embeddings, self._augmenter, settings,
            shift_seconds=data.shift_seconds, batch_size=settings.tuning.batch_size,
        )  # fmt: skip
        return train, self.dev_chunks(settings.tuning, embeddings)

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
        return TurnTaking(
            self._real_turns,
            settings.data.chunk_seconds,
            (fewest, most),
            settings.simulation.overlap,
        )

    def dev_chunks(self, stage: Stage, embeddings: Embeddings) -> Source | None:
        if not self._dev_meetings:
            return None
        return Chunks(
            self._dev_meetings, embeddings, self._no_augmentation, self._settings,
            shift_seconds=self._settings.data.chunk_seconds, batch_size=stage.batch_size,
        )  # fmt: skip

    def _stream(self, streams: Streams, augmenter: Augmenter) -> Source:
        settings = self._settings
        return StreamSource(
            streams, augmenter, labels=settings.data.labels, shape=settings.network,
            front_end=settings.features, batching=settings.batching,
            batch_size=settings.tuning.batch_size,
        )  # fmt: skip

    def _split(self, items: list[Item], kind: str, fewest: int) -> tuple[list[Item], list[Item]]:
        share = self._settings.data.held_out
        if not share or len(items) < _FEWEST_TO_HOLD_OUT[kind]:
            return items, []
        count = max(round(share * len(items)), fewest)
        held = set(np.random.default_rng(0).permutation(len(items))[:count].tolist())
        log.info("holding out %d of the %d %s", count, len(items), kind)
        rest = [item for n, item in enumerate(items) if n not in held]
        return rest, [items[n] for n in sorted(held)]
