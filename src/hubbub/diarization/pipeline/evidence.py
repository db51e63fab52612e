"""What the refiner is given: the first pass's grounds and SOND's, in frames of 80 ms."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.data.example import SECONDS_PER_FRAME
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.frames import coarse
from hubbub.diarization.pipeline.waveform import Waveform

_AMPLE_SECONDS, _WIDEST_LEAD = 30, 3


class Evidence:
    """``speech`` are SOND's vectors of the frames, and ``posteriors`` what it made of them."""

    def __init__(
        self,
        waveform: Waveform,
        first: SpeakerActivity,
        profiles: Array,
        speech: Array,
        posteriors: Array,
    ) -> None:
        assert first.grounds
        self._grounds, self._posteriors = first.grounds, posteriors
        self.shares = coarse(first.active)
        """Of each frame, in which each speaker speaks by the first pass."""
        self._speech, self._profiles = unit(speech), unit(profiles)
        alone = self.shares * (self.shares.sum(1, keepdims=True) <= 1)
        frames = alone.sum(0)
        power = coarse(waveform.power) * waveform.levelling_gain**2
        self._levels, self._usual = _level(power), _level(power @ alone / frames.clip(1))
        self._marks = (
            _level(np.average(power, weights=self.shares.max(1))),
            np.percentile(self._levels, 5),
        )
        means = alone.T @ self._speech / frames.clip(1)[:, None]
        self._centre = frames @ means / max(frames.sum(), 1)
        self._means = means
        own = alone.max(1) > 0.99
        within = self._speech[own] - means[alone[own].argmax(1)]
        covariance = within.T @ within / max(own.sum(), 1)
        covariance += (np.trace(covariance) / len(covariance) + 1e-6) * np.eye(len(covariance))
        self._whitened = np.linalg.solve(covariance, means.T).astype(np.float32)
        likeness = self._profiles @ self._profiles.T
        self._constants = [
            np.ones(len(frames), np.float32),
            np.log1p(np.minimum(frames * SECONDS_PER_FRAME, _AMPLE_SECONDS)) - 2,
            (likeness * (1 - np.eye(len(frames), dtype=np.float32))).max(1),
            (alone * posteriors).sum(0) / frames.clip(1),
        ]

    def rows(self, first: int, end: int) -> tuple[Array, Array]:
        """Of these frames, in float16: (frames, ...) and (speakers, frames, ...)."""
        span, grounds = slice(first, end), self._grounds
        fine = slice(first * STRIDE, min(end * STRIDE, len(grounds.count)))
        votes, cosines = map(coarse, grounds.scores(fine))
        speech, posteriors = self._speech[span], self._posteriors[span]
        linear = speech @ self._whitened - (self._means * self._whitened.T).sum(1) / 2
        own = np.broadcast_arrays(
            *self._constants,
            self.shares[span],
            votes,
            lead(cosines),
            posteriors,
            np.log((posteriors + 1e-3) / (1.001 - posteriors)) / 3,
            2 * speech @ self._profiles.T,
            2 * unit(speech - self._centre) @ unit(self._means - self._centre).T,
            lead(linear / 8),
            2 * (self._levels[span, None] - self._usual),
        )
        levels = 2 * (self._levels[span, None] - self._marks)
        shared = grounds.states[span], coarse(grounds.count[fine]), levels
        return np.column_stack(shared).astype("f2"), np.stack(own).T.astype("f2")


def _level(power: Array | float) -> Array:
    return np.log10(power + 1e-7) / 4


def lead(scores: Array) -> Array:
    """Each speaker's score less the best of the others'."""
    second, best = np.sort(np.pad(scores, ((0, 0), (1, 0)), constant_values=-np.inf))[:, -2:].T
    others = np.where(scores == best[:, None], second[:, None], best[:, None])
    return (scores - others).clip(-_WIDEST_LEAD, _WIDEST_LEAD)
