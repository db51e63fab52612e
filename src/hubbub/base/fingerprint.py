"""Short hashes by which a later command notices that its inputs have changed."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from hubbub.base.guard import protect

_VERSION = "2:"
_HEAD, _BLOCK, _STRIDE = 1 << 16, 1 << 12, 1 << 15  # bytes; the stride is a second of 16 kHz WAV
_MOST_BLOCKS = 1 << 13
_REDIRECTION, _WORD = re.compile(r">+\s*\S+"), re.compile(r"""[^\s|;&()<"'=]+""")


class Fingerprint(str):
    """A versioned hash of ``parts``. ``version_1`` computes what older runs stored in its place."""

    _version_1: Callable[[], str]

    def __new__(cls, parts: Iterable[object], version_1: Callable[[], str]) -> Self:
        self = super().__new__(cls, _VERSION + digest(parts))
        self._version_1 = version_1
        return self

    def matches(self, stored: object) -> bool:
        return stored == (self if str(stored).startswith(_VERSION) else self._version_1())


def digest(parts: Iterable[object], length: int = 16) -> str:
    """A hash of bytes as they are, and of other values by their ``repr``.

    A class's name is in its ``repr``, so give only built-in types.
    """
    found = hashlib.sha256()
    for part in parts:
        raw = isinstance(part, bytes | memoryview)
        found.update(part if raw else repr(part).encode(errors="replace"))  # type: ignore[arg-type]
    return found.hexdigest()[:length]


def sampled(path: Path) -> bytes:
    """A file's size, start and end, and blocks evenly through it. Its name does not count."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                size = path.stat().st_size
                starts = range(_HEAD, size, max(_STRIDE, size // _MOST_BLOCKS))
                blocks = (os.pread(file.fileno(), _BLOCK, at) for at in starts)
                end = os.pread(file.fileno(), _BLOCK, max(size - _BLOCK, 0))
                return b"".join([file.read(_HEAD), *blocks, end, b"%d" % size])
    return b""


def whole(path: Path) -> bytes:
    """A hash of every byte of a file."""
    protect(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def head(path: Path, size: int) -> bytes:
    """A file's first ``size`` bytes and its length: all that version 1 saw of it."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(size) + b"%d" % path.stat().st_size
    return b""


def words_in(command: str) -> list[str]:
    """The words of a shell command that may name files that it reads."""
    return _WORD.findall(_REDIRECTION.sub(" ", command))
