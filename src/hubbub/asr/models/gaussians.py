"""The flat start's Gaussians as an acoustic model, to cut recordings before there is a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform
from hubbub.formats.store import Record
from hubbub.hmm.flat_start import flat_start
from hubbub.hmm.gmm import Gmm, frame_moments
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.team import Team

_SCALE = 0.45  # they are far surer than a network, and would see gaps everywhere
_FRAMES_A_STATE, _MOST_STATES = 600, 300


@dataclass(frozen=True)
class _Said:
    words: tuple[str, ...]
    feats: Array

    @property
    def frames(self) -> int:
        return len(self.feats)


@dataclass(frozen=True)
class _Gaussians:
    gmm: Gmm
    kind: ClassVar[str] = "gaussians"
    subsampling: ClassVar[int] = 1

    @property
    def config(self) -> dict[str, Any]:
        return {}

    def arrays(self) -> Record:
        return {"weights": self.gmm.weights}

    def on(self, device: str) -> Self:
        return self

    def scores(self, cmvn_feats: Array, transform: InputTransform, log_priors: Array) -> Array:
        moments = frame_moments(_levelled(cmvn_feats))
        return np.float32(_SCALE) * self.gmm.score(moments, np.arange(len(log_priors)))


def gaussian_model(
    team: Team,
    front_end: Fbank,
    seeds: Sequence[tuple[tuple[str, ...], Array]],
    phones: PhoneSet,
    vocabulary: Vocabulary,
) -> AcousticModel:
    said, rng = [_Said(words, _levelled(feats)) for words, feats in seeds], np.random.default_rng(0)
    states = min(sum(own.frames for own in said) // _FRAMES_A_STATE + 1, _MOST_STATES)
    found = flat_start(team, said, lambda own: own.feats, phones, vocabulary, states, rng)
    system, zeros = found.aligner.system, np.zeros(front_end.bins, np.float32)
    plain = InputTransform(np.zeros(1, np.int64), zeros, zeros + 1, None)
    priors = np.zeros(system.pdfs, np.float32)
    return AcousticModel(front_end, plain, system, _Gaussians(found.gmm), priors, 800)


def _levelled(feats: Array) -> Array:
    """Less the mean of the louder frames, which does not depend on how long the pauses are."""
    level = feats.mean(axis=1)
    return feats - feats[level >= np.quantile(level, [0.05, 0.95]).mean()].mean(axis=0)
