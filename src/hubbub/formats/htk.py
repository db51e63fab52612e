"""HTK's feature files, plain or compressed and in either byte order, and its script files."""

import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.formats.kaldi.places import open_bytes
from hubbub.formats.kaldi.script import Locator

_ENTRY = re.compile(r"(?:([^=]*)=)?(.+?)(?:\[(\d{1,10}), ?(\d{1,10})\])?(?:\{([^{}]*)\})?", re.S)
_HEADER, _COMPRESSED, _CHECKSUM = 12, 0x400, 0x1000
_OF_INTEGERS = {0: "a waveform", 5: "integer reflection coefficients", 10: "discrete symbols"}
_LAST_KIND = 12


@dataclass(frozen=True)
class HtkEntry:
    key: str
    path: Path
    span: tuple[int, int] | None = None
    """The first frame, and one past the last."""

    @classmethod
    def of(cls, where: str, line: str, locator: Locator) -> "HtkEntry":
        """Parse ``name=file[first,last]``, of which only the file is needed."""
        match = _ENTRY.fullmatch(line)
        assert match is not None
        name, file, first, last, weight = match.groups()
        if weight is not None and weight.strip() not in ("1", "1.", "1.0"):
            raise HubbubError(f"{where}: weights such as {{{weight}}} are not used: take them out")
        span = None if first is None else (int(first), int(last) + 1)
        entry = cls(name or file, locator(file), span)
        if name and not entry.is_there:  # the = may be part of a path
            whole = cls(f"{name}={file}", locator(f"{name}={file}"), span)
            return whole if whole.is_there else entry
        return entry

    @property
    def is_there(self) -> bool:
        return os.path.isfile(self.path)  # noqa: PTH113 - which bears names that are too long

    def read(self, margin: int = 0) -> tuple[Array, int, int]:
        """Rows with up to ``margin`` real neighbours on each side, and where its own lie."""
        with open_bytes(self.path) as file:
            return read_htk(file, f"{self.path}, key '{self.key}'", self.span, margin)


def read_htk(
    file: IO[bytes], origin: str, span: tuple[int, int] | None = None, margin: int = 0
) -> tuple[Array, int, int]:
    order, frames, size, kind = _header(file, origin)
    if kind & 0x3F in _OF_INTEGERS:
        raise HubbubError(f"{origin}: this holds {_OF_INTEGERS[kind & 0x3F]}: name features")
    start, end = span or (0, frames)
    if span and not start < end <= frames:
        raise HubbubError(f"{origin}: [{start},{end - 1}] is outside its {frames} frames: mend it")
    first, last = max(start - margin, 0), min(end + margin, frames)
    coding = np.frombuffer(file.read(4 * size), f"{order}f4") if kind & _COMPRESSED else None
    file.seek(first * size, 1)
    values = np.frombuffer(
        file.read((last - first) * size), order + ("f4" if coding is None else "i2")
    )
    rows = values.reshape(-1, size // values.itemsize).astype(np.float32)
    if coding is not None:
        scale, offset = coding.reshape(2, -1)
        with np.errstate(all="ignore"):
            rows = (rows + offset) / scale
    return rows, start - first, end - first


def _header(file: IO[bytes], origin: str) -> tuple[str, int, int, int]:
    """Byte order, frames, frame size and kind. The order is that which fits the file's size."""
    length, _, head = file.seek(0, 2), file.seek(0), file.read(_HEADER)
    claims = []
    for order in "><" if len(head) == _HEADER else "":
        frames, period, size, kind = struct.unpack(f"{order}iihH", head)
        short = kind & _COMPRESSED or kind & 0x3F in _OF_INTEGERS
        extra = 4 if kind & _COMPRESSED else 0  # the rows that a scale and an offset take
        if frames < extra or min(period, size) <= 0 or size % (2 if short else 4):
            continue
        if kind & 0x3F <= _LAST_KIND:
            claims.append(_HEADER + frames * size)
            if length - claims[-1] in (0, 2 * bool(kind & _CHECKSUM)):
                return order, frames - extra, size, kind
    if claims:
        raise HubbubError(
            f"{origin}, byte {length}: the file ends here, and its header needs {min(claims)} "
            "bytes: copy or write it again"
        )
    raise HubbubError(f"{origin}, byte 0: this is not an HTK feature file: check the script file")
