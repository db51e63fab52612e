"""The Ray actor that is one worker. Tasks have one thread, and pings and messages another."""

import os
import queue
import socket
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import psutil
import ray

import hubbub
from hubbub.runtime.team import Answer, Worker
from hubbub.runtime.wire import Message, decode, encode

Method = TypeVar("Method")
Change = tuple[int, Any]
"""A rank and its actor, or None if it has left."""

_MOST_UNDELIVERED = 8  # messages to one peer


def _concurrent(**options: Any) -> Callable[[Method], Method]:
    return ray.method(concurrency_group="post", **options)


class _Worker(Worker):
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.actors: dict[int, Any] = {}
        self.undecoded: dict[str, Message] = {}
        self.values: dict[str, Any] = {}
        self.mailbox: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
        self._undelivered: defaultdict[int, list[Any]] = defaultdict(list)
        self._sent = 0

    def newest(self, name: str) -> Any:
        if name in self.undecoded:
            self.values[name] = decode(self.undecoded.pop(name))
        return self.values[name]

    def peers(self) -> list[int]:
        return sorted(self.actors)

    def send(self, rank: int, message: Any) -> bool:
        if (actor := self.actors.get(rank)) is None:
            return False
        if len(pending := self._undelivered[rank]) >= _MOST_UNDELIVERED:
            pending[:] = ray.wait(pending, num_returns=len(pending), timeout=0)[1]
        if len(pending) >= _MOST_UNDELIVERED:
            return False
        self._sent += 1
        pending.append(actor.deliver.remote(self.rank, self._sent, encode(message)))
        return True

    def receive(self, timeout: float = 0.0) -> tuple[int, Any] | None:
        try:
            sender, message = self.mailbox.get(timeout > 0, timeout)
        except queue.Empty:
            return None
        return sender, decode(message)


class Actor:
    def __init__(self, rank: int) -> None:
        self._worker, self._delivered = _Worker(rank), Counter[int]()
        self._changes, self._changed = 0, threading.Condition()
        # Else torch.distributed goes by the host's name, which often stands for loopback.
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address == ray.util.get_node_ip_address() for each in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)

    def run(
        self, ticket: int, changes: int, work: Message, names: list[str], *values: Message
    ) -> Message:
        """Run a task, once this worker has been told of ``changes`` changes to the team."""
        worker = self._worker
        for name, value in zip(names, values, strict=True):
            worker.values.pop(name, None)
            worker.undecoded[name] = value
        with self._changed:
            self._changed.wait_for(lambda: self._changes >= changes)
        try:
            task, argument = decode(work)
            return encode(Answer(ticket, task(worker, argument)))
        except Exception as error:
            return encode(Answer.of_failure(ticket, error, worker.rank))

    @_concurrent()
    def greet(self) -> tuple[str, str]:
        return hubbub.__version__, socket.gethostname()

    @_concurrent()
    def free_address(self) -> str:
        host = ray.util.get_node_ip_address()
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
            return f"{f'[{host}]' if ':' in host else host}:{probe.getsockname()[1]}"

    @_concurrent()
    def gpus(self) -> tuple[str, list[str]]:
        """Its node, and the GPUs that Ray has given it."""
        return ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids()))

    @_concurrent()
    def see_gpus(self, ids: list[str]) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids)

    @_concurrent()
    def update_peers(self, changes: list[Change], count: int) -> None:
        known = self._worker.actors | dict(changes) | {self._worker.rank: None}
        self._worker.actors = {rank: actor for rank, actor in known.items() if actor is not None}
        with self._changed:
            self._changes = count
            self._changed.notify()

    @_concurrent(max_task_retries=-1)
    def deliver(self, sender: int, number: int, message: Message) -> None:
        """Queue a peer's message. One that is sent again after a network break counts once."""
        if number > self._delivered[sender]:
            self._delivered[sender] = number
            self._worker.mailbox.put((sender, message))
