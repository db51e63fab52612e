"""A team of processes on this machine."""

import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from hubbub.runtime import shared_memory
from hubbub.runtime.faults import Faults
from hubbub.runtime.team import Departure, News, Task, Team

_BYTES_PER_WORKER = 600 << 20
_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OPEN_FILES = 10_000  # macOS allows little more
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_LOOPBACK = dict.fromkeys(
    ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if sys.platform == "darwin" else "lo"
)
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from hubbub.runtime.local_worker import serve; "
    "serve(*map(int, sys.argv[1].split(',')))"
)


def usable_cores() -> int:
    """The cores that this process may use, within a container's or a job's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for folder in _cgroups(""):
        with suppress(OSError, ValueError):
            quota, period = (folder / "cpu.max").read_text().split()
            cores = min(cores or 1, round(int(quota) / int(period)))
    return max(cores or 1, 1)


def usable_bytes() -> int:
    """The memory that is free, within a container's or a job's limit. Page cache counts as free."""
    free = psutil.virtual_memory().available
    for controller, limit, used in (
        ("", "memory.max", "anon"),
        ("memory", "memory.limit_in_bytes", "total_rss"),  # version 1 of cgroups
    ):
        for folder in _cgroups(controller):
            with suppress(OSError, ValueError, KeyError):
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free = min(free, int((folder / limit).read_text()) - int(usage[used]))
    return free


def _cgroups(controller: str) -> list[Path]:
    """This process's group and those above it. Slurm and systemd may limit any of them."""
    own = Path()
    with suppress(OSError, ValueError):
        for _, controllers, path in (
            line.split(":", 2) for line in _OWN_CGROUPS.read_text().split()
        ):
            own = Path(path.lstrip("/")) if controller in controllers.split(",") else own
    return [_CGROUP / controller / each for each in (own, *own.parents)]


def default_workers() -> int:
    """One a core, as far as memory allows."""
    return max(1, min(usable_cores(), usable_bytes() // _BYTES_PER_WORKER - 1))


@dataclass
class _Member:
    process: subprocess.Popen[bytes]
    control: socket.socket
    mailbox: socket.socket
    """The end that peers write to."""
    behind: set[str] = field(default_factory=set)
    """Names whose newest value this worker has not been sent."""
    ended_because: str | None = None


class LocalTeam(Team):
    def __init__(self, workers: int, faults: Faults | None = None) -> None:
        super().__init__(faults)
        self._members: dict[int, _Member] = {}
        self._published: dict[str, int] = {}
        self._next_rank = 0
        self._meeting_places = ExitStack()
        self._selector = selectors.DefaultSelector()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        _allow_many_files()
        try:
            # The first workers inherit each other's mailboxes. Sent through sockets, so many
            # descriptors would be in flight at once that Linux refuses an ordinary user.
            with ExitStack() as stack:
                pairs = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in range(workers)]
                for _, its_own in pairs:
                    stack.enter_context(its_own)
                for pair in pairs:
                    self._start(*pair, [mailbox.fileno() for mailbox, _ in pairs])
        except BaseException:
            self.close()
            raise

    @property
    def ranks(self) -> list[int]:
        return list(self._members)

    def add(self) -> int:
        mailbox, its_mailbox = socket.socketpair(type=socket.SOCK_DGRAM)
        rank = self._start(mailbox, its_mailbox, [])
        for other, member in self._members.items():
            if other != rank:
                _tell(member, ("peer", rank), mailbox.fileno())
                _tell(self._members[rank], ("peer", other), member.mailbox.fileno())
        return rank

    def _start(self, mailbox: socket.socket, its_mailbox: socket.socket, peers: list[int]) -> int:
        """``peers`` are the descriptors of mailboxes, by rank."""
        rank = self._next_rank
        self._next_rank += 1
        control, its_control = socket.socketpair()
        with its_control, its_mailbox:
            ends = its_control.fileno(), its_mailbox.fileno(), *peers
            numbers = ",".join(map(str, (rank, *ends)))
            process = subprocess.Popen(
                [sys.executable, "-c", _START, numbers, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=ends,
                env=os.environ | _ONE_THREAD | _LOOPBACK,
                process_group=0,  # Ctrl-C reaches only the parent, which then ends the workers
            )
        self._members[rank] = _Member(process, control, mailbox, set(self._published))
        self._selector.register(control, selectors.EVENT_READ, rank)
        return rank

    def end(self, rank: int, cause: str) -> None:
        self._members[rank].ended_because = cause
        self._members[rank].process.kill()

    def rendezvous(self) -> str:
        # A file, because torch's TCP store listens on every interface.
        folder = self._meeting_places.enter_context(tempfile.TemporaryDirectory(prefix="hubbub"))
        return f"file://{folder}/rendezvous"

    def publish(self, name: str, value: Any) -> None:
        # Values go out with the next task, so a stalled worker holds no pile of old ones.
        old, self._published[name] = self._published.get(name), shared_memory.pack(value)
        if old is not None:
            os.close(old)
        for member in self._members.values():
            member.behind.add(name)

    def _submit(self, rank: int, ticket: int, task: Task, argument: Any) -> None:
        member = self._members[rank]
        while member.behind:
            name = member.behind.pop()
            _tell(member, ("value", name), self._published[name])
        work = shared_memory.pack((task, argument))
        try:
            _tell(member, ("task", ticket), work)
        finally:
            os.close(work)

    def _ping(self, rank: int) -> None:
        _tell(self._members[rank], ("ping", None))

    def _poll(self, timeout: float) -> list[News]:
        news: list[News] = []
        for ready, _ in self._selector.select(timeout):
            if (rank := ready.data) is None:
                self._alarm.recv(4096)
                news.append((None, None))
            elif descriptors := shared_memory.collect(self._members[rank].control):
                news.append((rank, shared_memory.unpack(descriptors[0])))
            else:
                given, status = self._members[rank].ended_because, self._remove(rank)
                news.append((rank, Departure(rank, given or _cause(status))))
                for member in self._members.values():
                    _tell(member, ("gone", rank))
        return news

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._bell.send(b".")

    def close(self) -> None:
        for member in self._members.values():
            member.process.kill()
        for rank in self.ranks:
            self._remove(rank)
        while self._published:
            os.close(self._published.popitem()[1])
        self._meeting_places.close()
        self._selector.close()
        self._alarm.close()
        self._bell.close()

    def _remove(self, rank: int) -> int:
        member = self._members.pop(rank)
        self._selector.unregister(member.control)
        member.control.close()
        member.mailbox.close()
        return member.process.wait()


def _allow_many_files() -> None:
    """Each message is a descriptor, and the usual soft limit is 1024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := min(hard, _OPEN_FILES) if hard >= 0 else _OPEN_FILES):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _tell(member: _Member, order: tuple[str, object], attached: int | None = None) -> None:
    with suppress(ConnectionError):  # ``events`` reports the departure
        shared_memory.post(member.control, order, attached)


def _cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return "it was killed, perhaps for want of memory"
    return f"it ended with status {status}" if status >= 0 else f"it got signal {-status}"
