"""The gossip protocol: exchanges between pairs of replicas, in which neither side ever waits.

An exchange is one message each way. Whoever holds both applies them, to the replica as it is by
then. The slower side moves further, so that the replicas' mean, weighted by their paces, is kept.
docs/gossip.md has the argument.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from hubbub.base.arrays import Array

Exchange = Literal["parameters", "gradients", "both"]


class Post(Protocol):
    """Messages between two workers stay in order. Neither call waits."""

    def send(self, rank: int, message: Any) -> bool: ...

    def receive(self) -> tuple[int, Any] | None: ...


class Gossiper(Protocol):
    """The replica that is spoken for."""

    @property
    def pace(self) -> float:
        """How fast it makes progress, in any positive unit that all share."""

    def parameters(self) -> Array:
        """A flat copy."""

    def gradient(self) -> Array | None:
        """A flat copy of the newest, if there is one."""

    def move(self, change: Array) -> None:
        """Add to the parameters."""

    def receive_gradient(self, gradient: Array) -> None:
        """Average a partner's gradient into the next step's."""


@dataclass(frozen=True)
class _Message:
    generation: int
    share: float
    """How far toward the partner the writer is willing to move, if they are as fast."""
    pace: float
    parameters: Array | None
    gradient: Array | None


class Gossip:
    """One replica's side. Messages of another ``generation`` of replicas are ignored."""

    def __init__(
        self,
        post: Post,
        replica: Gossiper,
        exchange: Exchange,
        rng: np.random.Generator,
        generation: int = 0,
    ) -> None:
        self._post, self._replica, self._exchange = post, replica, exchange
        self._rng, self._generation = rng, generation
        self._sent: dict[int, _Message] = {}
        self._received: defaultdict[int, deque[_Message]] = defaultdict(deque)
        self.exchanges = 0

    def begin(self, partners: Collection[int]) -> None:
        """Write to a random partner that owes no answer, if there is one."""
        if free := [rank for rank in partners if rank not in self._sent]:
            self._write(free[self._rng.integers(len(free))])

    def attend(self, living: Collection[int]) -> None:
        """Finish or answer what the mailbox holds, and forget those who are gone."""
        while mail := self._post.receive():
            rank, message = mail
            if message.generation == self._generation:
                self._received[rank].append(message)
        for rank, messages in self._received.items():
            # An answer that cannot be posted now is tried again at the next call.
            while messages and (rank in self._sent or self._write(rank)):
                self._settle(self._sent.pop(rank), messages.popleft())
        for rank in {*self._sent, *self._received}.difference(living):
            self._sent.pop(rank, None)
            self._received.pop(rank, None)

    def _write(self, rank: int) -> bool:
        message = _Message(
            self._generation,
            # Several halves, each from the same old copy, would overshoot.
            1 / (2 + len(self._sent)),
            self._replica.pace,
            None if self._exchange == "gradients" else self._replica.parameters(),
            None if self._exchange == "parameters" else self._replica.gradient(),
        )
        if posted := self._post.send(rank, message):
            self._sent[rank] = message
        return posted

    def _settle(self, ours: _Message, theirs: _Message) -> None:
        if ours.parameters is not None and theirs.parameters is not None:
            change = theirs.parameters - ours.parameters
            change *= min(ours.share, theirs.share) * 2 * theirs.pace / (ours.pace + theirs.pace)
            self._replica.move(change)
        if theirs.gradient is not None:
            self._replica.receive_gradient(theirs.gradient)
        self.exchanges += 1
