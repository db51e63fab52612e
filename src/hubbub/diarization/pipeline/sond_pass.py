"""From the first pass's speakers to SOND's, who may overlap."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from hubbub.base.arrays import Array
from hubbub.diarization.data.example import SECONDS_PER_FRAME
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.model import Model
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.evidence import Evidence
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.frames import coarse
from hubbub.diarization.pipeline.inference import ModelEncoder, SondInference
from hubbub.diarization.pipeline.refinement import Refined, refined
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import SondPass, Thresholds

_LEAST_ALONE = 50  # frames: with fewer a speaker keeps the profile from before


@dataclass(frozen=True)
class SondResult:
    first: SpeakerActivity
    posteriors: Array
    """SOND's posteriors: (frames of 80 ms, speakers)."""

    def speakers(self, thresholds: Thresholds) -> SpeakerActivity:
        settings = thresholds.sond
        width = round(settings.median / SECONDS_PER_FRAME) // 2 * 2 + 1
        posteriors = median_filter(self.posteriors, (width, 1), mode="nearest")
        before, speech = coarse(self.first.active), self.first.active.max(1)
        scores = settings.trust * posteriors + (1 - settings.trust) * before
        ranks = np.argsort(np.argsort(-scores, 1, kind="stable"), 1)
        active = posteriors > settings.overlap
        active &= (active.sum(1) > 1)[:, None]
        active |= ranks < np.rint(before.sum(1, keepdims=True)).clip(1)
        active &= (posteriors.max(1) >= settings.silence)[:, None]
        active = active.repeat(STRIDE, 0)[: len(speech)] & speech[:, None]
        return SpeakerActivity(active, self.first.names)


def sond_pass(
    model: Model,
    waveform: Waveform,
    first: SpeakerActivity,
    enrolled: Mapping[str, Array],
    most: int,
    thresholds: Thresholds,
) -> SondResult | Refined:
    """Run SOND on the first pass's speakers and the others ``enrolled`` (clip vectors by name).

    The refiner knows only speakers whom the pass with the segmenter has found.
    """
    missed = [name for name in enrolled if name not in first.names][: most - len(first.names)]
    if model.refiner and thresholds.refiner.used and first.grounds and not missed:
        evidence = evidence_of(model, waveform, first, enrolled, thresholds.sond)
        return refined(model.refiner, first, evidence)
    active, settings = np.pad(first.active, ((0, 0), (0, len(missed)))), thresholds.sond
    first = latest = SpeakerActivity(active, [*first.names, *missed])
    inference = SondInference(model, waveform, settings.levelled, settings.encode_once)
    profiles, expected = _Profiles(model, waveform, enrolled, settings), coarse(first.active) > 0
    for _ in range(settings.rounds):
        result = SondResult(first, inference.posteriors(profiles.of(latest), expected))
        latest = result.speakers(thresholds)
    return result


def evidence_of(
    model: Model,
    waveform: Waveform,
    first: SpeakerActivity,
    enrolled: Mapping[str, Array],
    settings: SondPass,
) -> Evidence:
    inference = SondInference(model, waveform, settings.levelled, settings.encode_once)
    profiles = _Profiles(model, waveform, enrolled, settings).of(first)
    posteriors = inference.posteriors(profiles, coarse(first.active) > 0)
    return Evidence(waveform, first, profiles, inference.speech.cpu().numpy(), posteriors)


class _Profiles:
    def __init__(
        self, model: Model, waveform: Waveform, enrolled: Mapping[str, Array], settings: SondPass
    ) -> None:
        self._encoder, self._waveform = ModelEncoder(model, settings.levelled), waveform
        self._enrolled, self._none = enrolled, np.zeros(model.sond.shape.encoder.embedding, "f4")
        self._latest: dict[int, Array] = {}

    def of(self, speakers: SpeakerActivity) -> Array:
        """From the stretches in which each is alone, and from their enrolment."""
        alone = speakers.active.sum(1, np.int16) == 1
        for number, name in enumerate(speakers.names):
            own = speakers.active[:, number] & alone
            if own.sum() >= _LEAST_ALONE or not self._latest.get(number, self._none).any():
                heard = self._encoder.clip_vectors(self._waveform, own)
                given = (heard, self._enrolled.get(name or ""))
                self._latest[number] = sum((v.sum(0) for v in given if v is not None), self._none)
        return unit(np.stack(list(self._latest.values())))
