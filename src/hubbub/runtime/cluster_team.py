"""A team of Ray actors. Ray places them, carries their messages and says when they are lost."""

import queue
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray

import hubbub
from hubbub.base.errors import HubbubError
from hubbub.runtime.cluster import Cluster
from hubbub.runtime.cluster_worker import Actor, Change
from hubbub.runtime.faults import Faults, WorkersLost
from hubbub.runtime.team import Departure, News, Task, Team
from hubbub.runtime.wire import WorkerCache, decode, encode

_SECONDS_BETWEEN_LOOKS = 2.0
_UNREACHABLE, _NODE_GONE = "its node cannot be reached", "its node is gone"
# Ray would restart an actor without its state and unannounced, so a lost one is replaced instead.
_Remote: Any = ray.remote(concurrency_groups={"post": 1}, scheduling_strategy="SPREAD")(Actor)


@dataclass
class _Member:
    actor: Any
    host: str | None = None
    """The actor's host, known once Ray has placed it."""
    behind: set[str] = field(default_factory=set)
    """Names whose newest value this worker has not been sent."""
    cache: WorkerCache = field(default_factory=WorkerCache)


class ClusterTeam(Team):
    remote = True

    def __init__(self, cluster: Cluster, workers: int | None, gpus: bool, faults: Faults) -> None:
        """Each worker gets a CPU, or a GPU. Without a number, the team takes all that come."""
        super().__init__(faults)
        self._cluster, self._gpus, self._grows = cluster, gpus, not workers
        self._members: dict[int, _Member] = {}
        self._published: dict[str, Any] = {}
        self._callbacks: queue.SimpleQueue[Callable[[], list[News]]] = queue.SimpleQueue()
        self._next_rank = self._changes = 0
        self._looked_at, self._host = time.monotonic(), socket.gethostname()
        try:
            capacity = cluster.wait_for_capacity(gpus)
            for _ in range(workers or capacity):
                self.add()
            self._gather(min(workers or capacity, capacity))
        except BaseException:
            self.close()
            raise

    @property
    def ranks(self) -> list[int]:
        return [rank for rank, member in self._members.items() if member.host is not None]

    @property
    def size(self) -> int:
        return len(self._members)

    def is_near(self, rank: int) -> bool:
        return self._members[rank].host == self._host

    def add(self) -> int:
        rank = self._next_rank
        self._next_rank += 1
        actor = _Remote.options(num_cpus=int(not self._gpus), num_gpus=int(self._gpus)).remote(rank)
        self._members[rank] = _Member(actor, behind=set(self._published))
        self._expect(rank, actor.greet.remote(), partial(self._register, rank))
        return rank

    def end(self, rank: int, cause: str) -> None:
        self._callbacks.put(partial(self._remove, rank, cause))

    def rendezvous(self) -> str:
        """A ``torch.distributed`` address on the first worker, which must be torch's rank 0."""
        try:
            if self._gpus:
                self._share_gpus()
            asked = self._members[self.ranks[0]].actor.free_address.remote()
            return f"tcp://{ray.get(asked, timeout=self.faults.timeout)}"
        except (IndexError, ray.exceptions.RayError) as error:
            raise WorkersLost(f"all-reduce cannot begin ({_cause(error)}): run again") from None

    def publish(self, name: str, value: Any) -> None:
        # A node fetches a stored object once, and only when one of its tasks names it.
        self._published[name] = ray.put(encode(value))
        for member in self._members.values():
            member.behind.add(name)

    def wake(self) -> None:
        self._callbacks.put(lambda: [(None, None)])

    def close(self) -> None:
        while self._members:
            ray.kill(self._members.popitem()[1].actor)
        self._published.clear()

    def _share_gpus(self) -> None:
        """NCCL's ranks on a node must see each other's GPUs. A worker's own stays its first."""
        actors, timeout = [self._members[rank].actor for rank in self.ranks], self.faults.timeout
        found, told = ray.get([actor.gpus.remote() for actor in actors], timeout=timeout), []
        for actor, (node, own) in zip(actors, found, strict=True):
            near = [each for other, ids in found if other == node for each in ids]
            told.append(actor.see_gpus.remote([*dict.fromkeys(own + near)]))
        ray.get(told, timeout=timeout)

    def _submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None:
        member = self._members[rank]
        work, names = encode((task, argument), member.cache), sorted(member.behind)
        values = (self._published[name] for name in names)
        answer = member.actor.run.remote(ticket, self._changes, work, names, *values)
        member.behind.clear()
        self._expect(rank, answer, lambda message: [(rank, decode(message))])

    def _ping(self, rank: int) -> None:
        self._expect(rank, self._members[rank].actor.greet.remote(), lambda _: [(rank, None)])

    def _poll(self, timeout: float) -> list[News]:
        if self._grows and time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            self._looked_at = time.monotonic()
            for _ in range(self._cluster.capacity(self._gpus) - self.size):
                self.add()
        news: list[News] = []
        with suppress(queue.Empty):
            news += self._callbacks.get(timeout=timeout)()
            while True:
                news += self._callbacks.get_nowait()()
        return news

    def _expect(self, rank: int, reference: Any, then: Callable[[Any], list[News]]) -> None:
        def arrived(future: Any) -> list[News]:
            if error := future.exception():
                return self._remove(rank, _cause(error))
            return then(future.result()) if rank in self._members else []

        # The callback's hold on the reference keeps Ray from dropping the answer.
        reference.future().add_done_callback(
            lambda future, _=reference: self._callbacks.put(partial(arrived, future))
        )

    def _gather(self, count: int) -> None:
        """Wait for the first worker, and then not too long for the others."""
        deadline, cause = time.monotonic() + self.faults.starting_timeout, "the cluster is busy"
        while len(self.ranks) < min(count, self.size) and time.monotonic() < deadline:
            for event in self.events(0.5):
                assert isinstance(event, Departure)
                cause = event.cause
            if self.ranks:
                deadline = min(deadline, time.monotonic() + self.faults.timeout)
        if not self.ranks:
            raise WorkersLost(
                f"no worker could start ({cause}): see 'ray status', and check that every node "
                "has Hubbub"
            )
        for _ in range(self._next_rank - self.size):
            self.add()

    def _register(self, rank: int, greeting: tuple[str, str]) -> list[News]:
        version, host = greeting
        if version != hubbub.__version__:
            raise HubbubError(
                f"a node has Hubbub {version} and this machine {hubbub.__version__}: install the "
                "same on all"
            )
        newcomer = self._members[rank]
        self._announce((rank, newcomer.actor))
        others = [(other, self._members[other].actor) for other in self.ranks]
        newcomer.host = host
        self._expect(rank, newcomer.actor.update_peers.remote(others, self._changes), lambda _: [])
        return [(None, None)]

    def _remove(self, rank: int, cause: str) -> list[News]:
        if (member := self._members.pop(rank, None)) is None:
            return []
        ray.kill(member.actor)
        self._announce((rank, None))
        return [(rank, Departure(rank, cause, node_lost=cause in (_UNREACHABLE, _NODE_GONE)))]

    def _announce(self, change: Change) -> None:
        self._changes += 1
        for rank in self.ranks:
            told = self._members[rank].actor.update_peers.remote([change], self._changes)
            self._expect(rank, told, lambda _: [])


def _cause(error: BaseException) -> str:
    text = str(error).strip()
    if isinstance(error, ray.exceptions.ActorUnavailableError):
        return _UNREACHABLE
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory"
    if isinstance(error, ray.exceptions.ActorDiedError) and "Traceback" not in text:
        return _NODE_GONE if "node has died" in text else "its process ended"
    return text.rpartition("\n")[2].strip() or type(error).__name__
