"""The feed: workers make minibatches with their own copy of the weights, and one thread learns.

    work pool -> workers -> exchange thread -> bounded queue -> SGD thread
                    ^------------'  ^-------------- weights ----------'

Weights have a *version*: the size of all the work applied so far, in the task's own unit. The
*staleness* of an item is how much was applied between its weights and its first step.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import torch

from hubbub.base import activity
from hubbub.base.progress import log
from hubbub.runtime.local import usable_cores
from hubbub.runtime.pool import SetAside, WorkPool
from hubbub.runtime.team import Team, Worker
from hubbub.runtime.wire import Bf16

Item = TypeVar("Item")
Producer = Callable[[Any, Any], tuple[list[Any], Any]]
"""From weights and an item's data to minibatches and a report. It runs in a worker."""

Mixer = Callable[[list[Any]], list[Any]]
"""Makes new minibatches of those of several items. It runs on the exchange thread."""

_QUEUED = 2  # items that may wait for the SGD thread beyond those that workers hold
_SECONDS_BETWEEN_PAUSES = 0.25


class Learner(Protocol):
    """The SGD thread's side of a task."""

    def snapshot(self) -> Callable[[], Any]:
        """Copy the weights for the workers. The exchange thread calls the result to collect it."""

    def learn(self, minibatch: Any) -> None: ...


@dataclass(frozen=True)
class _Delivery:
    version: int
    minibatches: Bf16[list[Any]]
    report: Any
    seconds: float


@dataclass(frozen=True)
class _Arrival:
    """One item for the SGD thread, or several mixed."""

    items: list[Any]
    version: int
    """Of the oldest weights behind it."""
    minibatches: list[Any]
    reports: list[Any]


@dataclass
class FeedStatistics:
    size: int = 0
    items: int = 0
    redone: int = 0
    """Items that came back too stale, and were made again."""
    set_aside: int = 0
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
            "items": self.items,
            "redone": self.redone,
            "set_aside": self.set_aside,
            "trainer_waiting": self.trainer_waited / seconds,
            "workers_waiting": max(0.0, 1 - self.workers_worked / (max(workers, 1) * seconds)),
        }


class Feed(Generic[Item]):
    """No item is applied with a staleness above ``staleness``. At 0 this is plain SGD.

    With ``data_of``, an item goes by preference to the worker that ``holders`` names for its data.
    """

    def __init__(
        self,
        team: Team,
        produce: Producer,
        learner: Learner,
        *,
        size_of: Callable[[Item], int],
        load: Callable[[Item], Any],
        staleness: int,
        mix: Mixer | None = None,
        name_of: Callable[[Item], str] = str,
        data_of: Callable[[Item], Hashable] | None = None,
        holders: dict[Hashable, int] | None = None,
    ) -> None:
        self.team, self._produce, self._learner = team, produce, learner
        self.size_of, self.load, self.bound, self.mix = size_of, load, staleness, mix
        self.name_of, self.affinity = name_of, (data_of, holders)
        self.statistics = FeedStatistics()
        self.applied: list[Item] = []

    def run(
        self, items: Iterable[Item], pause: Callable[[], None] = lambda: None
    ) -> Generator[Any, None, None]:
        """Learn from each item once, on this thread, and yield its report. Close it if left.

        ``pause`` is called whenever the reports so far are those of all that is ``applied``.
        """
        started, statistics = time.perf_counter(), self.statistics
        self.team.publish("producer", self._produce)
        exchange = _Exchange(self, items)
        copied, weights = 0, self._learner.snapshot()
        exchange.offer(0, copied, weights)
        # A node's workers share one transfer only if the same weights serve for a while.
        lasting = self.bound // 4 if self.team.remote else 0
        cores, threads, applied = usable_cores(), torch.get_num_threads(), 0
        exchange.start()
        try:
            while arrival := exchange.next_arrival(pause):
                sizes = list(map(self.size_of, arrival.items))
                # Of mixed items, the oldest is still being applied when the last would begin.
                staleness = applied + sum(sizes[:-1]) - arrival.version
                activity.gauges |= {"staleness": staleness, "queue": exchange.queued}
                statistics.total_staleness += staleness * len(sizes)
                statistics.most_staleness = max(statistics.most_staleness, staleness)
                for minibatch in arrival.minibatches:
                    # The SGD thread takes the cores that no worker is using just now.
                    free = max(1, min(threads, cores - exchange.busy_workers))
                    if free != torch.get_num_threads():
                        torch.set_num_threads(free)
                    self._learner.learn(minibatch)
                applied += sum(sizes)
                if applied - copied > lasting:
                    copied, weights = applied, self._learner.snapshot()
                exchange.offer(applied, copied, weights)
                statistics.size += sum(sizes)
                statistics.items += len(sizes)
                self.applied += arrival.items
                yield from arrival.reports
                pause()
        finally:
            exchange.finish()
            activity.gauges.clear()
            torch.set_num_threads(threads)
            statistics.seconds += time.perf_counter() - started


class _Exchange(threading.Thread, Generic[Item]):
    """Lends work, receives minibatches and publishes weights. It alone touches the team."""

    def __init__(self, feed: Feed[Item], items: Iterable[Item]) -> None:
        super().__init__(name="hubbub-exchange", daemon=True)
        self._feed = feed
        self._pool: WorkPool[Item] = WorkPool(feed.team, *feed.affinity, backups=True)
        self._pool.add(items)
        self._queue: queue.SimpleQueue[_Arrival | BaseException | None] = queue.SimpleQueue()
        self._held: list[tuple[Item, _Delivery]] = []
        self._offered: tuple[int, int, Callable[[], Any]] = 0, 0, lambda: None
        self._published, self._accepted, self._finished = -1, 0, False
        self.busy_workers = 0

    @property
    def queued(self) -> int:
        return self._queue.qsize()

    def offer(self, applied: int, version: int, weights: Callable[[], Any]) -> None:
        self._offered = applied, version, weights
        self._feed.team.wake()

    def next_arrival(self, pause: Callable[[], None]) -> _Arrival | None:
        started = time.perf_counter()
        while True:
            with suppress(queue.Empty), activity.waiting():
                arrival = self._queue.get(timeout=_SECONDS_BETWEEN_PAUSES)
                break
            pause()
        self._feed.statistics.trainer_waited += time.perf_counter() - started
        if isinstance(arrival, BaseException):
            raise arrival
        return arrival

    def finish(self) -> None:
        self._finished = True
        self._feed.team.wake()
        self.join()

    def run(self) -> None:
        try:
            while self._pool and not self._finished:
                self._lend()
                self._count_busy_workers()
                if len(self._pool) == self._pool.waiting:  # no more come until these are applied
                    self._pass_on()
                if answers := self._pool.answers():
                    self._count_busy_workers()
                for lease, delivery in answers:
                    self._receive(lease.item, delivery)
            self.busy_workers = 0
            self._pass_on()
            self._queue.put_nowait(None)
        except BaseException as error:
            self._queue.put_nowait(error)

    def _count_busy_workers(self) -> None:
        team = self._feed.team
        self.busy_workers = sum(map(team.is_near, +team.owed))

    def _lend(self) -> None:
        """Only once a call does it look at every worker, so a busy thread does that less often."""
        feed, pool = self._feed, self._pool
        capacity = len(feed.team.ranks) + _QUEUED
        ahead = self._accepted + sum(feed.size_of(lease.item) for lease in pool.leases)
        for rank in pool.idle_workers()[: pool.waiting]:
            applied, version, weights = self._offered
            full = self._queue.qsize() + bool(self._held) + len(pool) - pool.waiting >= capacity
            # Half the bound is kept for being overtaken by quicker workers.
            if full or ahead - applied > feed.bound // 2:
                return
            if version != self._published:
                feed.team.publish("weights", (version, Bf16(weights())))
                self._published = version
            ahead += feed.size_of(pool.lend(rank, _make, feed.load).item)

    def _receive(self, item: Item, delivery: _Delivery | SetAside) -> None:
        feed = self._feed
        if isinstance(delivery, SetAside):
            log.warning("setting aside %s: it %s", feed.name_of(item), delivery.cause)
            feed.statistics.set_aside += 1
            return
        feed.statistics.workers_worked += delivery.seconds
        if self._accepted - delivery.version > feed.bound:
            feed.statistics.redone += 1
            self._pool.retry(item)
            return
        if any(self._accepted - held.version > feed.bound for _, held in self._held):
            self._pass_on()
        self._held.append((item, delivery))
        self._accepted += feed.size_of(item)
        if len(self._held) >= (max(len(feed.team.ranks), 2) if feed.mix else 1):
            self._pass_on()

    def _pass_on(self) -> None:
        if held := self._held:
            self._held, mix = [], self._feed.mix or list
            arrival = _Arrival(
                [item for item, _ in held],
                min(delivery.version for _, delivery in held),
                mix([each for _, delivery in held for each in delivery.minibatches.value]),
                [delivery.report for _, delivery in held],
            )
            self._queue.put_nowait(arrival)


def _make(worker: Worker, data: Any) -> _Delivery:
    started = time.perf_counter()
    version, weights = worker.newest("weights")
    minibatches, report = worker.newest("producer")(weights.value, data)
    return _Delivery(version, Bf16(minibatches), report, time.perf_counter() - started)
