"""Cross-entropy on frames as a job for the training core, so that replicas can share it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hubbub.asr.data.batches import minibatches
from hubbub.asr.data.examples import Example
from hubbub.asr.models.acoustic import Layers
from hubbub.asr.models.mlp import ROW_MULTIPLE, Mlp
from hubbub.asr.settings import CrossEntropy
from hubbub.base.arrays import Array, offsets_of
from hubbub.features.transform import InputTransform
from hubbub.training.compute import Compute
from hubbub.training.job import ReplicaSpec
from hubbub.training.muon import Muon
from hubbub.training.step import Stepper

_CLIP, _WARM_UP = 5.0, 0.03
_ITEM_FRAMES = 32_768  # enough utterances to mix
_FEWEST_ITEMS = 4  # a replica and an epoch, so that a quick replica can take more than a slow one


def schedule(done: float) -> float:
    """The factor on the rate, by the share of training that is done."""
    return min(done / _WARM_UP, 1 - done)


def stepper_of(module: Mlp, rate: float, decay: float) -> Stepper:
    """Muon for the hidden matrices, and AdamW for the rest."""
    *hidden, output = module.weights
    groups: list[dict[str, Any]]
    groups = [{"params": [output]}, {"params": module.biases, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, rate, (0.9, 0.98), weight_decay=decay, fused=True)
    return Stepper(module, adam, Muon(hidden, rate, decay, module.compute), clip=_CLIP)


@dataclass(frozen=True)
class Stretch:
    """A work item: some frames of these utterances laid end to end."""

    examples: list[Example]
    frames: slice


class FrameJob:
    """The replicas share out a minibatch's frames, so each makes as many steps as one would."""

    def __init__(
        self,
        layers: Layers,
        transform: InputTransform,
        settings: CrossEntropy,
        rate: float,
        minibatch: int,
        compute: Compute,
        replicas: int,
    ) -> None:
        self._layers, self._transform, self._settings = layers, transform, settings
        self._rate, self._compute, self._replicas = rate, compute, replicas
        self.minibatch = max(minibatch // replicas // ROW_MULTIPLE, 1) * ROW_MULTIPLE

    def stretches(self, examples: list[Example], rng: np.random.Generator) -> list[Stretch]:
        """An epoch's items. All but the last hold whole minibatches."""
        examples = [examples[index] for index in rng.permutation(len(examples))]
        bounds = offsets_of(np.array([example.frames for example in examples]))
        wanted = min(_ITEM_FRAMES, bounds[-1] // (_FEWEST_ITEMS * self._replicas))
        size, items = max(wanted // self.minibatch, 1) * self.minibatch, []
        for start in range(0, bounds[-1], size):
            first = np.searchsorted(bounds, start, "right") - 1
            skipped = start - bounds[first]
            chosen = examples[first : np.searchsorted(bounds, start + size)]
            items.append(Stretch(chosen, slice(skipped, skipped + size)))
        return items

    def start(self, spec: ReplicaSpec) -> Stepper:
        compute, rng = (
            replace(self._compute, device=spec.device),
            np.random.default_rng(spec.seed),
        )
        self._module = Mlp(self._layers, compute, self._settings.dropout, rng)
        return stepper_of(self._module, self._rate, self._settings.weight_decay)

    def batches(
        self, data: tuple[list[tuple[Array, Array]], slice]
    ) -> Iterator[tuple[Array, Array]]:
        """From each utterance's filter banks and targets, and a stretch's frames."""
        utterances, frames = data
        return minibatches(
            utterances, [len(feats) for feats, _ in utterances], self._transform,
            self._settings.augmentation, self.minibatch, self._module.rng, frames,
        )  # fmt: skip

    def loss(self, batch: tuple[Array, Array]) -> Tensor:
        inputs, targets = map(self._module.compute.tensor, batch)
        return cross_entropy(self._module(inputs), targets, reduction="sum") / self.minibatch
