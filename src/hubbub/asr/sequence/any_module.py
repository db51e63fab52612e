"""The feed for any module that scores frames one by one, on lattices that are given."""

import copy
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.learner import sequence_loss
from hubbub.asr.sequence.minibatch import FrameBatch, remixed
from hubbub.asr.sequence.worker import LatticeWorker, SequenceStats
from hubbub.base.arrays import Array
from hubbub.formats.automata import Lattice
from hubbub.runtime.mapping import batches, parallel_map
from hubbub.runtime.team import Team
from hubbub.runtime.wire import Cached
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.feed import Feed
from hubbub.training.flat import FlatParameters
from hubbub.training.step import Stepper

Utterance = tuple[Array, Lattice, Array]
"""Features, an ordered lattice, and the reference alignment."""
_Item = tuple[int, tuple[Any, ...]]


class FrameNetwork(nn.Module):
    """A module in the terms that the lattice worker and the trainer use.

    If it is a ``Sequential`` that ends in a ``Linear``, that layer can be computed sparsely.
    """

    def __init__(self, module: nn.Module, log_priors: Array, compute: Compute) -> None:
        super().__init__()
        self.module, self.log_priors, self.compute = module, log_priors, compute
        plain = type(module) is nn.Sequential and isinstance(module[-1], nn.Linear)
        self.sparse = plain and self._parts[-1].bias is not None

    @property
    def _parts(self) -> Any:
        return self.module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.module(inputs).float()

    def hidden(self, inputs: Tensor) -> Tensor:
        return self._parts[:-1](inputs).contiguous()

    @property
    def head(self) -> tuple[Tensor, Tensor]:
        return self._parts[-1].weight, self._parts[-1].bias

    @property
    def scoring_head(self) -> tuple[Array, Array]:
        weight, bias = (tensor.numpy(force=True) for tensor in self.head)
        return weight, bias - self.log_priors

    def inputs(self, cmvn_feats: Array, frames: Array, bounds: Array) -> Tensor:
        return torch.from_numpy(cmvn_feats[frames])

    def scores(self, inputs: Tensor) -> Array:
        return self(inputs).numpy() - self.log_priors if len(inputs) else np.zeros((0, 0), "f4")


@dataclass(frozen=True)
class _Worker:
    network: FrameNetwork
    transform: nn.Module
    worker: LatticeWorker

    @torch.no_grad()
    def __call__(
        self, weights: Array, work: tuple[int, list[Utterance]]
    ) -> tuple[list[FrameBatch], SequenceStats]:
        return self.worker(self.network, (work[0], self._case(weights, work[1])))

    @torch.no_grad()
    def measure(self, weights: Array, utterances: list[Utterance]) -> SequenceStats:
        return self.worker.measure(self.network, self._case(weights, utterances))

    def _case(self, weights: Array, utterances: list[Utterance]) -> LatticeBatch:
        prepare_process()
        FlatParameters(self.network).write(weights)
        inputs = [self.transform(torch.from_numpy(rows)).numpy() for rows, _, _ in utterances]
        return LatticeBatch.of(
            inputs, [each[2] for each in utterances], [each[1] for each in utterances]
        )


class ModuleFeed:
    def __init__(
        self,
        team: Team,
        network: FrameNetwork,
        stepper: Stepper,
        criterion: Criterion,
        utterances: tuple[Callable[[Any], int], Callable[[Any], Utterance]],
        transform: nn.Module | None = None,
    ) -> None:
        """``utterances`` gives a key's frames, and its data. ``transform`` sees each one whole."""
        self._team, self._network, self._stepper = team, network, stepper
        self._frames, self._load = utterances
        sparse = criterion.settings.sparse_outputs and network.sparse
        self._settings = settings = criterion.settings.model_copy(update={"sparse_outputs": sparse})
        theirs = copy.deepcopy(network).cpu().eval()
        theirs.compute = Compute()
        worker = LatticeWorker(replace(criterion, settings=settings))
        self._worker = _Worker(theirs, transform or nn.Identity(), worker)
        self._buffer = settings.buffer_for(team.size)
        self.flat, self.schedule = FlatParameters(network), 1.0
        self.statistics: dict[str, float] = {}
        self._holders: dict[Hashable, int] = {}
        self._feed: Feed[_Item] | None = None

    def train(
        self,
        keys: Sequence[Any],
        rng: np.random.Generator,
        shuffle: bool = True,
        pause: Callable[[], None] = lambda: None,
    ) -> Generator[SequenceStats, None, None]:
        """One pass. Yields each item's tally once it has been learnt from."""
        settings, remote = self._settings, self._team.remote
        if shuffle:  # workers elsewhere keep their buffers, so only the order of those changes
            keys = [
                keys[n]
                for n in (np.random.default_rng(0) if remote else rng).permutation(len(keys))
            ]
        buffers = list(map(tuple, batches(keys, self._frames, self._buffer)))
        order = rng.permutation(len(buffers)) if shuffle and remote else range(len(buffers))
        items = [(int(rng.integers(2**32)), buffers[n]) for n in order]

        def load(item: _Item) -> tuple[int, Cached]:
            return item[0], Cached(id(self), item[1], lambda: list(map(self._load, item[1])))

        self._feed = feed = Feed[_Item](
            self._team,
            self._worker,
            self,
            size_of=lambda item: sum(map(self._frames, item[1])),
            load=load,
            staleness=settings.staleness,
            mix=partial(remixed, size=settings.minibatch, rng=rng)
            if settings.randomization == "trainer"
            else None,
            name_of=lambda item: f"the batch of {' '.join(map(str, item[1]))}",
            data_of=itemgetter(1) if remote and shuffle else None,
            holders=self._holders,
        )
        self._network.train()
        with closing(feed.run(items, pause)) as reports:
            yield from reports
        self.statistics = feed.statistics.summary(len(self._team.ranks))

    @property
    def applied(self) -> list[Any]:
        """The keys that the latest pass has learnt from so far."""
        return [key for _, keys in self._feed.applied for key in keys] if self._feed else []

    def accuracy(self, weights: Array, keys: Sequence[Any]) -> float:
        """The expected share of correct frames."""
        work = (list(map(self._load, own)) for own in batches(keys, self._frames, self._buffer))
        return sum(
            parallel_map(self._team, self._worker.measure, weights, work), SequenceStats()
        ).accuracy

    def snapshot(self) -> Callable[[], Array]:
        weights = self.flat.read()
        return lambda: weights

    def learn(self, minibatch: FrameBatch) -> None:
        self._stepper.step(sequence_loss(self._network, minibatch, self._settings), self.schedule)
