"""Sequence training of any module that scores frames one by one, on lattices that are given."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.trainer import Buffer, Round, SequenceTrainer
from hubbub.asr.sequence.worker import LatticeWorker
from hubbub.base.arrays import Array
from hubbub.formats.automata import Lattice
from hubbub.runtime.mapping import batches
from hubbub.runtime.team import Team
from hubbub.runtime.wire import Cached
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.step import Stepper

Utterance = tuple[Array, Lattice, Array]
"""Features (frames, dimensions), an ordered lattice, and the reference alignment."""


class ModuleNetwork(Network):
    """A module from frames to logits. A ``Sequential`` that ends in a ``Linear`` has a head."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module: Any = module  # checkpoints depend on this name
        last = module[-1] if type(module) is nn.Sequential else None
        self._has_head = isinstance(last, nn.Linear) and last.bias is not None

    def hidden(self, feats: Tensor, lengths: Tensor) -> Tensor:
        return (self.module[:-1] if self._has_head else self.module)(feats[:, 0])[:, None]

    @property
    def head(self) -> tuple[Tensor, Tensor] | None:
        return (self.module[-1].weight, self.module[-1].bias) if self._has_head else None

    def forward(self, feats: Tensor, lengths: Tensor) -> Tensor:
        return self.module(feats[:, 0]).float()[:, None]


class GivenLatticeTrainer(SequenceTrainer):
    """Each round is a pass over ``frames``, which has each training utterance's length by key."""

    shuffles = True

    def __init__(
        self,
        team: Team,
        network: ModuleNetwork,
        optimiser: torch.optim.Optimizer,
        log_priors: Array,
        criterion: Criterion,
        frames: Mapping[Any, int],
        load: Callable[[Any], Utterance],
        transform: nn.Module | None = None,
        folder: Path | None = None,
        seconds: float = 0.0,
    ) -> None:
        """``load`` reads an utterance by its key. In the workers, ``transform`` sees it whole."""
        scorer, settings = Scorer.of(network, Batcher(), log_priors, Compute()), criterion.settings
        stepper = Stepper(network, optimiser)
        super().__init__(team, network, stepper, scorer, settings, folder, seconds)
        self._worker = LatticeWorker(criterion, partial(_joined, transform or nn.Identity()))
        self._frames, self._load = frames, load
        self.watched: Mapping[Any, int] = {}
        """The lengths of the held-out utterances."""

    def pass_of(self, rng: np.random.Generator, done: set[Any], label: str) -> Round:
        keys, remote = [key for key in self._frames if key not in done], self.team.remote
        if self.shuffles:  # workers elsewhere keep their buffers, so only their order changes
            order = (np.random.default_rng(0) if remote else rng).permutation(len(keys))
            keys = [keys[n] for n in order]
        parts = self._parts(keys, self._frames)
        if self.shuffles and remote:
            parts = [parts[n] for n in rng.permutation(len(parts))]
        buffers = [
            Buffer(
                part,
                int(rng.integers(2**32)),
                sum(self._frames[key] for key in part),
                f"the batch of {' '.join(map(str, part))}",
                Cached(id(self), part, partial(self._loaded, part)),
            )
            for part in parts
        ]
        return Round(self._worker, buffers, sum(self._frames.values()), rng, rng, label)

    def held_out(self) -> tuple[LatticeWorker, Iterable[Any]]:
        return self._worker, map(self._loaded, self._parts(self.watched, self.watched))

    def _parts(self, keys: Iterable[Any], frames: Mapping[Any, int]) -> list[tuple[Any, ...]]:
        size = self.settings.buffer_for(self.team.size)
        return list(map(tuple, batches(keys, frames.__getitem__, size)))

    def _loaded(self, keys: tuple[Any, ...]) -> list[Utterance]:
        return list(map(self._load, keys))


@torch.no_grad()
def _joined(transform: nn.Module, _: Scorer, __: object, given: list[Utterance]) -> LatticeBatch:
    prepare_process()
    feats, lattices, references = zip(*given, strict=True)
    inputs = [transform(torch.from_numpy(rows)).numpy() for rows in feats]
    return LatticeBatch.of(inputs, references, lattices)
