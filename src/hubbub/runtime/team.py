"""The interface of a team of workers, which each back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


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


@dataclass(frozen=True)
class Departure:
    """A worker is gone, and its unanswered tasks with it."""

    rank: int
    cause: str


class Team(ABC):
    """Workers that run tasks in the order given. One thread drives it; any may ``wake`` it."""

    @property
    @abstractmethod
    def ranks(self) -> list[int]:
        """The living workers. A rank is never used twice."""

    @abstractmethod
    def add(self) -> int:
        """Start one more worker, which can be given tasks at once."""

    @abstractmethod
    def end(self, rank: int, cause: str) -> None:
        """End a worker, whatever it is doing. Its departure is reported with this cause."""

    @abstractmethod
    def rendezvous(self) -> str:
        """A fresh address at which the workers can form one ``torch.distributed`` group."""

    @abstractmethod
    def publish(self, name: str, value: Any) -> None:
        """Let every task submitted from now on see this value, or a newer one."""

    @abstractmethod
    def submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None:
        """Have a worker run ``task(worker, argument)``. Its answer carries ``ticket``."""

    @abstractmethod
    def events(self, timeout: float | None = None) -> list[Answer | Departure]:
        """Wait until something happens, the time is up, or ``wake`` is called."""

    @abstractmethod
    def wake(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """End every worker, whatever it is doing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
