"""The SGD thread's side of sequence training. It sees frames and occupancies, never a lattice."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.mlp import Mlp, Scorer
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.sequence.networks import Trained
from hubbub.asr.sequence.outputs import weighted_logits
from hubbub.asr.settings import Sequence
from hubbub.training.compute import Compute
from hubbub.training.step import Stepper


def sequence_loss(module: Trained, minibatch: FrameBatch, settings: Sequence) -> Tensor:
    """Its gradient is the criterion's, negated and over the acoustic scale. Its value is moot."""
    tensor = module.compute.tensor
    inputs, labels = tensor(minibatch.inputs), tensor(minibatch.labels)
    occupancies = tensor(minibatch.occupancies)
    if settings.sparse_outputs and not settings.smoothing:  # smoothing needs the whole softmax
        hidden, offsets = module.hidden(inputs), tensor(minibatch.offsets)
        return -weighted_logits(hidden, *module.head, offsets, labels, occupancies)
    logits = module(inputs)
    rows = tensor(np.repeat(np.arange(len(inputs)), np.diff(minibatch.offsets)))
    loss = -logits[rows, labels].dot(occupancies)
    if settings.smoothing:
        loss = loss + settings.smoothing * torch.nn.functional.cross_entropy(
            logits, tensor(minibatch.targets), ignore_index=-1, reduction="sum"
        )
    return loss


class SequenceLearner:
    def __init__(
        self,
        model: AcousticModel,
        settings: Sequence,
        rate: float,
        compute: Compute,
        worker_compute: Compute,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._settings, self._worker_compute = model, settings, worker_compute
        self.module = Mlp(model.layers, compute, settings.dropout, rng)
        optimiser = torch.optim.Adam(self.module.parameters(), rate, fused=True)
        self.stepper = Stepper(self.module, optimiser)
        self.schedule = 1.0
        self.average = Mlp(model.layers, compute, 0.0, rng)
        """Of recent weights. It is what gets judged and kept, as single steps are noisy."""

    @torch.no_grad()
    def average_in(self, share: float) -> None:
        for mean, now in zip(self.average.parameters(), self.module.parameters(), strict=True):
            if share < 1:
                mean.lerp_(now, share)
            else:  # a round that was taken back may have left NaN, which lerp would keep
                mean.copy_(now)

    def snapshot(self) -> Callable[[], Scorer]:
        return Scorer.soon(self.module, self._model, self._worker_compute)

    def learn(self, minibatch: FrameBatch) -> None:
        loss = sequence_loss(self.module, minibatch, self._settings)
        self.stepper.step(loss / self._settings.minibatch, self.schedule)
