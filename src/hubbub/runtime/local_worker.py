"""The program that each process of a local team runs."""

import os
import queue
import select
import socket
import threading
import traceback
from typing import Any

from hubbub.base.heap import release_holes
from hubbub.runtime import shared_memory
from hubbub.runtime.team import Answer, Worker

_IDLE_SECONDS = 3


class _LocalWorker(Worker):
    def __init__(self, rank: int, control: socket.socket, mailbox: socket.socket) -> None:
        self.rank, self._control, self._mailbox = rank, control, mailbox
        self._tasks: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        self._peers: dict[int, socket.socket] = {}
        self._undecoded: dict[str, int] = {}
        self._values: dict[str, Any] = {}
        self._swapping = threading.Lock()

    def newest(self, name: str) -> Any:
        with self._swapping:
            descriptor = self._undecoded.pop(name, None)
        if descriptor is not None:
            self._values[name] = shared_memory.unpack(descriptor, shared=True)
        return self._values[name]

    def peers(self) -> list[int]:
        return sorted(self._peers)

    def send(self, rank: int, message: Any) -> bool:
        try:
            shared_memory.post(self._peers[rank], (self.rank, message))
        except (KeyError, OSError):
            return False
        return True

    def receive(self, timeout: float = 0.0) -> tuple[int, Any] | None:
        if not select.select([self._mailbox], [], [], timeout)[0]:
            return None
        descriptors = shared_memory.collect(self._mailbox)
        return shared_memory.unpack(descriptors[0]) if descriptors else None

    def read_commands(self) -> None:
        """Handle commands until the parent is gone, and then exit, even in mid-task."""
        try:
            while descriptors := shared_memory.collect(self._control):
                command, subject = shared_memory.unpack(descriptors[0])
                self._handle(command, subject, descriptors[-1])
        except ConnectionError:
            pass
        except Exception:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _handle(self, command: str, subject: Any, attached: int) -> None:
        if command == "task":
            self._tasks.put((subject, attached))
        elif command == "value":
            with self._swapping:
                if subject in self._undecoded:
                    os.close(self._undecoded[subject])
                self._undecoded[subject] = attached
        elif command == "ping":
            shared_memory.post(self._control, None)
        elif command == "peer":
            self.meet(subject, attached)
        else:
            self._peers.pop(subject).close()

    def meet(self, rank: int, descriptor: int) -> None:
        peer = socket.socket(fileno=descriptor)
        peer.setblocking(False)
        self._peers[rank] = peer

    def work(self) -> None:
        while True:
            try:
                ticket, descriptor = self._tasks.get(timeout=_IDLE_SECONDS)
            except queue.Empty:  # the trainer may need the memory meanwhile
                release_holes(0)
                ticket, descriptor = self._tasks.get()
            for outdated in list(self._undecoded):  # frees it, even if no task asks for the new one
                self._values.pop(outdated, None)
            try:
                task, argument = shared_memory.unpack(descriptor)
                shared_memory.post(self._control, Answer(ticket, task(self, argument)))
            except Exception as error:
                shared_memory.post(self._control, Answer.of_failure(ticket, error, self.rank))


def serve(rank: int, control: int, mailbox: int, *peers: int) -> None:
    os.dup2(2, 1)  # standard output is for results alone
    worker = _LocalWorker(rank, socket.socket(fileno=control), socket.socket(fileno=mailbox))
    for other, descriptor in enumerate(peers):
        os.close(descriptor) if other == rank else worker.meet(other, descriptor)
    threading.Thread(target=worker.read_commands, daemon=True).start()
    try:
        worker.work()
    except ConnectionError:
        os._exit(0)
