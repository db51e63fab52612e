"""Training on replicas: a thread lends work items from the pool, and the caller gets the epochs.

Epochs overlap. One counts as finished when as many items are answered as it and those before it
hold, whichever they are, so a slow worker delays no report.
"""

import itertools
import math
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hubbub.base import activity
from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.runtime.faults import WorkersLost
from hubbub.runtime.pool import SetAside
from hubbub.runtime.team import Team
from hubbub.training.job import CheckpointHook, Epoch, Job, Schedule, StepStats, TrainState, factors
from hubbub.training.replicas.group import ReplicaGroup
from hubbub.training.replicas.replica import NO_ITEM
from hubbub.training.replicas.sync import Sync
from hubbub.training.replicas.worker import PUBLISHED, Order, Plan

_MOST_UNREAD = 8  # epochs, each with a copy of the weights
_SECONDS_BEFORE_ASKING_ANOTHER = 3.0
_generations = itertools.count()


@dataclass(frozen=True)
class _Work:
    item: Any
    data: Callable[[], Any]
    schedule: float
    left: int
    """The items left in its epoch, with itself. The last ones' answers bring the weights."""


class Replicas:
    """One replica for each of ``devices``, on as many of the team's workers.

    They begin at ``start``, and keep their state from one call of ``epochs`` to the next.
    """

    def __init__(
        self, team: Team, job: Job, start: TrainState, sync: Sync, devices: list[str], seed: int
    ) -> None:
        self._team, self._state, self._size = team, start, len(devices)
        self._lockstep = sync.method == "allreduce"
        rendezvous = team.rendezvous() if self._lockstep else ""
        team.publish(
            PUBLISHED, Plan(job, sync, devices, next(_generations), rendezvous, team.remote)
        )
        self._group, self._hook = ReplicaGroup(team, sync, devices, seed), CheckpointHook()
        self._have_weights: set[int] = set()
        self._current = True  # whether the state is recent enough for a newcomer
        self._asked_at = -math.inf

    @property
    def finished(self) -> int:
        """The number of the newest epoch, which may not have been yielded yet."""
        return self._state.epochs

    def release(self) -> None:
        """Let the workers forget the job."""
        self._team.publish(PUBLISHED, None)

    def epochs(
        self,
        plan: Iterable[Sequence[Any]],
        schedule: Schedule = lambda _: 1.0,
        data_of: Callable[[Any], Any] = lambda item: item,
        hook: CheckpointHook | None = None,
        name_of: Callable[[Any], str] = str,
    ) -> Generator[Epoch, None, None]:
        """Train on each epoch's items (at least one). The plan begins with the epoch at hand.

        The team is busy until the end. If the caller leaves early, it must close the team.
        """
        self._hook, start = hook or CheckpointHook(), self._state
        stop, ends = threading.Event(), deque([0])
        finished: queue.SimpleQueue[Epoch | TrainState | BaseException | None] = queue.SimpleQueue()

        def work() -> Iterator[_Work]:
            for number, items in enumerate(plan, start.epochs):
                ends.append(ends[-1] + len(items))
                rates = factors(schedule, number, len(items))
                for index, item in enumerate(items):
                    yield _Work(item, partial(data_of, item), rates[index], len(items) - index)

        def run() -> None:
            try:
                rest = itertools.islice(work(), start.items, None)
                for found in self._serve(rest, ends, stop, finished.qsize, name_of):
                    finished.put(found)
                finished.put(None)
            except BaseException as error:
                if isinstance(error, WorkersLost):
                    finished.put(self._state)
                finished.put(error)

        def awaited() -> Epoch | TrainState | BaseException | None:
            with activity.waiting():
                return finished.get()

        thread = threading.Thread(target=run, name="replicas", daemon=True)
        thread.start()
        try:
            while found := awaited():
                if isinstance(found, BaseException):
                    raise found
                self._team.wake()
                if isinstance(found, TrainState):
                    self._hook.keep(found)
                else:
                    yield found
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
        name_of: Callable[[Any], str],
    ) -> Iterator[Epoch | TrainState]:
        """``ends`` has the counts of items at which the last finished epoch and later ones end."""
        group, started = self._group, None
        answered, total = self._state.items, self._state.work
        weights: dict[int, tuple[Array, float]] = {}
        unmatched: defaultdict[int, deque[Any]] = defaultdict(deque)
        while not stop.is_set():
            group.fill()
            group.pool.add(itertools.islice(work, max(2 * group.capacity - group.pool.waiting, 0)))
            if len(ends) == 1:
                return
            if unread() < _MOST_UNREAD and self._lend():
                started = started or time.perf_counter()
            answers = group.answers()
            for together in self._rounds(answers, unmatched) if self._lockstep else [answers]:
                state: TrainState | None = None
                for rank, done, report in together:
                    answered, self._current = answered + (done is not None), False
                    if isinstance(report, SetAside):
                        log.warning("setting aside %s: it %s", name_of(done.item), report.cause)
                        continue
                    total += report.stats
                    if report.weights is not None:
                        weights[rank] = report.weights, report.pace
                    if report.state:
                        state = report.state
                if state:
                    self._state = replace(state, epochs=self.finished)
                    self._current, self._asked_at = True, -math.inf
                while len(ends) > 1 and answered >= ends[1]:
                    ends.popleft()
                    seconds = time.perf_counter() - (started or time.perf_counter())
                    replicas = [weights.pop(rank) for rank in sorted(weights)]
                    yield self._finish_epoch(replicas, total, seconds)
                    total = StepStats()
                if state:
                    self._state = replace(self._state, items=answered - ends[0], work=total)
                    if self._hook.due():
                        yield self._state

    def _finish_epoch(
        self, replicas: list[tuple[Array, float]], work: StepStats, seconds: float
    ) -> Epoch:
        before = self._state
        weights, paces = zip(*replicas or [(before.weights, 1.0)], strict=True)
        epoch = Epoch.of(before.epochs + 1, weights, work, seconds, paces)
        epoch = replace(epoch, optimiser=before.optimiser)
        self._state = epoch.state
        return epoch

    def _lend(self) -> bool:
        """To whoever is free; or in lockstep to all at once, on the terms of the first item."""
        group, lent = self._group, False
        while group.pool.waiting and (free := [r for r in group.free() if not self._waits(r)]):
            if not self._lockstep:
                group.lend(free[0], partial(self._order, free[0], None))
            elif len(free) == self._size:
                group.pool.add([None] * (self._size - group.pool.waiting))
                leader = None
                for rank in group.ready:
                    item = group.lend(rank, partial(self._order, rank, leader))
                    leader = leader or item
            else:
                break
            lent = True
        return lent

    def _waits(self, rank: int) -> bool:
        """A newcomer waits for another's state, since old weights would drag the others back."""
        if self._current or rank in self._have_weights:
            return False
        return not self._have_weights.isdisjoint(self._group.ready)

    def _order(self, rank: int, leader: _Work | None, work: _Work | None) -> Order:
        start = None if rank in self._have_weights else self._state
        self._have_weights.add(rank)
        terms, ready = leader or work, self._group.ready
        wants_state = bool(self._hook.each_epoch and work and work.left == 1)
        if time.monotonic() - self._asked_at > _SECONDS_BEFORE_ASKING_ANOTHER and (
            self._hook.due() or any(map(self._waits, ready))
        ):
            wants_state, self._asked_at = True, time.monotonic()
        return Order(
            work.data() if work else NO_ITEM,
            terms.schedule if terms else 0.0,
            [other for other in ready if other != rank and other in self._have_weights],
            start,
            terms is not None and terms.left <= self._group.capacity,
            wants_state,
        )

    def _rounds(self, answers: list[Any], unmatched: dict[int, deque[Any]]) -> list[list[Any]]:
        """Whole rounds, so that the weights reported together are of one step."""
        for answer in answers:
            unmatched[answer[0]].append(answer)
        whole = min((len(unmatched[rank]) for rank in self._group.ready), default=0)
        return [[unmatched[rank].popleft() for rank in self._group.ready] for _ in range(whole)]
