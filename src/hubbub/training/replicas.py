"""Training on replicas: a thread lends work items from the pool, and the caller gets the epochs.

Epochs overlap. One counts as finished when as many items are answered as it and those before it
hold, whichever they are, so a slow worker delays no report.
"""

import itertools
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hubbub.base.arrays import Array
from hubbub.runtime.team import Team
from hubbub.training.crew import Crew
from hubbub.training.job import Epoch, Job, Outcome, Schedule, factors
from hubbub.training.replica import NO_ITEM
from hubbub.training.seats import PUBLISHED, Order, Plan
from hubbub.training.sync import Sync

_MOST_UNREAD = 8  # epochs, each with a copy of the weights
_circles = itertools.count()


@dataclass(frozen=True)
class _Work:
    data: Callable[[], Any]
    schedule: float
    late: bool
    """Among its epoch's last, whose answers bring the weights."""


class Replicas:
    """One replica for each of ``devices``, on as many of the team's workers.

    They start from ``weights``, and keep their state from one call of ``epochs`` to the next.
    """

    def __init__(
        self, team: Team, job: Job, weights: Array, sync: Sync, devices: list[str], seed: int
    ) -> None:
        self._team, self._weights, self._size = team, weights, len(devices)
        self._lockstep = sync.method == "allreduce"
        rendezvous = team.rendezvous() if self._lockstep else ""
        team.publish(PUBLISHED, Plan(job, sync, devices, next(_circles), rendezvous))
        self._crew = Crew(team, sync, devices, seed)
        self._have_weights: set[int] = set()
        self.finished = 0
        """The number of the newest epoch, which may not have been yielded yet."""

    def release(self) -> None:
        """Let the workers forget the job."""
        self._team.publish(PUBLISHED, None)

    def epochs(
        self,
        plan: Iterable[Sequence[Any]],
        schedule: Schedule = lambda _: 1.0,
        data_of: Callable[[Any], Any] = lambda item: item,
        first: int = 0,
    ) -> Generator[Epoch, None, None]:
        """Train on each epoch's items (at least one), ``first`` epochs being done already.

        The team is busy until the end. If the caller leaves early, it must close the team.
        """
        stop, ends, self.finished = threading.Event(), deque[int](), first
        finished: queue.SimpleQueue[Epoch | BaseException | None] = queue.SimpleQueue()

        def work() -> Iterator[_Work]:
            total = 0
            for number, items in enumerate(plan, first):
                ends.append(total := total + len(items))
                rates = factors(schedule, number, len(items))
                for index, item in enumerate(items):
                    late = len(items) - index <= self._crew.capacity
                    yield _Work(partial(data_of, item), rates[index], late)

        def run() -> None:
            try:
                for epoch in self._serve(work(), ends, stop, finished.qsize):
                    finished.put(epoch)
                finished.put(None)
            except BaseException as error:
                finished.put(error)

        thread = threading.Thread(target=run, name="replicas", daemon=True)
        thread.start()
        try:
            while epoch := finished.get():
                if isinstance(epoch, BaseException):
                    raise epoch
                self._team.wake()
                yield epoch
        finally:
            stop.set()
            self._team.wake()
            thread.join()

    def _serve(
        self,
        work: Iterator[_Work],
        ends: deque[int],
        stop: threading.Event,
        unread: Callable[[], int],
    ) -> Iterator[Epoch]:
        crew, started, answered, total = self._crew, None, 0, Outcome()
        reports: dict[int, Array] = {}
        unmatched: defaultdict[int, deque[Any]] = defaultdict(deque)
        while not stop.is_set():
            crew.fill()
            crew.pool.add(itertools.islice(work, max(2 * crew.capacity - crew.pool.waiting, 0)))
            if not ends:
                return
            if unread() < _MOST_UNREAD and self._lend():
                started = started or time.perf_counter()
            answers = crew.answers()
            for group in self._rounds(answers, unmatched) if self._lockstep else [answers]:
                for rank, item, outcome, weights in group:
                    answered, total = answered + (item is not None), total + outcome
                    if weights is not None:
                        reports[rank] = weights
                while ends and answered >= ends[0]:
                    ends.popleft()
                    replicas = [reports.pop(rank) for rank in sorted(reports)] or [self._weights]
                    seconds = time.perf_counter() - (started or time.perf_counter())
                    epoch = Epoch.of(self.finished + 1, replicas, total, seconds)
                    self._weights, self.finished, total = epoch.weights, epoch.number, Outcome()
                    yield epoch

    def _lend(self) -> bool:
        """To whoever is free; or in lockstep to all at once, on the terms of the first item."""
        crew, lent = self._crew, False
        while crew.pool.waiting and (free := crew.free()):
            if not self._lockstep:
                crew.lend(free[0], partial(self._order, free[0], None))
            elif len(free) == self._size:
                crew.pool.add([None] * (self._size - crew.pool.waiting))
                leader = None
                for rank in crew.ready:
                    item = crew.lend(rank, partial(self._order, rank, leader))
                    leader = leader or item
            else:
                break
            lent = True
        return lent

    def _order(self, rank: int, leader: _Work | None, work: _Work | None) -> Order:
        weights = None if rank in self._have_weights else self._weights
        self._have_weights.add(rank)
        terms = leader or work
        return Order(
            work.data() if work else NO_ITEM,
            terms.schedule if terms else 0.0,
            [other for other in self._crew.ready if other != rank and other in self._have_weights],
            weights,
            terms is not None and terms.late,
        )

    def _rounds(self, answers: list[Any], unmatched: dict[int, deque[Any]]) -> list[list[Any]]:
        """Whole rounds, so that the weights reported together are of one step."""
        for answer in answers:
            unmatched[answer[0]].append(answer)
        whole = min((len(unmatched[rank]) for rank in self._crew.ready), default=0)
        return [[unmatched[rank].popleft() for rank in self._crew.ready] for _ in range(whole)]
