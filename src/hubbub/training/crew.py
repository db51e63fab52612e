"""Which of a team's workers hold the replicas: seating them, and noticing when one falls silent."""

import time
from typing import Any

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.runtime.pool import WorkPool
from hubbub.runtime.team import Team
from hubbub.training.allreduce import LOST
from hubbub.training.job import Outcome, Seat
from hubbub.training.seats import obey, take_seat
from hubbub.training.sync import Sync

_DEPTH = 2  # a worker has its next item while the answer to the last one travels
_PATIENCE = 10
_MOST_LOSSES_IN_A_ROW = 3


class Crew:
    """In the pool, None is an item that holds no work."""

    def __init__(self, team: Team, sync: Sync, devices: list[str], seed: int) -> None:
        self._team, self._sync, self._devices = team, sync, devices
        self._rng = np.random.default_rng(seed)
        self.pool: WorkPool[Any] = WorkPool(team)
        self.capacity = _DEPTH * len(devices)
        self.ready: list[int] = []
        self.seats: dict[int, int] = {}
        """By rank."""
        self._heard_at: dict[int, float] = {}
        self._item_seconds: dict[int, float] = {}
        self._first_ready: float | None = None
        self._begun, self._losses = False, 0

    def fill(self) -> None:
        """Give each empty seat to a worker."""
        for rank in set(self.seats).difference(self._team.ranks):
            self._lose(rank)
        empty = [index for index in range(len(self._devices)) if index not in self.seats.values()]
        spare = [rank for rank in self._team.ranks if rank not in self.seats]
        for index, rank in zip(empty, spare, strict=False):
            seed = int(self._rng.integers(2**31))
            seat = Seat(index, self._devices[index], seed, len(self._devices))
            self.seats[rank], self._heard_at[rank] = index, time.monotonic()
            self.pool.retry(None)
            self.pool.lend(rank, take_seat, lambda _, seat=seat: seat)  # type: ignore[misc]

    def free(self) -> list[int]:
        """Those who can take an item now, the least busy first."""
        if not self._begun and self._first_ready is not None:
            # Else the first to start could finish a small job alone.
            waited = time.monotonic() - self._first_ready > self._sync.timeout
            everyone = len(self.ready) == len(self._devices)
            self._begun = everyone or (waited and self._sync.method == "gossip")
        load = self.pool.load
        free = [rank for rank in self.ready if load[rank] < _DEPTH and self._begun]
        return sorted(free, key=load.__getitem__)

    def lend(self, rank: int, order_of: Any) -> Any:
        """Have a worker obey the ``Order`` for the next waiting item, which is returned."""
        if not self.pool.load[rank]:
            self._heard_at[rank] = time.monotonic()
        return self.pool.lend(rank, obey, order_of).item

    def answers(self) -> list[tuple[int, Any, Outcome, Any]]:
        """Wait a little. Each answer is a rank, an item, its outcome and maybe weights."""
        answers = []
        for lease, value in self.pool.answers(min(self._sync.timeout / 4, 1)):
            self._heard_at[lease.rank] = time.monotonic()
            if value is None:
                self.ready = sorted([*self.ready, lease.rank], key=self.seats.__getitem__)
                self._first_ready = self._first_ready or time.monotonic()
            else:
                outcome, weights = value
                answers.append((lease.rank, lease.item, outcome, weights))
                if lease.item is not None:
                    self._item_seconds[lease.rank], self._losses = outcome.seconds, 0
        self._end_the_silent()
        return answers

    def _end_the_silent(self) -> None:
        usual = max(self._sync.timeout, _PATIENCE * max(self._item_seconds.values(), default=0))
        for rank in self.pool.load:
            # Starting, and the first item, take imports and maybe compilation.
            begun = self._item_seconds and rank in self.ready
            limit = usual if begun else _PATIENCE * max(self._sync.timeout, Sync().timeout)
            if time.monotonic() - self._heard_at[rank] > limit:
                self._team.end(rank, f"it was silent for {limit:.0f} s; sync.timeout sets that")

    def _lose(self, rank: int) -> None:
        if self._sync.method == "allreduce":
            raise HubbubError(LOST)
        del self.seats[rank]
        self.ready = [other for other in self.ready if other != rank]
        self._losses += 1
        if self._losses > _MOST_LOSSES_IN_A_ROW + len(self._devices):
            raise HubbubError(
                f"{self._losses} workers in a row were lost: try fewer with --workers, or smaller "
                "batches"
            )
