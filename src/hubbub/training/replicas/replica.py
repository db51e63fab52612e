"""A worker's copy of the model, which steps alone or gossips between its steps."""

import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.runtime.team import Worker
from hubbub.training.flat import FlatParameters
from hubbub.training.job import (
    CheckpointHook,
    Epoch,
    Job,
    ReplicaSpec,
    Schedule,
    StepStats,
    TrainState,
    factors,
)
from hubbub.training.replay import Replay
from hubbub.training.replicas.gossip import Gossip
from hubbub.training.replicas.sync import Sync

NO_ITEM = object
"""In place of an item's data. Being a class, it is still itself after it has travelled."""

_WEIGHTS_A_STEP, _LONGEST_PERIOD = 250_000, 50
_PACE_STEPS = 8


class Replica:
    pace = 1.0
    """Its weight among the replicas."""

    def __init__(self, job: Job, spec: ReplicaSpec) -> None:
        self._job, self.stepper = job, job.start(spec)
        self.flat = FlatParameters(self.stepper.module)
        self._start: TrainState | None = None
        self._replay = Replay(self._descend, self.stepper)

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> StepStats:
        """Take a step for each of the item's batches."""
        started = time.perf_counter()
        total = sum((self._step(batch, schedule) for batch in self._batches(data)), StepStats())
        return replace(total, seconds=time.perf_counter() - started)

    def take_up(self, state: TrainState) -> Self:
        self.flat.write(state.weights)
        if state.optimiser:
            self.stepper.restore_optimisers(state.optimiser)
            self._replay = Replay(self._descend, self.stepper)  # the state has moved
        self._start = state
        return self

    def state(self) -> TrainState:
        return TrainState(self.flat.read(), self.stepper.optimiser_arrays())

    def epochs(
        self,
        plan: Iterable[Sequence[Any]],
        schedule: Schedule = lambda _: 1.0,
        data_of: Callable[[Any], Any] = lambda item: item,
        hook: CheckpointHook | None = None,
        name_of: object = None,
    ) -> Generator[Epoch, None, None]:
        """Train as ``Replicas.epochs`` does, but alone and in this process."""
        started, hook = time.perf_counter(), hook or CheckpointHook()
        start = self._start or TrainState(self.flat.read())
        for number, items in enumerate(plan, start.epochs):
            rates, total = factors(schedule, number, len(items)), start.work
            for index in range(start.items, len(items)):
                if hook.due():
                    hook.keep(replace(self.state(), epochs=number, items=index, work=total))
                total += self.train(data_of(items[index]), rates[index])
            optimiser = self.stepper.optimiser_arrays() if hook.each_epoch else {}
            weights, seconds = self.flat.read(), time.perf_counter() - started
            epoch = Epoch(number + 1, weights, None, total.settled(), seconds, optimiser)
            start = self._start = epoch.state
            yield epoch

    def _batches(self, data: Any) -> Iterable[Any]:
        return () if data is NO_ITEM else self._job.batches(data)

    def _step(self, batch: Any, schedule: float) -> StepStats:
        return StepStats.of_step(*self._replay(batch, schedule))

    def _descend(self, batch: Any, schedule: float | Tensor) -> tuple[Tensor, bool | Tensor]:
        return self._differentiate(batch), self.stepper.descend(schedule)

    def _differentiate(self, batch: Any) -> Tensor:
        self.stepper.begin()
        return self.stepper.differentiate(self._job.loss(batch))


class GossipingReplica(Replica):
    def __init__(
        self, job: Job, spec: ReplicaSpec, worker: Worker, sync: Sync, generation: int
    ) -> None:
        super().__init__(job, spec)
        self._worker, self._sync = worker, sync
        self._gossip = Gossip(
            worker, self, sync.exchange, np.random.default_rng(spec.seed), generation
        )
        self._period = sync.period
        if spec.device != "cpu":  # an exchange passes all weights through the host
            weights = sum(map(torch.numel, self.flat.tensors()))
            self._period = max(sync.period, min(weights // _WEIGHTS_A_STEP, _LONGEST_PERIOD))
        self._partners: Collection[int] = ()
        self._steps = spec.index  # so that the workers do not all begin at the same step
        self._own: Tensor | None = None
        self._received: list[Array] = []
        self._durations: deque[float] = deque(maxlen=_PACE_STEPS)

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> StepStats:
        self._partners, before = partners, self._gossip.exchanges
        stats = super().train(data, schedule)
        if partners and not stats.steps:
            self._gossip.attend(self._worker.peers())
        return stats + StepStats(exchanges=self._gossip.exchanges - before)

    def parameters(self) -> Array:
        return self.flat.read()

    def gradient(self) -> Array | None:
        return None if self._own is None else self._own.cpu().numpy()

    def move(self, change: Array) -> None:
        self.flat.add(change)

    def receive_gradient(self, gradient: Array) -> None:
        self._received.append(gradient)

    def _step(self, batch: Any, schedule: float) -> StepStats:
        take = self._replay if self._sync.exchange == "parameters" else self._descend
        started = time.perf_counter()
        stats = StepStats.of_step(*take(batch, schedule))
        # A median, so that compiling or one stall does not cost a replica its say.
        self._durations.append(time.perf_counter() - started)
        self.pace = 1 / median(self._durations)
        self._steps += 1
        self._gossip.attend(self._worker.peers())
        if self._steps % self._period == 0:
            self._gossip.begin(self._partners)
        return stats

    def _differentiate(self, batch: Any) -> Tensor:
        loss = super()._differentiate(batch)
        if self._sync.exchange != "parameters":
            self._own = self.flat.gradient()
            if self._received:
                theirs = torch.from_numpy(np.sum(self._received, axis=0)).to(self._own.device)
                self.flat.set_gradient((self._own + theirs) / (1 + len(self._received)))
                self._received.clear()
        return loss
