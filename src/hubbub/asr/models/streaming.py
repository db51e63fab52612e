"""An acoustic model's scores for audio as it comes."""

from collections.abc import Iterator

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank, FbankStream
from hubbub.asr.models.trained import NumpyNetwork
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.features.transform import RunningMean

STEP_FRAMES = 12
"""Input frames that are scored together, wherever the audio was cut."""
STEADY_FRAMES, SILENCE_BONUS = 15, 5.0
"""After a lull of so many frames, silence scores so much more. This is for a network with a running
mean, which has heard no long silence, and would take a steady hiss for an endless fricative."""


def check_streams(model: AcousticModel) -> None:
    if not isinstance(model.network, NumpyNetwork):
        raise HubbubError(
            f"a model with the '{model.network.kind}' network cannot stream: use 'hubbub asr "
            "transcribe', or let it teach one that can, with --network tdnnf --teacher"
        )


class ScoreStream:
    """Together, its scores are those of ``AcousticModel.scores``, but where the level is steady."""

    def __init__(self, model: AcousticModel) -> None:
        network, transform = model.network, model.transform
        assert isinstance(network, NumpyNetwork) and isinstance(model.front_end, Fbank)
        self._model, self._fbank = model, FbankStream(model.front_end)
        self._cmvn = None if (mean := transform.global_mean) is None else RunningMean(mean)
        self._network, self._right = network.streamed(model.log_priors), network.context[1]
        self._held = np.zeros((0, transform.width), np.float32)
        self._lulls, self._silence = np.zeros(0, np.int64), model.system.silence_pdfs
        self._next = -network.context[0]
        self.frames = 0
        """The input frames so far."""

    def __call__(self, samples: Array) -> Iterator[Array]:
        """The scores of each step that these samples complete."""
        feats = self._fbank(samples)
        if self._cmvn:
            feats, lulls = self._cmvn(feats)
            self._lulls = np.append(self._lulls[len(self._lulls) - len(self._held) :], lulls)
        self._held = np.concatenate([self._held, feats])
        self.frames += len(feats)
        offsets = self._model.transform.offsets
        # The first step brings the context too, so that each gives as many outputs.
        ready = self.frames - max(offsets[-1], 0)
        while (end := max(self._next, self._right) + STEP_FRAMES) <= ready:
            yield self._scores(end)
        self._held = self._held[-(STEP_FRAMES + self._right + np.abs(offsets).max() * 2 + 1) :]

    def last(self) -> Array:
        """The remaining scores, once the audio has ended."""
        if not self.frames:
            return np.zeros((0, len(self._model.log_priors)), np.float32)
        outputs = self._model.output_frames(self.frames)
        return self._scores(outputs * self._model.network.subsampling + self._right)

    def _scores(self, end: int) -> Array:
        frames = np.arange(self._next, end).clip(0, self.frames - 1)
        self._next, dropped = end, self.frames - len(self._held)
        transform, step = self._model.transform, self._model.network.subsampling
        scores = self._network(transform.of_cmvn(self._held, frames - dropped))
        if self._cmvn:  # by the newest frame that an output has seen, so a word's start is spared
            newest = end - 1 - step * np.arange(len(scores))[::-1] + transform.offsets[-1]
            lulls = self._lulls.take(newest - (self.frames - len(self._lulls)), mode="clip")
            scores[np.ix_(lulls > STEADY_FRAMES, self._silence)] += SILENCE_BONUS
        return scores
