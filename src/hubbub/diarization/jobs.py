"""What the training loop is given: telling speakers apart, and then SOND."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from hubbub.base.errors import HubbubError
from hubbub.diarization import objective
from hubbub.diarization.network.layers import Placed
from hubbub.diarization.network.sond import Embedder, Output, Sond, output_lengths
from hubbub.diarization.rendering import Batch, Renderer, Work
from hubbub.diarization.settings import Stage, TrainSettings
from hubbub.training.compute import Compute
from hubbub.training.job import ReplicaSpec
from hubbub.training.muon import Muon
from hubbub.training.step import Optimiser, Stepper

_NOT_HIDDEN = (
    "pre_conv.", "fsmn_block.", "output_linear.", "decoder.conv1d.", "centres",
    "memory.weight", "_input.", "_output.",
)  # fmt: skip


class StageJob(ABC):
    def __init__(
        self, module: nn.Module, network: Placed, settings: TrainSettings, stage: Stage
    ) -> None:
        self.module = module
        self.network = network
        self._settings = settings
        self._rate = stage.rate
        self.plain_renderer = Renderer(
            settings.features, settings.network, settings.objective.crowded
        )
        self.renderer = replace(
            self.plain_renderer, augment=(settings.spec_augment, settings.profiles)
        )

    def start(self, spec: ReplicaSpec) -> Stepper:
        settings = self._settings.optimiser
        compute = Compute.choose(spec.device, self._settings.precision)
        self.network.use(compute)
        self.module.to(spec.device)
        self.resume_training()
        trained = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        hidden = [
            trained.pop(name)
            for name, weight in list(trained.items())
            if settings.kind == "muon"
            and weight.ndim > 1
            and not any(n in name for n in _NOT_HIDDEN)
        ]
        decay = 0 if settings.kind == "muon" else settings.weight_decay
        adam = torch.optim.Adam if settings.kind == "adam" else torch.optim.AdamW
        groups, betas = [{"params": list(trained.values())}], settings.betas
        optimisers: list[Optimiser] = []
        optimisers.append(adam(groups, self._rate, betas, settings.epsilon, decay, fused=True))
        if hidden:
            optimisers.append(Muon(hidden, self._rate, settings.weight_decay, compute))
        clip, order = settings.clip or math.inf, settings.clip_order or math.inf
        return Stepper(self.module, *optimisers, clip=clip, norm_order=order)

    def resume_training(self) -> None:
        """A frozen batch normalisation keeps its statistics too."""
        for part in self.module.train().modules():
            if isinstance(part, nn.BatchNorm2d) and not part.weight.requires_grad:
                part.eval()

    def batches(self, data: Work | list[Batch]) -> Iterable[list[Batch]]:
        return [self.renderer.step(data) if isinstance(data, Work) else data]

    def loss(self, batch: list[Batch]) -> Iterator[Tensor]:
        return (self._loss(part) / len(batch) for part in batch)

    @abstractmethod
    def _loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def scores(self, batches: Iterable[Batch]) -> dict[str, float]: ...


class SpeakerJob(StageJob):
    """A whole example is classified with an angular margin, and each sliding window without.

    So the frames that SOND gets resemble the profiles, even from a short window.
    """

    network: Embedder

    def __init__(self, embedder: Embedder, voices: int, settings: TrainSettings) -> None:
        self._centres = nn.Parameter(torch.randn(voices, embedder.shape.encoder.embedding) / 10)
        module = nn.ModuleList([embedder, nn.ParameterDict({"centres": self._centres})])
        super().__init__(module, embedder, settings, settings.speakers)

    def _loss(self, batch: Batch) -> Tensor:
        network, stage, ends = self.network, self._settings.speakers, output_lengths(batch.lengths)
        moments = network.moments(network.compute.tensor(batch.features), batch.lengths)
        voices, centres = network.compute.tensor(batch.classes), normalize(self._centres).T
        cosines = normalize(network.encoder.whole(moments, ends)) @ centres
        angles = cosines.gather(1, voices[:, None]).clamp(-0.9999, 0.9999).acos()
        cosines = cosines.scatter(1, voices[:, None], (angles + stage.margin).cos())
        windows = normalize(network.encoder.sliding(moments, ends)) * stage.scale @ centres
        by_window = cross_entropy(windows, voices.repeat_interleave(ends[0]))
        return cross_entropy(stage.scale * cosines, voices) + by_window

    def scores(self, batches: Iterable[Batch]) -> dict[str, float]:
        """The equal error rate over all pairs of examples."""
        network = self.network
        found = [
            (network.embed(network.compute.tensor(b.features), b.lengths), b.classes)
            for b in batches
        ]
        vectors = torch.cat([vectors for vectors, _ in found]).cpu().numpy()
        voices = np.concatenate([classes for _, classes in found])
        first, second = np.triu_indices(len(voices), 1)
        same = (voices[first] == voices[second])[np.argsort((vectors @ vectors.T)[first, second])]
        missed, accepted = same.cumsum() / same.sum(), 1 - (~same).cumsum() / (~same).sum()
        return {"eer": float(np.maximum(missed, accepted).min())}


class SondJob(StageJob):
    def __init__(
        self, sond: Sond, settings: TrainSettings, stage: Stage, frozen: Sequence[str]
    ) -> None:
        super().__init__(sond, sond, settings, stage)
        self._sond = sond
        for prefix in frozen:
            found = [
                p for name, p in sond.named_parameters() if f"{name}.".startswith(f"{prefix}.")
            ]
            if not found:
                parts = ", ".join(
                    name for name, part in sond.named_children() if list(part.parameters())
                )
                raise HubbubError(f"there is no '{prefix}' to freeze: begin with one of {parts}")
            for parameter in found:
                parameter.requires_grad = False
        if not any(parameter.requires_grad for parameter in sond.parameters()):
            raise HubbubError("every part of the network is frozen: leave one to train")

    def _loss(self, batch: Batch) -> Tensor:
        return self._forward(batch)[1]["loss"]

    def scores(self, batches: Iterable[Batch]) -> dict[str, float]:
        counts, sums, frames = Counter[str](), Counter[str](), 0
        for batch in batches:
            output, losses = self._forward(batch)
            guessed = self._sond.members[output.logits.argmax(2)[output.real]]
            labels = self._sond.compute.tensor(batch.labels)[output.real]
            counts.update(objective.frame_counts(guessed, labels))
            sums.update({name: len(labels) * float(loss) for name, loss in losses.items()})
            frames += len(labels)
        return {name: total / frames for name, total in sums.items()} | objective.frame_rates(
            counts
        )

    def _forward(self, batch: Batch) -> tuple[Output, dict[str, Tensor]]:
        arrays = batch.features, batch.profiles, batch.classes, batch.labels
        features, profiles, classes, labels = map(self._sond.compute.tensor, arrays)
        output = self._sond(features, batch.lengths, profiles)
        return output, objective.losses(output, classes, labels, self._settings.objective)
