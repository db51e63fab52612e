"""Kaldi's primitives (tokens, numbers, vectors), binary or text, over a byte stream."""

import codecs
import gzip
import os
import re
import stat
import struct
import zlib
from contextlib import suppress
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError

_LARGEST_VALUE = 1 << 31  # bytes
_LOOKAHEAD, _CHUNK = 1 << 14, 1 << 22
_LONGEST_TOKEN = 4096
_TOKEN = re.compile(rb"\s*(\S*)[ \t]?")
_GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile


class Stream:
    """A buffered reader whose errors name the file, the key and the offset.

    Memory grows only as bytes really arrive, so a header that claims an absurd size ends in
    an error and not in an allocation.
    """

    def __init__(self, file: IO[bytes] | gzip.GzipFile, name: str, size: int | None = None) -> None:
        self._file, self._name = file, name
        self._buffer, self._position, self._buffer_offset = memoryview(b""), 0, 0
        self.size = size
        """The size in bytes of a plain file, else None."""
        self.key: str | None = None
        self.binary = False

    @classmethod
    def opening(cls, file: Any, name: str, offset: int = 0) -> Self:
        """A stream over a buffered file, which may be gzipped."""
        size = None
        if file.peek(2)[:2] == b"\x1f\x8b":
            file = gzip.GzipFile(fileobj=file)
        else:
            with suppress(OSError):
                status = os.fstat(file.fileno())
                size = status.st_size if stat.S_ISREG(status.st_mode) and not file.tell() else None
        stream = cls(file, name, size)
        stream.seek(offset)
        if not offset and stream.peek(3).tobytes() == codecs.BOM_UTF8:
            stream.take(3)
        return stream

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._position

    def seek(self, offset: int) -> None:
        if 0 <= offset - self._buffer_offset <= len(self._buffer):
            self._position = offset - self._buffer_offset
            return
        self._buffer, self._position, self._buffer_offset = memoryview(b""), 0, offset
        try:
            self._file.seek(offset)
        except (*_GZIP_ERRORS, OSError) as error:
            raise self.error(f"this place cannot be reached ({error})") from None

    def error(self, cause: str, cure: str = "write the file again") -> HubbubError:
        key = f", key '{self.key[:200]}'" if self.key else ""
        return HubbubError(f"{self._name}{key}, byte {self.offset}: {cause}: {cure}")

    def truncated(self) -> HubbubError:
        return self.error("the file ends in the middle of an entry", "copy or write it again")

    def peek(self, size: int) -> memoryview:
        """The next ``size`` bytes, or fewer at the end, left unread."""
        missing = self._position + size - len(self._buffer)
        if missing > 0:
            if size > _LARGEST_VALUE:
                raise self.error("an entry is larger than 2 GiB", "check the file, or split it")
            parts: list[bytes | memoryview] = [self._buffer[self._position :]]
            try:
                while missing > 0 and (part := self._file.read(min(missing + _LOOKAHEAD, _CHUNK))):
                    parts.append(part)
                    missing -= len(part)
            except _GZIP_ERRORS as error:
                raise self.error(f"the gzip data is damaged ({error})") from None
            if len(parts) > 1:
                self._buffer_offset += self._position
                self._buffer, self._position = memoryview(b"".join(parts)), 0
        return self._buffer[self._position : self._position + size]

    def take(self, size: int) -> memoryview:
        self.check_room(size)
        data = self._buffer[self._position : self._position + size]
        if len(data) < size and len(data := self.peek(size)) < size:
            raise self.truncated()
        self._position += size
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def array(self, dtype: DTypeLike, count: int) -> Array:
        size, held = count * np.dtype(dtype).itemsize, len(self._buffer) - self._position
        if self.size is None or size <= held:
            return np.frombuffer(self.take(size), dtype).copy()
        self.check_room(size)
        values = np.empty(size, np.uint8)  # read in place, which spares two copies
        values.data[:held] = self._buffer[self._position :]
        if self._file.readinto(values.data[held:]) < size - held:  # type: ignore[union-attr]
            raise self.truncated()
        self._buffer, self._position, self._buffer_offset = memoryview(b""), 0, self.offset + size
        return values.view(dtype)

    def check_shape(self, height: int, width: int) -> None:
        if height < 0 or width < 0:
            raise self.error(f"a matrix cannot be {height} by {width}")

    def check_room(self, size: int) -> None:
        if size < 0:
            raise self.error(f"found a negative size, {size}")
        if size > _LARGEST_VALUE:
            raise self.error(f"an entry claims {size} bytes", "check the file: the limit is 2 GiB")
        if self.size is not None and self.offset + size > self.size:
            cause = f"the file ends in the middle of an entry, which needs {size} more bytes"
            raise self.error(cause, "copy or write it again")

    def line(self) -> bytes:
        """The rest of the line, which may be the file's last and lack its end."""
        return self.until(b"\n", or_end=True)

    def until(self, mark: bytes, or_end: bool = False) -> bytes:
        """The bytes before ``mark``, which is read too."""
        size = 256
        while (end := (window := bytes(self.peek(size))).find(mark)) < 0:
            if len(window) < size:
                if not or_end:
                    raise self.truncated()
                self._position += len(window)
                return window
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

    def next_token(self) -> str:
        """The next word, left unread."""
        match = _TOKEN.match(self.peek(_LONGEST_TOKEN))
        return match[1].decode(errors="replace") if match else ""

    def expect(self, *wanted: str) -> str:
        token = self.token()
        if not token:
            raise self.truncated()
        if token not in wanted:
            raise self.error(f"expected {' or '.join(wanted)} and found {token[:40]!r}")
        return token

    def numbers(self, text: bytes | str, dtype: DTypeLike) -> Array:
        try:
            with np.errstate(over="ignore"):
                return np.array(text.split(), dtype)
        except (ValueError, OverflowError) as error:
            raise self.error(f"expected numbers ({str(error)[:100]})") from None

    def _scalar(self, dtype: DTypeLike, layouts: dict[int, str]) -> Any:
        if not self.binary:
            if not (token := self.token()):
                raise self.truncated()
            return self.numbers(token.encode(), dtype)[0].item()
        size = self.take(1)[0]
        if size not in layouts:
            raise self.error(f"expected a number and found the size byte {size}")
        return struct.unpack(layouts[size], self.take(size))[0]

    def integer(self) -> int:
        return self._scalar(np.int32, {4: "<i"})

    def real(self) -> float:
        return self._scalar(np.float64, {4: "<f", 8: "<d"})

    def integers(self) -> Array:
        """Read a packed vector of integers, as models hold them."""
        if self.binary:
            return self.array("<i4", self.integer())
        self.expect("[")
        return self.numbers(self.until(b"]"), np.int32)

    def reals(self, text_type: str = "f4") -> Array:
        if self.binary:
            dtype = "<f4" if self.expect("FV", "DV") == "FV" else "<f8"
            return self.array(dtype, self.integer())
        self.expect("[")
        return self.numbers(self.until(b"]"), text_type)
