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
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.inference import ModelEncoder, SondInference
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import SondPass

_LEAST_ALONE = 50  # frames: with fewer a speaker keeps the profile from before


@dataclass(frozen=True)
class SondResult:
    first: SpeakerActivity
    posteriors: Array
    """SOND's posteriors: (frames of 80 ms, speakers)."""

    def speakers(self, settings: SondPass) -> SpeakerActivity:
        width = round(settings.median / SECONDS_PER_FRAME) // 2 * 2 + 1
        posteriors = median_filter(self.posteriors, (width, 1), mode="nearest")
        before, speech = _shares(self.first.active), self.first.active.max(1)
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
    settings: SondPass,
) -> SondResult:
    """Run SOND on the first pass's speakers and the others ``enrolled`` (clip vectors by name)."""
    missed = [name for name in enrolled if name not in first.names][: most - len(first.names)]
    active = np.pad(first.active, ((0, 0), (0, len(missed))))
    first = SpeakerActivity(active, [*first.names, *missed])
    inference = SondInference(model, waveform, settings.levelled, settings.encode_once)
    encoder, expected = ModelEncoder(model, settings.levelled), _shares(first.active) > 0
    size = model.sond.shape.encoder.embedding
    profiles, latest = np.zeros((len(first.names), size), np.float32), first
    for _ in range(settings.rounds):
        alone = latest.active.sum(1, np.int16) == 1
        for number, name in enumerate(first.names):
            own = latest.active[:, number] & alone
            if own.sum() >= _LEAST_ALONE or not profiles[number].any():
                vectors = encoder.clip_vectors(waveform, own), enrolled.get(name or "")
                profiles[number] = sum(clips.sum(0) for clips in vectors if clips is not None)
        result = SondResult(first, inference.posteriors(unit(profiles), expected))
        latest = result.speakers(settings)
    return result


def _shares(active: Array) -> Array:
    """The share of each 80 ms frame in which each speaker is active."""
    whole = np.pad(active, ((0, -len(active) % STRIDE), (0, 0)))
    return whole.reshape(-1, STRIDE, active.shape[1]).mean(1, np.float32)
