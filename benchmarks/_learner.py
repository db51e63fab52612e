"""The SGD thread's side of sequence training, without the passes and checkpoints around it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.kinds import trainable
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.sequence.trainer import produce
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.asr.settings import Sequence
from hubbub.training.compute import Compute
from hubbub.training.step import Stepper


class Learner:
    """Plain SGD, at a learning rate by frame as in Kaldi."""

    def __init__(
        self, model: AcousticModel, settings: Sequence, compute: Compute, rate: float
    ) -> None:
        self.network = network = trainable(model.network).use(compute, settings.dropout)
        on_cpu = compute if compute.device == "cpu" else Compute.choose()
        self.scorer = Scorer.of(network, network.batcher(model.transform), model.log_priors, on_cpu)
        self.stepper = Stepper(network, torch.optim.SGD(network.parameters(), rate, fused=True))
        self._settings = settings

    def producer(self, worker: LatticeWorker) -> Callable[..., Any]:
        return partial(produce, worker, replace(self.scorer, weights=[]))

    def snapshot(self) -> Callable[[], Any]:
        return self.scorer.snapshot(self.network)

    def learn(self, minibatch: FrameBatch) -> None:
        self.stepper.step(minibatch.loss(self.network, self._settings))

    def wait(self) -> None:
        """Return once a GPU has done its steps."""
        self.network.head[1][0].item()
