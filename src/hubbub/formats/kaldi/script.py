"""Script files, whose lines say where each key's value is."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.text import composed, decoded_lines
from hubbub.formats.corpora.utterance import locate
from hubbub.formats.kaldi.places import Origin, name_of, open_bytes, open_stream
from hubbub.formats.kaldi.stream import Stream
from hubbub.formats.pipes import Command

Value = TypeVar("Value")

_LOCATION = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[([^\[\]]*)\])?", re.S)
_RANGE = re.compile(r"(?:(\d{1,10}):(\d{1,10})|:?)(?:,(?:(\d{1,10}):(\d{1,10})|:?))?")
_SPARE_ROWS = 3  # Kaldi forgives a range that ends this far past its matrix


@dataclass(frozen=True)
class Entry:
    key: str
    origin: Origin
    offset: int = 0
    bounds: tuple[int | None, ...] = ()
    """The first and last row, and column."""

    def read(self, read: Callable[[Stream], Value]) -> Value:
        with open_stream(self.origin, self.offset) as stream:
            return self.read_from(stream, read)

    def read_from(self, stream: Stream, read: Callable[[Stream], Value]) -> Value:
        stream.key = self.key
        stream.detect_binary()
        value: Any = read(stream)
        if not self.bounds:
            return value
        if not isinstance(value, np.ndarray) or value.ndim != 2:
            raise stream.error("only a matrix has a range", "take it out of the script file")
        parts = []
        for axis, spare in enumerate((_SPARE_ROWS, 0)):
            first, last = self.bounds[2 * axis : 2 * axis + 2]
            size = value.shape[axis]
            if first is not None and last is not None:
                if not (first <= last < size + spare and first < size):
                    cause = f"the range {first}:{last} is outside a matrix of {value.shape}"
                    raise stream.error(cause, "mend the script file")
                last += 1
            parts.append(slice(first, last))
        return value[tuple(parts)].copy()  # type: ignore[return-value]


def script_lines(origin: Origin) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place."""
    with open_bytes(origin, typed=True) as file:
        for number, line in decoded_lines(file, name_of(origin)):
            if line := line.strip():
                yield f"{name_of(origin)}:{number}", line


def folder_of(origin: Origin) -> Path:
    return origin.parent if isinstance(origin, Path) else Path()


class Locator:
    """Finds a script's files from the current folder, as Kaldi does, or else beside the script."""

    def __init__(self, script: Origin) -> None:
        self._folder = folder_of(script)
        self._last = "", Path()

    def __call__(self, name: str) -> Path:
        if name != self._last[0]:
            self._last = name, locate(name, Path(), self._folder)
        return self._last[1]


def entry_of(where: str, line: str, locator: Locator) -> Entry:
    first, *rest = line.split(maxsplit=1)
    key, location = composed(first), _LOCATION.fullmatch("".join(rest))
    if not location or not location[1]:
        raise HubbubError(f"{where}: '{key[:80]}' has no place: write 'key file:offset'")
    name, offset, part = location.groups()
    bounds: tuple[int | None, ...] = ()
    if part is not None:
        if not (found := _RANGE.fullmatch(part.replace(" ", ""))):
            raise HubbubError(f"{where}: [{part[:80]}] is no range: write [0:99] or [0:99,0:12]")
        bounds = tuple(None if edge is None else int(edge) for edge in found.groups())
    if name.rstrip().endswith("|"):
        return Entry(key, Command.from_data(name.rstrip(), f"{where}: '{key}'"), 0, bounds)
    return Entry(key, locator(name), int(offset or 0), bounds)


def entries(script: Origin) -> Iterator[Entry]:
    locator = Locator(script)
    return (entry_of(where, line, locator) for where, line in script_lines(script))


class Script(Collection[str]):
    """A script file whose entries are read in any order."""

    def __init__(self, path: Path) -> None:
        self._entries: dict[str, Entry] = {}
        for entry in entries(path):
            if self._entries.setdefault(entry.key, entry) is not entry:
                raise HubbubError(f"{path} has the id '{entry.key}' twice: keep one of them")

    def read(self, key: str, read: Callable[[Stream], Value]) -> Value:
        return self._entries[key].read(read)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
