"""Kaldi's primitives (tokens, numbers, vectors), binary or text, over a byte stream."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError

_CHUNK = 1 << 20
_LONGEST_TOKEN = 4096
_TOKEN = re.compile(rb"\s*(\S*)[ \t]?")


class Stream:
    """A buffered reader whose errors name the file, the key and the offset.

    Memory grows only as bytes really arrive, so a header that claims an absurd size ends in
    an error and not in an allocation.
    """

    def __init__(self, file: IO[bytes] | gzip.GzipFile, name: str, offset: int = 0) -> None:
        self._file, self._name = file, name
        self._buffer, self._position, self._buffer_offset = memoryview(b""), 0, offset
        self.key: str | None = None
        self.binary = False

    def error(self, cause: str, cure: str = "write the file again") -> HubbubError:
        key = f", key '{self.key}'" if self.key else ""
        offset = self._buffer_offset + self._position
        return HubbubError(f"{self._name}{key}, byte {offset}: {cause}: {cure}")

    def truncated(self) -> HubbubError:
        return self.error("the file ends in the middle of an entry", "copy or write it again")

    def peek(self, size: int) -> memoryview:
        """The next ``size`` bytes, or fewer at the end, left unread."""
        missing = self._position + size - len(self._buffer)
        if missing > 0:
            parts: list[bytes | memoryview] = [self._buffer[self._position :]]
            try:
                while missing > 0 and (part := self._file.read(_CHUNK)):
                    parts.append(part)
                    missing -= len(part)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(f"the gzip data is damaged ({error})") from None
            if len(parts) > 1:
                self._buffer_offset += self._position
                self._buffer, self._position = memoryview(b"".join(parts)), 0
        return self._buffer[self._position : self._position + size]

    def take(self, size: int) -> memoryview:
        if size < 0:
            raise self.error(f"found a negative size, {size}")
        data = self._buffer[self._position : self._position + size]
        if len(data) < size and len(data := self.peek(size)) < size:
            raise self.truncated()
        self._position += size
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def array(self, dtype: DTypeLike, count: int) -> Array:
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype).copy()

    def until(self, mark: bytes) -> bytes:
        """The bytes before ``mark``, which is read too."""
        size = 256
        while (end := (window := bytes(self.peek(size))).find(mark)) < 0:
            if len(window) < size:
                raise self.truncated()
            size *= 4
        self._position += end + len(mark)
        return window[:end]

    def detect_binary(self) -> None:
        """Read the two bytes with which a binary object starts, if they are there."""
        self.binary = self.peek(2).tobytes() == b"\0B"
        self._position += 2 * self.binary

    def token(self) -> str:
        """The next word, or '' at the end of the file. One space after it is read too."""
        window = self.peek(_LONGEST_TOKEN)
        match = _TOKEN.match(window)
        assert match is not None
        if match.end(1) == _LONGEST_TOKEN:
            raise self.error("this is not a Kaldi file", "check the path")
        self._position += match.end()
        return match[1].decode(errors="backslashreplace")

    def expect(self, *wanted: str) -> str:
        token = self.token()
        if not token:
            raise self.truncated()
        if token not in wanted:
            raise self.error(f"expected {' or '.join(wanted)} and found {token[:40]!r}")
        return token

    def numbers(self, text: bytes | str, dtype: DTypeLike) -> Array:
        try:
            return np.array(text.split(), dtype)
        except (ValueError, OverflowError) as error:
            raise self.error(f"expected numbers ({error})") from None

    def _scalar(self, dtype: DTypeLike, layouts: dict[int, str]) -> Any:
        if not self.binary:
            if not (token := self.token()):
                raise self.truncated()
            return self.numbers(token, dtype)[0].item()
        size = self.take(1)[0]
        if size not in layouts:
            raise self.error(f"expected a number and found the size byte {size}")
        return struct.unpack(layouts[size], self.take(size))[0]

    def integer(self) -> int:
        return self._scalar(np.int32, {4: "<i"})

    def real(self) -> float:
        return self._scalar(np.float64, {4: "<f", 8: "<d"})

    def integers(self) -> Array:
        """A packed vector, as models hold them."""
        if self.binary:
            return self.array("<i4", self.integer())
        self.expect("[")
        return self.numbers(self.until(b"]"), np.int32)

    def reals(self) -> Array:
        if self.binary:
            dtype = "<f4" if self.expect("FV", "DV") == "FV" else "<f8"
            return self.array(dtype, self.integer())
        self.expect("[")
        return self.numbers(self.until(b"]"), np.float32)


@contextmanager
def open_stream(path: Path, offset: int = 0) -> Iterator[Stream]:
    """Open a file, plain or gzipped, at an offset into its plain bytes."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise HubbubError(f"{path}: {error.strerror}: check the path") from None
    with file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        if offset:
            source.seek(offset)
        yield Stream(source, str(path), offset)
