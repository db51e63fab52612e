"""The work pool: items are lent to whichever worker is free, and return if it fails."""

import itertools
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from hubbub.base.progress import log
from hubbub.runtime.faults import WorkersLost
from hubbub.runtime.team import Departure, Task, Team

Item = TypeVar("Item")

_LOOKAHEAD = 16  # items a worker
_FATAL = 3  # deaths over one item
_LATE = 4  # times the longest wait so far
# Unique in the process, so that an answer to an abandoned pool cannot pass for another's.
_lease_ids = itertools.count()


@dataclass(frozen=True)
class Lease(Generic[Item]):
    id: int
    rank: int
    item: Item
    task: Task
    argument_of: Callable[[Item], Any]
    since: float
    deaths: int
    """How many workers died while running this item, other than those lost with their nodes."""


@dataclass(frozen=True)
class SetAside:
    """The answer for an item that kills its workers."""

    cause: str


class WorkPool(Generic[Item]):
    """Lends items to a team's workers, and counts each item's answer exactly once.

    Items may be added at any time, so the end of an epoch need be no barrier. None is an item that
    holds no work. With ``data_of``, a worker is preferably lent items whose data it has had before;
    ``holders`` carries that knowledge from pool to pool. With ``backups``, which is for tasks
    without side effects, a late item also goes to an idle worker, and the first answer counts.
    """

    def __init__(
        self,
        team: Team,
        data_of: Callable[[Item], Hashable] | None = None,
        holders: dict[Hashable, int] | None = None,
        *,
        backups: bool = False,
    ) -> None:
        self._team, self._data_of, self._backups = team, data_of, backups
        self._holders = {} if holders is None else holders
        self._waiting: OrderedDict[int, tuple[Item, int]] = OrderedDict()
        """With its deaths, by its place in the line."""
        self._places: defaultdict[int | None, deque[int]] = defaultdict(deque)
        """By the worker that has their data, or None. Some may have been taken since."""
        self._head = self._tail = 0
        self._leases: dict[int, Lease[Item]] = {}
        self._twins: dict[int, int] = {}
        self._longest: float | None = None
        self._deaths = self._answered = self._set_aside = self._blamed = 0
        self._staffed_at, self._last_cause = time.monotonic(), "none has started"

    def __len__(self) -> int:
        """Items not yet answered."""
        return len(self._waiting) + len(self._leases) - len(self._twins) // 2

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def leases(self) -> list[Lease[Item]]:
        """The open leases, one for each item that is out."""
        return [lease for n, lease in self._leases.items() if self._twins.get(n, n) >= n]

    @property
    def load(self) -> Counter[int]:
        """How many leases each worker holds."""
        return Counter(lease.rank for lease in self._leases.values())

    def add(self, items: Iterable[Item]) -> None:
        living = set(self._team.ranks) if self._data_of else ()
        for item in items:
            self._waiting[self._tail] = item, 0
            if self._data_of:
                self._places[self._holder(item, living)].append(self._tail)
            self._tail += 1

    def retry(self, item: Item, deaths: int = 0) -> None:
        """Put an item at the head of the line."""
        self._head, self._blamed = self._head - 1, self._blamed + deaths
        self._waiting[self._head] = item, deaths
        self._waiting.move_to_end(self._head, last=False)
        if self._data_of:
            self._places[self._holder(item, self._team.ranks)].appendleft(self._head)

    def free_worker(self, depth: int = 1) -> int | None:
        """The least busy worker, if it owes fewer than ``depth`` answers, to any pool.

        An item that was in a dead worker's hands goes alone. Its answer may only have been on
        its way when the next item killed the worker, and would be lost so again.
        """
        owed, ranks = self._team.owed, self._team.ranks
        if self._blamed:
            taken = {lease.rank for lease in self._leases.values() if lease.deaths}
            ranks = [rank for rank in ranks if rank not in taken]
        rank = min(ranks, key=owed.__getitem__, default=None)
        return rank if rank is not None and owed[rank] < depth else None

    def idle_workers(self) -> list[int]:
        owed = self._team.owed
        return [rank for rank in self._team.ranks if not owed[rank]]

    def lend(self, rank: int, task: Task, argument_of: Callable[[Item], Any]) -> Lease[Item]:
        """Have a worker run ``task`` on a waiting item."""
        item, deaths = self._take(rank)
        return self._submit(Lease(0, rank, item, task, argument_of, 0, deaths))

    def answers(self) -> list[tuple[Lease[Item], Any]]:
        """The answers after a short wait. A task's error is raised; a dead worker is replaced."""
        answers, timeout = [], self._team.faults.timeout
        if self._backups:
            self._back_up()
        if self._team.ranks:
            self._staffed_at = time.monotonic()
        elif time.monotonic() - self._staffed_at > timeout:
            raise WorkersLost(
                f"no worker is left ({self._last_cause}), and none has come in {timeout:g} s: add "
                "nodes, or raise faults.timeout"
            )
        for event in self._team.events(min(timeout / 10, 0.5)):
            if isinstance(event, Departure):
                answers += self._replace(event)
            elif event.ticket in self._leases:
                lease, twin = self._close(event.ticket)
                self._leases.pop(twin, None)
                if event.error:
                    raise event.error
                if lease.item is not None:
                    self._deaths, self._answered = 0, self._answered + 1
                self._longest = max(self._longest or 0, time.monotonic() - lease.since)
                answers.append((lease, event.value))
        return answers

    def _submit(self, lease: Lease[Item]) -> Lease[Item]:
        lease = replace(lease, id=next(_lease_ids), since=time.monotonic())
        self._leases[lease.id] = lease
        self._team.submit(lease.rank, lease.id, lease.task, lease.argument_of(lease.item))
        return lease

    def _close(self, number: int) -> tuple[Lease[Item], int]:
        """The lease, and the number of the other one for its item, or -1."""
        self._twins.pop(twin := self._twins.pop(number, -1), None)
        return self._leases.pop(number), twin

    def _holder(self, item: Item, living: Container[int]) -> int | None:
        assert self._data_of
        rank = self._holders.get(self._data_of(item))
        return rank if rank in living else None

    def _take(self, rank: int) -> tuple[Item, int]:
        """Of those near the head, the first whose data it has, or nobody has, or else the first."""
        if self._data_of is None:
            return self._waiting.popitem(last=False)[1]
        chosen = next(iter(self._waiting))
        for places in (self._places[rank], self._places[None]):
            while places and places[0] not in self._waiting:
                places.popleft()
            if places and places[0] < max(chosen, 0) + _LOOKAHEAD * self._team.size:
                chosen = places.popleft()
                break
        entry = self._waiting.pop(chosen)
        self._holders[self._data_of(entry[0])] = rank
        return entry

    def _back_up(self) -> None:
        timeout = self._team.faults.timeout
        limit = timeout if self._longest is None else max(timeout / 10, _LATE * self._longest)
        due = time.monotonic() - limit
        for lease in list(itertools.takewhile(lambda own: own.since <= due, self._leases.values())):
            if (rank := self.free_worker()) is None:
                break
            if lease.id not in self._twins:
                twin = self._submit(replace(lease, rank=rank))
                self._twins |= {lease.id: twin.id, twin.id: lease.id}

    def _replace(self, departure: Departure) -> list[tuple[Lease[Item], SetAside]]:
        team, fatal = self._team, []
        orphans = self._places.pop(departure.rank, ())
        self._places[None] = deque(sorted([*self._places[None], *orphans]))
        own = [lease.id for lease in self._leases.values() if lease.rank == departure.rank]
        for number in reversed(own):
            lease, twin = self._close(number)
            in_hand = number == own[0] and lease.item is not None
            deaths = lease.deaths + (in_hand and not departure.node_lost)
            if twin in self._leases:
                self._leases[twin] = replace(self._leases[twin], deaths=deaths)
            elif deaths < _FATAL:
                self.retry(lease.item, deaths)
            else:
                cause = f"was in the hands of {deaths} workers when they died ({departure.cause})"
                fatal.append((lease, SetAside(cause)))
        self._deaths, self._last_cause = self._deaths + 1, departure.cause
        self._set_aside += len(fatal)
        hopeless = self._set_aside > _FATAL + self._answered // 100
        if hopeless or self._deaths > team.faults.restarts + team.size + 1:
            raise WorkersLost(
                f"workers keep dying, the last because {departure.cause}: try fewer with "
                "--workers, or smaller batches"
            )
        log.warning("worker %d is gone (%s): starting another", departure.rank, departure.cause)
        team.add()
        return fatal
