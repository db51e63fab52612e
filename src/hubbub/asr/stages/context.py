"""What the training stages of one run share."""

import copy
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.lang.graphs import Language
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.settings import TrainSettings
from hubbub.base.arrays import Array
from hubbub.features.surroundings import Surroundings
from hubbub.runtime.machines import Machines
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.run import Run


class Stream(IntEnum):
    """The streams of random numbers. A seed's results depend on these values."""

    WEIGHTS = 1
    CE_ORDER = 2
    ROUNDS = 4
    SEQUENCE_NOISE = 5
    BUFFERS = 6
    MIXING = 7
    REPLICAS = 8
    CE_DROPOUT = 9
    COPIES = 10
    SURROUNDINGS = 11


@dataclass(frozen=True)
class StageContext:
    run: Run
    team: Team
    settings: TrainSettings
    """The settings, with no null left."""
    compute: Compute
    worker_compute: Compute
    feats: FeatureStore
    language: Language
    train: list[Example]
    """The utterances that align, with the unknown word for words that the lexicon lacks."""
    held_out: list[Example]
    """Dev's utterances, chosen and changed in the same way, for objectives."""
    dev: list[Example]
    """Dev's utterances with their own words, known or not, for error rates."""
    hours: float
    """The training audio, as it sized the settings."""
    replicas: list[str] = field(default_factory=list)
    """The device of each replica in cross-entropy training; none if this process trains."""
    surroundings: Surroundings | None = None
    machines: Machines = field(default_factory=Machines)

    def scorer(self, network: Network, batcher: Batcher, priors: Array) -> Scorer | DeviceScorer:
        """For a pass over much audio: the workers' scorer, or else a GPU's."""
        if self.compute.device == "cpu":
            return Scorer.of(network, batcher, priors, self.worker_compute)
        return DeviceScorer(copy.deepcopy(network).use(self.compute), batcher, priors)

    def rng(self, stream: Stream, *epoch: int) -> np.random.Generator:
        """Random numbers seeded for an epoch, so that a resumed run draws the same ones."""
        return np.random.default_rng([self.settings.seed, stream, *epoch])
