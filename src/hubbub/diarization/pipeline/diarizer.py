"""The diarization pipeline: a first pass that finds the speakers, and then SOND."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any

from hubbub.base.arrays import Array
from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths
from hubbub.base.guard import protect
from hubbub.base.progress import log
from hubbub.diarization.model import Model
from hubbub.diarization.pipeline.clustering import Bounds
from hubbub.diarization.pipeline.first_pass import (
    Encoder,
    FirstPass,
    SpeakerActivity,
    enrolled_voice,
    speech_to_embed,
)
from hubbub.diarization.pipeline.frames import smoothed, spans_of
from hubbub.diarization.pipeline.inference import ModelEncoder
from hubbub.diarization.pipeline.onnx_embedder import OnnxEmbedder
from hubbub.diarization.pipeline.resemblyzer import Resemblyzer
from hubbub.diarization.pipeline.segmented_pass import SegmentedPass
from hubbub.diarization.pipeline.segmenter import Segmenter, weights_file
from hubbub.diarization.pipeline.sond_pass import sond_pass
from hubbub.diarization.pipeline.vad import Vad
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND, Waveform
from hubbub.diarization.thresholds import MOST_SPEAKERS, Thresholds
from hubbub.formats.audio import mono_samples
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Turn, field
from hubbub.formats.run_files import own_files
from hubbub.training.compute import Compute

_SHORTEST_TURN, _LEAST_ENROLMENT = 0.1, 1.0  # seconds


class Diarizer:
    """Says who spoke when. A ``model`` that ``train`` wrote refines that.

    ``speakers`` is their number, or the fewest and the most. ``enroll`` gives names to voices: for
    each, audio files or folders in which that person speaks alone. ``config`` (a YAML file or a
    mapping) and then ``overrides`` (``key=value``) replace the model's thresholds.
    ``embedder`` is a speaker encoder that WeSpeaker or 3D-Speaker has exported to ONNX.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        speakers: int | tuple[int, int] | None = None,
        enroll: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
        config: StrPath | Mapping[str, Any] | None = None,
        overrides: Sequence[str] = (),
        device: str = "auto",
        embedder: StrPath | None = None,
    ) -> None:
        self._pipeline = Pipeline(
            model, speakers, enroll or {}, config, overrides, device, embedder
        )

    def turns(self, samples: Array, sample_rate: int) -> list[Turn]:
        """``samples`` are floats within ±1 or 16-bit integers, with a column for each channel."""
        return self._pipeline.turns(Waveform.of(mono_samples(samples, sample_rate), sample_rate))


class Pipeline:
    """The internal pipeline behind ``Diarizer`` and the commands."""

    def __init__(
        self,
        model: StrPath | None,
        speakers: int | tuple[int, int] | None,
        enroll: Mapping[str, StrPath | Sequence[StrPath]],
        config: StrPath | Mapping[str, Any] | None,
        overrides: Sequence[str],
        device: str,
        embedder: StrPath | None = None,
    ) -> None:
        self.bounds, self.model = _bounds(speakers), _loaded(Path(model), device) if model else None
        stored = self.model.thresholds if self.model else None
        self.thresholds = load_settings(
            Thresholds, config, overrides, {"embedder": embedder and str(embedder)}, stored
        )
        if self.thresholds.embedder == "encoder" and not model:
            raise HubbubError("embedder=encoder means a model's own encoder: add --model")
        self.vad, self._onnx = Vad(), cache(OnnxEmbedder)
        if self.thresholds.by_onnx:
            self.encoder(self.thresholds)  # a wrong file is refused before any work
        self._voices: dict[str, Array] = {}
        self._clips: dict[str, Array] = {}
        for name, places in enroll.items():
            self._enrol(name, paths(places))

    def turns(self, waveform: Waveform) -> list[Turn]:
        thresholds = self.thresholds
        found = self.first_pass(waveform, thresholds).speakers(
            thresholds, self.bounds, self._voices
        )
        if self.model and found.active.any():
            most = self.bounds[1]
            result = sond_pass(self.model, waveform, found, self._clips, most, thresholds)
            found = result.speakers(thresholds)
        return turns_of(found, taken=list(self._voices))

    def first_pass(self, waveform: Waveform, thresholds: Thresholds) -> FirstPass | SegmentedPass:
        encoder = self.encoder(thresholds)
        if thresholds.wants_segmenter and self.segmenter:
            refined = bool(self.model and self.model.refiner)
            return SegmentedPass.of(waveform, self.segmenter, encoder, refined)
        return FirstPass(waveform, self.vad.posteriors(waveform), encoder)

    @cached_property
    def segmenter(self) -> Segmenter | None:
        """None if it cannot be fetched, unless it was asked for."""
        folder = self.thresholds.segmenter.folder
        try:
            return Segmenter(weights_file(folder))
        except HubbubError as error:
            if folder or self.thresholds.first_pass == "segmenter":
                raise
            told = "going on without the segmenter, so with more errors: %s in segmenter.folder"
            log.warning(told, error)
            return None

    def encoder(self, thresholds: Thresholds) -> Encoder:
        if thresholds.by_onnx:
            return self._onnx(Path(thresholds.embedder))
        if self.model and thresholds.embedder == "encoder":
            return ModelEncoder(self.model, thresholds.sond.levelled)
        return self._resemblyzer

    @cached_property
    def _resemblyzer(self) -> Resemblyzer:
        return Resemblyzer()

    def _enrol(self, name: str, places: list[Path]) -> None:
        if not (name := field(name)) or name in (*self._voices, "<NA>"):
            raise HubbubError(f"--enroll: the name '{name}' is empty or taken: choose another")
        waveform = Waveform.joined(list(map(Waveform.read, whole_recordings(places).values())))
        speech = speech_to_embed(self.vad.posteriors(waveform))
        if speech.sum() < _LEAST_ENROLMENT * FRAMES_PER_SECOND:
            raise HubbubError(
                f"--enroll {name}: {places[0]} holds under a second of speech: give about ten"
            )
        self._voices[name] = enrolled_voice(self.encoder(self.thresholds), waveform, speech)
        if self.model:
            encoder = ModelEncoder(self.model, self.thresholds.sond.levelled)
            clips = encoder.clip_vectors(waveform, speech)
            assert clips is not None
            self._clips[name] = clips


def turns_of(speakers: SpeakerActivity, taken: Sequence[str] = ()) -> list[Turn]:
    """The speakers' turns in order of time. Unnamed speakers are numbered as they first speak."""
    spans = [spans_of(smoothed(own, _SHORTEST_TURN, _SHORTEST_TURN)) for own in speakers.active.T]
    numbered = (name for n in count(1) if (name := f"speaker{n}") not in taken)
    turns = []
    for _, number in sorted((own[0, 0], n) for n, own in enumerate(spans) if len(own)):
        name = speakers.names[number] or next(numbered)
        turns += [Turn(a, b, name) for a, b in (spans[number] / FRAMES_PER_SECOND).tolist()]
    return sorted(turns)


def _bounds(speakers: int | tuple[int, int] | None) -> Bounds:
    if speakers is None:
        return 1, MOST_SPEAKERS
    least, most = speakers if isinstance(speakers, Sequence) else (speakers, speakers)
    if not 1 <= least <= most <= MOST_SPEAKERS or least % 1 or most % 1:
        raise HubbubError(
            f"--speakers must be a whole number from 1 to {MOST_SPEAKERS}, or two as in 2-5"
        )
    return int(least), int(most)


def _loaded(path: Path, device: str) -> Model:
    protect(*own_files(path))
    model = Model.load(path)
    if model.embedder is None:
        raise HubbubError(
            f"{path} was trained on ready-made profiles, and so has no encoder to make new ones: "
            "train it on with --init, recordings with RTTM, and --set start.embedder=CHECKPOINT"
        )
    return model.on(Compute.choose(device, "float32"))
