"""An nnet1 network's passes over the lattices of its recipe."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubbub.asr.kaldi.network import Nnet
from hubbub.asr.kaldi.settings import SequenceTrainSettings
from hubbub.asr.kaldi.system import System
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.given import GivenLatticeTrainer, ModuleNetwork, Utterance
from hubbub.asr.sequence.trainer import Round
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_bytes
from hubbub.base.progress import log
from hubbub.formats.kaldi.nnet import nnet_bytes
from hubbub.runtime.team import Team
from hubbub.training.compute import Compute
from hubbub.training.fit import Collapse
from hubbub.training.job import Epoch
from hubbub.training.run import Run

_MOST_WATCHED = 200  # training utterances, when none are held out


class NnetTrainer(GivenLatticeTrainer):
    """Leaves ``N.nnet`` in its folder for each good pass."""

    noise = 1e-2  # few utterances are held out

    def __init__(
        self,
        team: Team,
        system: System,
        settings: SequenceTrainSettings,
        device: str,
        frames: dict[str, int],
        load: Callable[[str], Utterance],
        run: Run,
        folder: Path,
    ) -> None:
        own, hmm, self._seed = settings.sequence, system.transitions, settings.seed
        body = len(system.network) - (system.network[-1].kind == "Softmax")
        self._nnet, self._softmax = Nnet(system.network[:body], own.dropout), system.network[body:]
        network = ModuleNetwork(self._nnet.module).use(Compute(device))
        if not (groups := self._nnet.groups(own.rate)):
            raise HubbubError("every <LearnRateCoef> of the network is 0: raise some")
        kind = torch.optim.Adam if own.optimiser == "adam" else torch.optim.SGD
        optimiser = kind(groups, fused=True)
        optimiser.register_step_post_hook(lambda *_: self._nnet.limit_norms())
        criterion = Criterion.of(own, own.acoustic_scale, hmm.pdf, hmm.phone, system.silence)
        super().__init__(
            team, network, optimiser, system.log_priors, replace(criterion, lm_scale=own.lm_scale),
            frames, load, Nnet(system.transform).module, folder, settings.faults.checkpoint_seconds,
        )  # fmt: skip
        self.decays, self.averages, self.shuffles = own.decay, own.average, own.shuffle
        self._record, self._folder = run.record, folder

    def train(self, dev: dict[str, int]) -> dict[str, Any]:
        """Train, and return the summary. ``dev`` has the held-out utterances' lengths."""
        some = list(self._frames.items())[:: -(-len(self._frames) // _MOST_WATCHED)]
        self.watched = dev or dict(some)
        before = self.accuracy(self.scorer)
        try:
            self.fit(1 + self.noise - before)
        except Collapse as collapse:
            if not self.notes.get("passes"):
                cure = "check that the network made these lattices"
                raise HubbubError(f"{collapse}: {cure}") from None
            log.warning("sequence training stops early: %s", collapse)
        history = self.notes["passes"]
        result = {"dev_accuracy_before": before, "dev_accuracy": history[-1]["dev_accuracy"]}
        return result | {"held_out": len(dev), "setbacks": self.setbacks, "passes": history}

    def round(self, index: int, done: set[Any]) -> Round:
        rng = np.random.default_rng([self._seed, index])
        torch.manual_seed(rng.integers(2**31))
        return self.pass_of(rng, done, f"pass {index + 1} of {self.rounds}")

    def after_epoch(self, epoch: Epoch) -> None:
        components = self._nnet.components(self.average) + self._softmax
        write_bytes(self._folder / f"{epoch.number}.nnet", nnet_bytes(components))
        latest = {"pass": epoch.number} | self.notes["latest"]
        self.notes.setdefault("passes", []).append(latest)
        self._record(**latest)
        log.info(
            f"  pass {epoch.number}: expected accuracy {latest['train_accuracy']:.2%}, on dev "
            f"{latest['dev_accuracy']:.2%}; {latest['rate']:,.0f} frames a second"
        )
