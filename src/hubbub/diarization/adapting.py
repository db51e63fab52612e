"""Adapting SOND to recordings without references.

The first pass's labels are poor just where SOND should help, in overlap. So only its sure
stretches of one voice are taken, and made into new conversations whose labels are exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.progress import progress
from hubbub.diarization.data.augmentation import NO_AUGMENTATION, Augmenter
from hubbub.diarization.data.example import Example
from hubbub.diarization.data.recordings import Meeting
from hubbub.diarization.data.simulation import Conversations, Embeddings, Simulator
from hubbub.diarization.data.turn_taking import TurnTaking
from hubbub.diarization.data.voices import Voice
from hubbub.diarization.enrolment import embed_voices
from hubbub.diarization.model import Model
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.frames import smoothed, spans_of
from hubbub.diarization.pipeline.listener import Listener
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, Waveform
from hubbub.diarization.settings import Stage
from hubbub.diarization.sources import Sources
from hubbub.diarization.stages import carefully
from hubbub.diarization.trainer import StageContext
from hubbub.features.mixing import Mix
from hubbub.formats.conversations import Conversation
from hubbub.formats.rttm import Turn, read_rttm, rttm_text
from hubbub.runtime.mapping import parallel_map
from hubbub.training.compute import prepare_process

_SURE, _NOBODY = "sure.rttm", "nobody"
_DOUBT, _LEAST_STRETCH, _LEAST_VOICE = 0.2, 0.5, 3  # of a vote; seconds
_PART_SECONDS = 600


def sure_turns(first: SpeakerActivity) -> list[Turn]:
    """Where the segmenter's chunks and the embeddings all agree on one voice, or on nobody."""
    if not first.grounds:
        return []
    count, (votes, cosines) = first.grounds.count, first.grounds.scores(slice(0, len(first.active)))
    sure = first.active & (votes > 1 - _DOUBT) & (count < 1 + _DOUBT)[:, None]
    sure &= cosines == cosines.max(1, keepdims=True)
    masks = {str(number): own for number, own in enumerate(sure.T)} | {_NOBODY: count < _DOUBT / 2}
    turns = []
    for name, mask in masks.items():
        spans = spans_of(smoothed(mask, 0, _LEAST_STRETCH)) / FRAMES_PER_SECOND
        if name == _NOBODY or np.diff(spans).sum() >= _LEAST_VOICE:
            turns += [Turn(start, end, name) for start, end in spans.tolist()]
    return turns


def label(sources: Sources, listener: Listener, ctx: StageContext) -> dict[str, Any]:
    """Long recordings go in parts, each with speakers of its own."""
    tape, rate = sources.unlabelled, ctx.settings.features.sample_rate
    assert tape
    parts = [
        (piece, start)
        for piece, length in enumerate(tape.lengths)
        for start in range(0, length, _PART_SECONDS * rate)
    ]
    sounds = (tape.read(*part, _PART_SECONDS * rate) for part in parts)
    found: dict[str, list[Turn]] = {}
    with (
        ctx.machines.helpers(needed=len(parts) > 1) as team,
        progress("recordings", len(parts)) as advance,
    ):
        each = parallel_map(team, _heard, (listener, rate), sounds)
        for (piece, start), turns in zip(parts, each, strict=True):
            if any(turn.speaker != _NOBODY for turn in turns):
                at = start / rate
                found[f"{piece}-{start}"] = [Turn(at + a, at + b, who) for a, b, who in turns]
            advance(1)
    if not found:
        raise HubbubError(
            f"nobody is surely alone for {_LEAST_VOICE} s in the --unlabelled recordings: give "
            "longer or clearer ones"
        )
    write_text(ctx.folder / _SURE, rttm_text(found))
    seconds = sum(b - a for own in found.values() for a, b, who in own if who != _NOBODY)
    return {"sure_seconds": round(seconds, 2)}


def adapt(
    sources: Sources, labels: Path, embeddings: Embeddings, ctx: StageContext, model: Model
) -> dict[str, Any]:
    settings, rate, stage = ctx.settings, ctx.settings.features.sample_rate, ctx.stage
    assert sources.unlabelled and model.embedder
    simulation = settings.simulation.model_copy(update={"speeds": (1.0,)})
    plain = NO_AUGMENTATION.model_copy(update={"gain_decibels": settings.acoustics.gain_decibels})
    most, places = min(simulation.speakers[1], settings.network.slots), []
    turn_taking = {
        count: TurnTaking((), settings.data.chunk_seconds, (1, count), (0, 1))
        for count in range(1, most + 1)
    }
    for key, turns in read_rttm(labels / _SURE).items():
        piece, names = int(key.partition("-")[0]), sorted({turn.speaker for turn in turns})
        solos = Meeting(Conversation(key, None, turns, None), sources.unlabelled, piece, rate).solos
        named = {names[n]: replace(own, name=f"{key}/{n}") for n, own in solos.items()}
        background, voices = named.pop(_NOBODY, None), list(named.values())
        own = turn_taking[min(len(voices), most)]
        places.append(
            _Place.of(Simulator(voices, simulation, own, Augmenter(plain, rate)), background)
        )
    wanted = [(voice, 1.0) for place in places for voice in place.simulator.voices]
    profiles = embed_voices(None, model.embedder, model.front_end, wanted)
    train = _Remixed(places, profiles, stage, settings.network.slots)
    return carefully(ctx, model, train, sources.dev_chunks(stage, embeddings))


def _heard(context: tuple[Listener, int], samples: Array) -> list[Turn]:
    prepare_process()
    listener, rate = context
    return sure_turns(listener.speakers(Waveform.of(samples.astype(np.float32), rate)))


@dataclass(frozen=True)
class _Place:
    """A recording's voices, and the sound between them, which is so many dB quieter."""

    simulator: Simulator
    background: Voice | None
    decibels: float
    weight: float

    @classmethod
    def of(cls, simulator: Simulator, background: Voice | None) -> "_Place":
        voices = simulator.voices
        level = np.mean([own.read(own.enrolled).std() for own in voices])
        floor = background.read(background.enrolled).std() if background else 0
        samples = sum(clip.length for own in voices for clip in own.clips)
        return cls(simulator, background, 20 * np.log10(level / max(floor, 0.1)), samples**0.5)


@dataclass(frozen=True)
class _Remixed:
    places: Sequence[_Place]
    embeddings: Embeddings
    stage: Stage
    slots: int

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        weights = np.array([place.weight for place in self.places])
        shape = self.stage.batches or len(weights), self.stage.batch_size
        return rng.choice(len(weights), shape, p=weights / weights.sum()).tolist()

    def example(self, key: int, rng: np.random.Generator) -> Example:
        place = self.places[key]
        example = Conversations(
            batch_count=1, batch_size=1, simulator=place.simulator, embeddings=self.embeddings,
            slots=self.slots,
        ).example(None, rng)  # fmt: skip
        if not place.background:
            return example
        mix = example.sound
        assert isinstance(mix, Mix)
        noise = place.background.speech(mix.length, rng)
        return replace(example, sound=replace(mix, noise=noise, noise_decibels=place.decibels))
