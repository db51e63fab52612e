"""The work pool: items are lent to whichever worker is free, and return if it fails."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.runtime.team import Departure, Task, Team

Item = TypeVar("Item")

_LOOKAHEAD = 32
_MOST_DEATHS_IN_A_ROW = 3
# Unique in the process, so that an answer to an abandoned pool cannot pass for another's.
_lease_ids = itertools.count()


@dataclass(frozen=True)
class Lease(Generic[Item]):
    id: int
    rank: int
    item: Item


class WorkPool(Generic[Item]):
    """Lends items to a team's workers, and counts each item's answer exactly once.

    Items may be added at any time, so the end of an epoch need be no barrier. With ``data_of``,
    a worker is preferably lent items whose data it has had before.
    """

    def __init__(self, team: Team, data_of: Callable[[Item], Hashable] | None = None) -> None:
        self._team, self._data_of = team, data_of
        self._waiting: deque[Item] = deque()
        self._leases: dict[int, Lease[Item]] = {}
        self._holder: dict[Hashable, int] = {}
        self._deaths = 0

    def __len__(self) -> int:
        """Items not yet answered."""
        return len(self._waiting) + len(self._leases)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def leases(self) -> list[Lease[Item]]:
        return list(self._leases.values())

    @property
    def load(self) -> Counter[int]:
        """How many leases each worker holds."""
        return Counter(lease.rank for lease in self._leases.values())

    def add(self, items: Iterable[Item]) -> None:
        self._waiting.extend(items)

    def retry(self, item: Item) -> None:
        """Put an item at the head of the line."""
        self._waiting.appendleft(item)

    def free_worker(self, depth: int = 1) -> int | None:
        """The least busy worker, if it holds fewer than ``depth`` leases."""
        load = self.load
        rank = min(self._team.ranks, key=load.__getitem__)
        return rank if load[rank] < depth else None

    def lend(self, rank: int, task: Task, argument_of: Callable[[Item], Any]) -> Lease[Item]:
        """Have a worker run ``task`` on a waiting item."""
        lease = Lease(next(_lease_ids), rank, self._take(rank))
        self._leases[lease.id] = lease
        self._team.submit(rank, lease.id, task, argument_of(lease.item))
        return lease

    def recall(self, lease: Lease[Item]) -> None:
        """Lend the item anew. The old lease's answer will be ignored."""
        self.retry(self._leases.pop(lease.id).item)

    def answers(self, timeout: float | None = None) -> list[tuple[Lease[Item], Any]]:
        """Wait for the team. A task's error is raised here, and a dead worker is replaced."""
        answers = []
        for event in self._team.events(timeout):
            if isinstance(event, Departure):
                self._replace(event)
            elif lease := self._leases.pop(event.ticket, None):
                if event.error:
                    raise event.error
                self._deaths = 0
                answers.append((lease, event.value))
        return answers

    def _take(self, rank: int) -> Item:
        if self._data_of is None:
            return self._waiting.popleft()
        nearest = itertools.islice(self._waiting, _LOOKAHEAD)
        holders = [self._holder.get(self._data_of(item)) for item in nearest]
        index = next((holders.index(wanted) for wanted in (rank, None) if wanted in holders), 0)
        item = self._waiting[index]
        del self._waiting[index]
        self._holder[self._data_of(item)] = rank
        return item

    def _replace(self, departure: Departure) -> None:
        for lease in reversed(self.leases):
            if lease.rank == departure.rank:
                self.recall(lease)
        self._deaths += 1
        if self._deaths > _MOST_DEATHS_IN_A_ROW + len(self._team.ranks):
            raise HubbubError(
                f"{self._deaths} workers in a row died, the last because {departure.cause}: "
                "try fewer with --workers"
            )
        log.warning("worker %d is gone (%s): starting another", departure.rank, departure.cause)
        self._team.add()
