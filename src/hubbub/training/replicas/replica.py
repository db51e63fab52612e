"""A worker's copy of the model, which steps alone or gossips between its steps."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import replace
from typing import Any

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
from hubbub.training.replicas.gossip import Gossip
from hubbub.training.replicas.sync import Sync
from hubbub.training.step import NonFiniteStep

NO_ITEM = object
"""In place of an item's data. Being a class, it is still itself after it has travelled."""


class Replica:
    def __init__(self, job: Job, spec: ReplicaSpec) -> None:
        self._job, self.stepper = job, job.start(spec)
        self.flat = FlatParameters(self.stepper.module)
        self._start: TrainState | None = None

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> StepStats:
        """A step for each of the item's batches."""
        started = time.perf_counter()
        losses = [self._step(batch, schedule) for batch in self._batches(data)]
        return StepStats.of(losses, time.perf_counter() - started)

    def take_up(self, state: TrainState) -> None:
        self.flat.write(state.weights)
        if state.optimiser:
            self.stepper.restore_optimisers(state.optimiser)
        self._start = state

    def state(self) -> TrainState:
        return TrainState(self.flat.read(), self.stepper.optimiser_arrays())

    def epochs(
        self,
        plan: Iterable[Sequence[Any]],
        schedule: Schedule = lambda _: 1.0,
        data_of: Callable[[Any], Any] = lambda item: item,
        hook: CheckpointHook | None = None,
    ) -> Generator[Epoch, None, None]:
        """As ``Replicas.epochs``, but alone and in this process."""
        started, hook = time.perf_counter(), hook or CheckpointHook()
        start = self._start or TrainState(self.flat.read())
        skipped, total = start.items, start.work
        for number, items in enumerate(plan, start.epochs):
            rates = factors(schedule, number, len(items))
            for index in range(skipped, len(items)):
                if hook.due():
                    hook.keep(replace(self.state(), epochs=number, items=index, work=total))
                total += self.train(data_of(items[index]), rates[index])
            epoch = Epoch.of(number + 1, [self.flat.read()], total, time.perf_counter() - started)
            if hook.each_epoch:
                epoch = replace(epoch, optimiser=self.stepper.optimiser_arrays())
            yield epoch
            skipped, total = 0, StepStats()

    def _batches(self, data: Any) -> Iterable[Any]:
        return () if data is NO_ITEM else self._job.batches(data)

    def _step(self, batch: Any, schedule: float) -> Tensor | None:
        loss = self._differentiate(batch)
        return loss if self._descend(schedule) else None

    def _differentiate(self, batch: Any) -> Tensor:
        return self.stepper.differentiate(self._job.loss(batch))

    def _descend(self, schedule: float) -> bool:
        try:
            self.stepper.descend(schedule)
        except NonFiniteStep:
            return False
        return True


class GossipingReplica(Replica):
    def __init__(
        self, job: Job, spec: ReplicaSpec, worker: Worker, sync: Sync, generation: int
    ) -> None:
        super().__init__(job, spec)
        self._worker, self._sync = worker, sync
        self._gossip = Gossip(
            worker, self, sync.exchange, np.random.default_rng(spec.seed), generation
        )
        self._partners: Collection[int] = ()
        self._steps = spec.index  # so that the workers do not all begin at the same step
        self._own: Tensor | None = None
        self._heard: list[Array] = []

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

    def hear(self, gradient: Array) -> None:
        self._heard.append(gradient)

    def _step(self, batch: Any, schedule: float) -> Tensor | None:
        loss = super()._step(batch, schedule)
        self._steps += 1
        self._gossip.attend(self._worker.peers())
        if self._steps % self._sync.period == 0:
            self._gossip.begin(self._partners)
        return loss

    def _differentiate(self, batch: Any) -> Tensor:
        loss = super()._differentiate(batch)
        if self._sync.exchange != "parameters":
            self._own = self.flat.gradient()
            if self._heard:
                theirs = torch.from_numpy(np.sum(self._heard, axis=0)).to(self._own.device)
                self.flat.set_gradient((self._own + theirs) / (1 + len(self._heard)))
                self._heard.clear()
        return loss
