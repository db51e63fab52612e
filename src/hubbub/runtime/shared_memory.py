"""Messages between the processes of one machine, in shared memory that cannot leak.

A message is an unnamed segment, written once by one process. Only its descriptor travels through
a socket, so no lock is needed and a killed sender leaves no half of a message. The system frees
it when its last holder closes it or dies.
"""

import errno
import mmap
import os
import pickle
import socket
import struct
import tempfile
import time
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

_ALIGNMENT, _PATIENCE = 64, 6000
_SIZE = struct.Struct("<q")


def pack(value: Any) -> int:
    """The descriptor of a new segment: a table of sizes, the pickle, then the bytes of arrays."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(cloudpickle.dumps(value, 5, buffers.append))]
    parts += [buffer.raw() for buffer in buffers]
    sizes = [len(part) for part in parts]
    descriptor = _new_segment()
    try:
        with open(descriptor, "wb", closefd=False) as segment:
            segment.write(struct.pack(f"<{len(sizes) + 1}q", len(sizes), *sizes))
            for start, part in zip(_starts(sizes), parts, strict=True):
                segment.write(bytes(start - segment.tell()))
                segment.write(part)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def unpack(descriptor: int, *, shared: bool = False) -> Any:
    """Read the value in a segment, and close its descriptor.

    With ``shared``, arrays stay in the segment until written to, so all readers use one copy.
    That holds a descriptor for as long as they live, which messages cannot afford.
    """
    with open(descriptor, "rb", buffering=0) as segment:
        if shared:
            content = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
        else:  # reading spares the page faults of a mapping
            content, done = np.empty(os.fstat(descriptor).st_size, np.uint8).data, 0
            while done < len(content):
                done += os.preadv(segment.fileno(), [content[done:]], done)
    (count,) = _SIZE.unpack_from(content)
    sizes = list(struct.unpack_from(f"<{count}q", content, _SIZE.size))
    parts = [content[at : at + size] for at, size in zip(_starts(sizes), sizes, strict=True)]
    return pickle.loads(parts[0], buffers=parts[1:])


def post(channel: socket.socket, value: Any, attached: int | None = None) -> None:
    """Send a value, and with it maybe another descriptor."""
    descriptor = pack(value)
    try:
        for left in reversed(range(_PATIENCE if channel.getblocking() else 1)):
            try:
                socket.send_fds(
                    channel, [b"."], [descriptor, *([] if attached is None else [attached])]
                )
                return
            except OSError as error:
                # A user may have only so many in flight. They drain as the receivers read.
                if error.errno != errno.ETOOMANYREFS or not left:
                    raise
                time.sleep(0.02)
    finally:
        os.close(descriptor)


def collect(channel: socket.socket) -> list[int]:
    """The descriptors of the next posting; none once the other end has closed."""
    try:
        return socket.recv_fds(channel, 1, 2)[1]
    except ConnectionError:
        return []


def _starts(sizes: list[int]) -> list[int]:
    starts = [_SIZE.size * (len(sizes) + 1)]
    for size, _ in pairwise(sizes):
        starts.append(-(-(starts[-1] + size) // _ALIGNMENT) * _ALIGNMENT)
    return starts


def _new_segment() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("hubbub")
    with tempfile.TemporaryFile() as file:  # macOS: a file with no name, kept in the page cache
        return os.dup(file.fileno())
