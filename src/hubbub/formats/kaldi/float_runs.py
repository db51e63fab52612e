"""An archive's usual entries, plain matrices of floats, read many at a time and from any thread."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.guard import protect

_RUN_BYTES, _BLOCK_BYTES = 1 << 25, 1 << 22
_HEADER = re.compile(rb"[!-~]+ \0BFM \x04(....)\x04(....)", re.S)


@dataclass(frozen=True)
class FloatRun:
    path: Path
    offset: int
    width: int
    entries: Array
    """(entries, 2): the byte at which each matrix's values start, and its rows."""

    @classmethod
    def at(cls, path: Path, offset: int, width: int) -> "FloatRun | None":
        """The run at ``offset``, up to an entry of another kind or width, or a cut one."""
        protect(path)
        entries, at, columns = [], offset, width.to_bytes(4, "little")
        with path.open("rb", buffering=0) as file:
            descriptor, size = file.fileno(), file.seek(0, os.SEEK_END)
            while at - offset < _RUN_BYTES and (
                head := _HEADER.match(os.pread(descriptor, 256, at))
            ):
                start, rows = at + head.end(), int.from_bytes(head[1], "little")
                at = start + 4 * width * rows
                if head[2] != columns or not start < at <= min(size, start + _RUN_BYTES):
                    break
                entries.append((start, rows))
        return cls(path, offset, width, np.array(entries)) if entries else None

    @property
    def ends(self) -> Array:
        return self.entries[:, 0] + 4 * self.width * self.entries[:, 1]

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Bytes and their entries. One buffer serves for all, and so stays in the cache."""
        starts, ends = self.entries[:, 0], self.ends
        firsts = np.flatnonzero(np.diff(starts // _BLOCK_BYTES, prepend=-1)).tolist()
        spans = list(pairwise([*firsts, len(starts)]))
        buffer = np.empty(max(ends[end - 1] - starts[first] for first, end in spans), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for first, end in spans:
                part = buffer[: ends[end - 1] - starts[first]]
                if os.preadv(file.fileno(), [part.data], starts[first]) < len(part):
                    raise HubbubError(f"{self.path} shrank while it was read: write it first")
                yield part, self.entries[first:end] - [starts[first], 0]
