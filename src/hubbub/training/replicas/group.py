"""Which of a team's workers hold the replicas: starting them, and replacing one that lags badly."""

import time
from typing import Any

import numpy as np

from hubbub.runtime.faults import WorkersLost
from hubbub.runtime.pool import SetAside, WorkPool
from hubbub.runtime.team import Team
from hubbub.training.job import ReplicaSpec
from hubbub.training.replicas.allreduce import LOST
from hubbub.training.replicas.sync import Sync
from hubbub.training.replicas.worker import Report, start_replica, train_item

_DEPTH = 2  # a worker has its next item while the answer to the last one travels
_PATIENCE = 10


class ReplicaGroup:
    """The workers that hold replicas. In its pool, None is an item that holds no work."""

    def __init__(self, team: Team, sync: Sync, devices: list[str], seed: int) -> None:
        self._team, self._sync, self._devices = team, sync, devices
        if sync.method == "allreduce" and len(team.ranks) < len(devices):
            raise WorkersLost(
                f"all-reduce needs all {len(devices)} workers, and {len(team.ranks)} have a place: "
                "lower --workers, or use --sync gossip"
            )
        self._rng = np.random.default_rng(seed)
        self.pool: WorkPool[Any] = WorkPool(team)
        self.capacity = _DEPTH * len(devices)
        self.ready: list[int] = []
        self.members: dict[int, int] = {}
        """By a worker's rank, the index of its replica."""
        self._answered_at: dict[int, float] = {}
        self._item_seconds: dict[int, float] = {}
        self._first_ready: float | None = None
        self._begun = False

    def fill(self) -> None:
        """Start each missing replica on a spare worker."""
        for rank in set(self.members).difference(self._team.ranks):
            self._lose(rank)
        empty = [index for index in range(len(self._devices)) if index not in self.members.values()]
        spare = [rank for rank in self._team.ranks if rank not in self.members]
        for index, rank in zip(empty, spare, strict=False):
            seed = int(self._rng.integers(2**31))
            spec = ReplicaSpec(index, self._devices[index], seed, len(self._devices))
            self.members[rank], self._answered_at[rank] = index, time.monotonic()
            self.pool.retry(None)
            self.pool.lend(rank, start_replica, lambda _, spec=spec: spec)  # type: ignore[misc]

    def free(self) -> list[int]:
        """The ranks that can take an item now, the least busy first."""
        if not self._begun and self._first_ready is not None:
            # Else the first to start could finish a small job alone.
            waited = time.monotonic() - self._first_ready > self._team.faults.timeout
            if self._sync.method == "gossip":
                self._begun = waited or len(self.ready) == len(self.members)
            else:
                self._begun = len(self.ready) == len(self._devices)
        load = self.pool.load
        free = [rank for rank in self.ready if load[rank] < _DEPTH and self._begun]
        return sorted(free, key=load.__getitem__)

    def lend(self, rank: int, order_of: Any) -> Any:
        """Send a worker the ``Order`` for the next waiting item, and return the item."""
        if not self.pool.load[rank]:
            self._answered_at[rank] = time.monotonic()
        return self.pool.lend(rank, train_item, order_of).item

    def answers(self) -> list[tuple[int, Any, Report | SetAside]]:
        """Wait a little, and return each answer with its worker's rank and its item."""
        answers = []
        for lease, value in self.pool.answers():
            self._answered_at[lease.rank] = time.monotonic()
            if value is None:
                self.ready = sorted([*self.ready, lease.rank], key=self.members.__getitem__)
                self._first_ready = self._first_ready or time.monotonic()
            else:
                answers.append((lease.rank, lease.item, value))
                if lease.item is not None and isinstance(value, Report):
                    self._item_seconds[lease.rank] = value.stats.seconds
        self._end_the_slow()
        return answers

    def _end_the_slow(self) -> None:
        """A step cannot be taken back, so an item is lent again only once its worker is gone."""
        faults, longest = self._team.faults, max(self._item_seconds.values(), default=0)
        for rank in self.pool.load:
            # Starting, and the first item, take imports and maybe compilation.
            least = faults.timeout if rank in self._item_seconds else faults.starting_timeout
            limit = max(least, _PATIENCE * longest)
            if self._item_seconds and time.monotonic() - self._answered_at[rank] > limit:
                self._team.end(rank, f"it gave no answer in {limit:.0f} s; see faults.timeout")

    def _lose(self, rank: int) -> None:
        if self._sync.method == "allreduce":
            raise WorkersLost(LOST)
        del self.members[rank]
        self.ready = [other for other in self.ready if other != rank]
