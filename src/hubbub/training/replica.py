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
from hubbub.training.flat import Flat
from hubbub.training.gossip import Gossip
from hubbub.training.job import Epoch, Job, Keeper, Outcome, Schedule, Seat, Standing, factors
from hubbub.training.step import NonFiniteStep
from hubbub.training.sync import Sync

NO_ITEM = object
"""In place of an item's data. Being a class, it is still itself after it has travelled."""


class Replica:
    def __init__(self, job: Job, seat: Seat) -> None:
        self._job, self.stepper = job, job.start(seat)
        self.flat = Flat(self.stepper.module)
        self._start: Standing | None = None

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> Outcome:
        """A step for each of the item's batches."""
        started = time.perf_counter()
        losses = [self._step(batch, schedule) for batch in self._batches(data)]
        return Outcome.of(losses, time.perf_counter() - started)

    def take_up(self, standing: Standing) -> None:
        self.flat.write(standing.weights)
        if standing.optimiser:
            self.stepper.restore_optimisers(standing.optimiser)
        self._start = standing

    def state(self) -> Standing:
        return Standing(self.flat.read(), self.stepper.optimiser_arrays())

    def epochs(
        self,
        plan: Iterable[Sequence[Any]],
        schedule: Schedule = lambda _: 1.0,
        data_of: Callable[[Any], Any] = lambda item: item,
        keeper: Keeper | None = None,
    ) -> Generator[Epoch, None, None]:
        """As ``Replicas.epochs``, but alone and in this process."""
        started, keeper = time.perf_counter(), keeper or Keeper()
        start = self._start or Standing(self.flat.read())
        skipped, total = start.items, start.work
        for number, items in enumerate(plan, start.epochs):
            rates = factors(schedule, number, len(items))
            for index in range(skipped, len(items)):
                if keeper.due():
                    keeper.keep(replace(self.state(), epochs=number, items=index, work=total))
                total += self.train(data_of(items[index]), rates[index])
            epoch = Epoch.of(number + 1, [self.flat.read()], total, time.perf_counter() - started)
            if keeper.each_epoch:
                epoch = replace(epoch, optimiser=self.stepper.optimiser_arrays())
            yield epoch
            skipped, total = 0, Outcome()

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
    def __init__(self, job: Job, seat: Seat, worker: Worker, sync: Sync, circle: int) -> None:
        super().__init__(job, seat)
        self._worker, self._sync = worker, sync
        self._gossip = Gossip(worker, self, sync.exchange, np.random.default_rng(seat.seed), circle)
        self._partners: Collection[int] = ()
        self._steps = seat.index  # so that the workers do not all begin at the same step
        self._own: Tensor | None = None
        self._heard: list[Array] = []

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> Outcome:
        self._partners, before = partners, self._gossip.exchanges
        outcome = super().train(data, schedule)
        if partners and not outcome.steps:
            self._gossip.attend(self._worker.peers())
        return outcome + Outcome(exchanges=self._gossip.exchanges - before)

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
