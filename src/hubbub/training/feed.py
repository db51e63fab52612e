"""The feed: workers make minibatches with their own copy of the weights, and one thread learns.

    work pool -> workers -> exchange thread -> bounded queue -> SGD thread
                    ^------------'  ^-------------- weights ----------'

Weights have a *version*: the size of all the work applied so far, in the task's own unit. The
*staleness* of an item is how much was applied between its weights and its first step.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import torch

from hubbub.runtime.local import usable_cores
from hubbub.runtime.pool import WorkPool
from hubbub.runtime.team import Team, Worker

Item = TypeVar("Item")
Producer = Callable[[Any, Any], tuple[list[Any], Any]]
"""From weights and an item's data to minibatches and a report. It runs in a worker."""

_QUEUED = 2  # items that may wait for the SGD thread beyond those that workers hold


class Learner(Protocol):
    """The SGD thread's side of a task."""

    def snapshot(self) -> Any:
        """The weights for the workers, in a copy that later steps leave alone."""

    def learn(self, minibatch: Any) -> None: ...


@dataclass(frozen=True)
class _Delivery:
    version: int
    minibatches: list[Any]
    report: Any
    seconds: float


@dataclass
class FeedStatistics:
    size: int = 0
    items: int = 0
    redone: int = 0
    """Items that came back too stale, and were made again."""
    total_staleness: int = 0
    most_staleness: int = 0
    seconds: float = 0.0
    trainer_waited: float = 0.0
    workers_worked: float = 0.0

    def summary(self, workers: int) -> dict[str, float]:
        seconds = max(self.seconds, 1e-9)
        return {
            "rate": self.size / seconds,
            "mean_staleness": self.total_staleness / max(self.items, 1),
            "most_staleness": self.most_staleness,
            "redone": self.redone,
            "trainer_waiting": self.trainer_waited / seconds,
            "workers_waiting": max(0.0, 1 - self.workers_worked / (workers * seconds)),
        }


class Feed(Generic[Item]):
    """No item is applied with a staleness above ``staleness``. At 0 this is plain SGD."""

    def __init__(
        self,
        team: Team,
        produce: Producer,
        learner: Learner,
        *,
        size_of: Callable[[Item], int],
        load: Callable[[Item], Any],
        staleness: int,
    ) -> None:
        self._team, self._produce, self._learner = team, produce, learner
        self._size_of, self._load, self._bound = size_of, load, staleness
        self.statistics = FeedStatistics()

    def run(self, items: Iterable[Item]) -> Generator[Any, None, None]:
        """Learn from each item once, on this thread, and yield its report. Close it if left."""
        started, statistics = time.perf_counter(), self.statistics
        self._team.publish("producer", self._produce)
        exchange = _Exchange(self._team, items, self._size_of, self._load, self._bound, statistics)
        exchange.offer(0, self._learner.snapshot())
        cores, threads, applied = usable_cores(), torch.get_num_threads(), 0
        exchange.start()
        try:
            while arrival := exchange.next_arrival():
                size, delivery = arrival
                statistics.total_staleness += (staleness := applied - delivery.version)
                statistics.most_staleness = max(statistics.most_staleness, staleness)
                for minibatch in delivery.minibatches:
                    # The SGD thread takes the cores that no worker is using just now.
                    torch.set_num_threads(max(1, min(threads, cores - exchange.busy_workers)))
                    self._learner.learn(minibatch)
                applied += size
                exchange.offer(applied, self._learner.snapshot())
                statistics.size += size
                statistics.items += 1
                yield delivery.report
        finally:
            exchange.finish()
            torch.set_num_threads(threads)
            statistics.seconds += time.perf_counter() - started


class _Exchange(threading.Thread, Generic[Item]):
    """Lends work, receives minibatches and publishes weights. It alone touches the team."""

    def __init__(
        self,
        team: Team,
        items: Iterable[Item],
        size_of: Callable[[Item], int],
        load: Callable[[Item], Any],
        bound: int,
        statistics: FeedStatistics,
    ) -> None:
        super().__init__(name="hubbub-exchange", daemon=True)
        self._team, self._size_of, self._load, self._bound = team, size_of, load, bound
        self._statistics = statistics
        self._pool: WorkPool[Item] = WorkPool(team)
        self._pool.add(items)
        self._capacity = len(team.ranks) + _QUEUED
        self._queue: queue.Queue[tuple[int, _Delivery] | BaseException | None]
        self._queue = queue.Queue(self._capacity + 1)  # the last place is for the end or an error
        self._offered: tuple[int, Any] = (0, None)
        self._published, self._accepted, self._finished = -1, 0, False
        self.busy_workers = 0

    def offer(self, version: int, weights: Any) -> None:
        self._offered = version, weights
        self._team.wake()

    def next_arrival(self) -> tuple[int, _Delivery] | None:
        started = time.perf_counter()
        arrival = self._queue.get()
        self._statistics.trainer_waited += time.perf_counter() - started
        if isinstance(arrival, BaseException):
            raise arrival
        return arrival

    def finish(self) -> None:
        self._finished = True
        self._team.wake()
        self.join()

    def run(self) -> None:
        try:
            while self._pool and not self._finished:
                self._lend()
                self.busy_workers = len(self._pool.leases)
                for lease, delivery in self._pool.answers():
                    self._receive(lease.item, delivery)
            self.busy_workers = 0
            self._queue.put_nowait(None)
        except BaseException as error:
            self._queue.put_nowait(error)

    def _lend(self) -> None:
        pool = self._pool
        while pool.waiting and (rank := pool.free_worker()) is not None:
            version, _ = offered = self._offered
            ahead = self._accepted + sum(self._size_of(lease.item) for lease in pool.leases)
            full = self._queue.qsize() + len(pool.leases) >= self._capacity
            # Half the bound is kept for being overtaken by quicker workers.
            if full or ahead - version > self._bound // 2:
                return
            if version != self._published:
                self._team.publish("weights", offered)
                self._published = version
            pool.lend(rank, _make, self._load)

    def _receive(self, item: Item, delivery: _Delivery) -> None:
        self._statistics.workers_worked += delivery.seconds
        if self._accepted - delivery.version > self._bound:
            self._statistics.redone += 1
            self._pool.retry(item)
        else:
            self._accepted += (size := self._size_of(item))
            self._queue.put_nowait((size, delivery))


def _make(worker: Worker, data: Any) -> _Delivery:
    started = time.perf_counter()
    version, weights = worker.newest("weights")
    minibatches, report = worker.newest("producer")(weights, data)
    return _Delivery(version, minibatches, report, time.perf_counter() - started)
