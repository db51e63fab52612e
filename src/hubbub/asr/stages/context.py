"""What the training stages of one run share."""

from dataclasses import dataclass, field

import numpy as np

from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.lang.graphs import Language
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.defaults import Sizes
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.run import Run


@dataclass(frozen=True)
class StageContext:
    run: Run
    team: Team
    settings: TrainSettings
    sizes: Sizes
    compute: Compute
    worker_compute: Compute
    feats: FeatureStore
    language: Language
    train: list[Example]
    """Those that align, with the unknown word in place of words that the lexicon lacks."""
    held_out: list[Example]
    """The same of dev, for objectives."""
    dev: list[Example]
    """With their own words, known or not, for error rates."""
    replicas: list[str] = field(default_factory=list)
    """The device of each replica in cross-entropy training; none if this process trains."""

    def rng(self, *purpose: int) -> np.random.Generator:
        """Seeded for each round, so that a resumed run draws what an unbroken one would."""
        return np.random.default_rng([self.settings.seed, *purpose])
