"""The interface of a team of workers, which each back end implements."""

import math
import pickle
import time
import traceback
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from hubbub.base import activity
from hubbub.runtime.faults import Faults


class Worker(ABC):
    """What a task sees of the worker that runs it."""

    rank: int

    @abstractmethod
    def newest(self, name: str) -> Any:
        """The newest value published under ``name`` to have arrived here."""

    @abstractmethod
    def peers(self) -> list[int]:
        """The ranks of the other workers."""

    @abstractmethod
    def send(self, rank: int, message: Any) -> bool:
        """Post to a peer's mailbox without waiting. False if it is full or the peer is gone."""

    @abstractmethod
    def receive(self, timeout: float = 0.0) -> tuple[int, Any] | None:
        """The sender and the oldest message in this worker's mailbox, if one comes in time."""


Task = Callable[[Worker, Any], Any]


@dataclass(frozen=True)
class Answer:
    """A task's result, or the exception that it raised."""

    ticket: int
    value: Any = None
    error: Exception | None = None

    @classmethod
    def of_failure(cls, ticket: int, error: Exception, rank: int) -> Self:
        """The answer for a task that raised, with its traceback, in a form that unpickles."""
        trace = "".join(traceback.format_exception(error))
        try:
            error = pickle.loads(cloudpickle.dumps(error))
        except Exception:
            error = RuntimeError(repr(error))
        error.add_note(f"In worker {rank}:\n{trace}")
        return cls(ticket, error=error)


@dataclass(frozen=True)
class Departure:
    """A worker is gone, and its unanswered tasks with it."""

    rank: int
    cause: str
    node_lost: bool = False
    """Whether its whole machine went, which says nothing against the task in hand."""


News = tuple[int | None, Answer | Departure | None]
"""A rank and its event, which is None for a sign of life. Without a rank, a call of ``wake``."""


class Team(ABC):
    """Workers that run tasks in the order given. One thread drives it; any may ``wake`` it.

    A worker that owes an answer is pinged, and is ended if it stays silent. So a task may take any
    time, and a frozen worker is still noticed.
    """

    remote = False
    """Whether messages may cross a network."""
    label = ""
    """Goes before a rank in the record of who is busy, since two teams may work together."""

    def __init__(self, faults: Faults | None) -> None:
        self.faults = faults or Faults()
        self.owed: Counter[int] = Counter()
        """How many answers each worker owes."""
        self._last_seen: dict[int, float] = {}
        self._pinged_at: dict[int, float] = {}
        self._proven: set[int] = set()
        self._watched_at = -math.inf

    @property
    @abstractmethod
    def ranks(self) -> list[int]:
        """The workers that can be given tasks. A rank is never used twice."""

    @property
    def size(self) -> int:
        """The number of workers, including any that wait for a place."""
        return len(self.ranks)

    def is_near(self, rank: int) -> bool:
        """Whether a worker shares this process's cores."""
        return True

    @abstractmethod
    def add(self) -> int:
        """Ask for one more worker. It is among the ranks once it has a place."""

    @abstractmethod
    def end(self, rank: int, cause: str) -> None:
        """End a worker, whatever it is doing. Its departure is reported with this cause."""

    @abstractmethod
    def rendezvous(self) -> str:
        """A fresh address at which the workers can form one ``torch.distributed`` group."""

    @abstractmethod
    def publish(self, name: str, value: Any) -> None:
        """Let every task submitted from now on see this value, or a newer one."""

    def submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None:
        """Have a worker run ``task(worker, argument)``. Its answer carries ``ticket``."""
        self._submit(rank, ticket, task, argument)
        if not self.owed[rank]:
            self._last_seen[rank] = time.monotonic()
        self.owed[rank] += 1
        activity.busy[f"{self.label}{rank}"] = True

    def events(self, timeout: float = math.inf) -> list[Answer | Departure]:
        """Wait until something happens, the time is up, or ``wake`` is called."""
        deadline, beat = time.monotonic() + timeout, min(self.faults.timeout / 4, 1)
        while True:
            with activity.waiting():
                news = self._poll(min(max(deadline - time.monotonic(), 0), beat))
            for rank, event in news:
                if rank is not None:
                    self._record(rank, event)
            self._watch(beat)
            events = [event for _, event in news if event]
            if events or (None, None) in news or time.monotonic() >= deadline:
                return events

    @abstractmethod
    def wake(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """End every worker, whatever it is doing."""

    @abstractmethod
    def _submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None: ...

    @abstractmethod
    def _ping(self, rank: int) -> None:
        """Ask for a sign of life, which a worker gives even in the middle of a task."""

    @abstractmethod
    def _poll(self, timeout: float) -> list[News]: ...

    def _record(self, rank: int, event: Answer | Departure | None) -> None:
        self._last_seen[rank] = time.monotonic()
        self._pinged_at.pop(rank, None)
        if isinstance(event, Answer):
            self.owed[rank] -= 1
            self._proven.add(rank)
            activity.busy[f"{self.label}{rank}"] = self.owed[rank] > 0
        elif event:
            del self.owed[rank]
            activity.busy.pop(f"{self.label}{rank}", None)
            activity.lost.append(f"{self.label}{rank}")

    def _watch(self, beat: float) -> None:
        if (now := time.monotonic()) - self._watched_at < beat / 4:
            return
        self._watched_at = now
        for rank in +self.owed:
            limit = self.faults.timeout if rank in self._proven else self.faults.starting_timeout
            if now - self._pinged_at.get(rank, now) > limit:
                self.end(rank, f"it was silent for {limit:g} s, which faults.timeout sets")
            elif rank not in self._pinged_at and now - self._last_seen[rank] > beat:
                self._pinged_at[rank] = now
                self._ping(rank)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for rank in self.ranks:
            activity.busy.pop(f"{self.label}{rank}", None)
        self.close()
