"""A device that takes no time, and workers that take no CPU, which leave the host's own work."""

import heapq
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from hubbub.runtime.team import Answer, News, Task, Team
from hubbub.runtime.wire import Bf16, WorkerCache, decode, encode
from hubbub.training.compute import Compute
from hubbub.training.feed import _Delivery


@dataclass(frozen=True)
class NoDevice(Compute):
    """Tensors without numbers. What goes up is copied once, as it would be into pinned memory."""

    device: str = "meta"

    def tensor(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else torch.from_numpy(array.copy()).to("meta")


class KnownShapes(TorchDispatchMode):
    """Torch works out a result's shape in Python, far more slowly than it launches a kernel."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Any, Tensor] = {}

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), options: Any = None) -> Any:
        def described(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(map(described, value))
            return (value.shape, value.dtype) if isinstance(value, Tensor) else value

        if op._schema.is_mutable:
            return args[0]
        if op.is_view:
            return op(*args, **options)
        if (key := (op, described((args, *options.values())))) not in self._known:
            self._known[key] = op(*args, **options)
        return torch.empty(self._known[key].shape, dtype=self._known[key].dtype, device="meta")


class EmulatedTeam(Team):
    """Each answers after ``seconds``. Messages are packed as for a cluster, but not sent."""

    remote = True

    def __init__(self, workers: int, seconds: float, minibatches: list[Any]) -> None:
        super().__init__(None)
        self._caches: dict[int, WorkerCache] = defaultdict(WorkerCache)
        self._workers, self._seconds, self._answer = workers, seconds, encode(Bf16(minibatches))
        self._due: list[tuple[float, int, int, int]] = []
        self._version, self._woken = 0, threading.Event()

    @property
    def ranks(self) -> list[int]:
        return [rank for rank in range(self._workers) if rank >= 0]  # as a cluster's team must

    @property
    def size(self) -> int:
        return self._workers

    def is_near(self, rank: int) -> bool:
        return False

    def publish(self, name: str, value: Any) -> None:
        encode(value)
        self._version = value[0] if name == "weights" else self._version

    def wake(self) -> None:
        self._woken.set()

    def _submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None:
        encode((task, argument), self._caches[rank])
        heapq.heappush(self._due, (time.monotonic() + self._seconds, rank, ticket, self._version))

    def _poll(self, timeout: float) -> list[News]:
        soonest = self._due[0][0] - time.monotonic() if self._due else timeout
        news: list[News] = [(None, None)] * self._woken.wait(max(min(timeout, soonest), 0))
        self._woken.clear()
        now = time.monotonic()
        while self._due and self._due[0][0] <= now:
            _, rank, ticket, version = heapq.heappop(self._due)
            delivery = _Delivery(version, decode(self._answer), None, self._seconds)
            news.append((rank, Answer(ticket, delivery)))
        return news

    def _nothing(self, *_: Any) -> Any:
        """These workers neither fail nor meet."""

    add = end = rendezvous = close = _ping = _nothing
