"""Kaldi tables: archives of keyed values, and script files that point into them."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from hubbub.base.errors import HubbubError
from hubbub.base.text import lines
from hubbub.formats.corpus import keyed_lines
from hubbub.formats.kaldi.stream import Stream, open_stream

Value = TypeVar("Value")

_SPECIFIER = re.compile(r"((?:[a-z]+,)*(?:ark|scp)(?:,[a-z]+)*):(.*)", re.S)
_LOCATION = re.compile(r"(.*?)(?::(\d+))?")


def read_table(table: str | Path, read: Callable[[Stream], Value]) -> Iterator[tuple[str, Value]]:
    """Stream the entries of ``ark:FILE``, ``scp:FILE`` or a plain path, each through ``read``."""
    if match := _SPECIFIER.fullmatch(str(table)):
        path, is_script = Path(match[2]), "scp" in match[1].split(",")
    else:
        path, is_script = Path(table), Path(table).suffix == ".scp"
    return _read_script(path, read) if is_script else _read_archive(path, read)


def _read_archive(path: Path, read: Callable[[Stream], Value]) -> Iterator[tuple[str, Value]]:
    with open_stream(path) as stream:
        while key := stream.token():
            stream.key = key
            stream.detect_binary()
            yield key, read(stream)


def _read_script(path: Path, read: Callable[[Stream], Value]) -> Iterator[tuple[str, Value]]:
    for number, line in lines(path):
        key, *rest = line.split(maxsplit=1)
        yield key, _read_at(path, _location(f"{path}:{number}", "".join(rest)), key, read)


class Script(Collection[str]):
    """A script file, whose entries are read in any order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._locations = {
            key: _location(f"{path}:{number}", rest) for number, key, rest in keyed_lines(path)
        }

    def read(self, key: str, read: Callable[[Stream], Value]) -> Value:
        return _read_at(self._path, self._locations[key], key, read)

    def __contains__(self, key: object) -> bool:
        return key in self._locations

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)


def _location(where: str, text: str) -> tuple[str, int]:
    if not text or text.endswith("|") or not (location := _LOCATION.fullmatch(text)):
        raise HubbubError(
            f"{where}: expected 'key file:offset', and commands in data files are not run: write "
            "the data to an archive"
        )
    return location[1], int(location[2] or 0)


def _read_at(
    script: Path, location: tuple[str, int], key: str, read: Callable[[Stream], Value]
) -> Value:
    archive = Path(location[0])
    if not archive.exists() and (script.parent / archive).exists():
        archive = script.parent / archive
    with open_stream(archive, location[1]) as stream:
        stream.key = key
        stream.detect_binary()
        return read(stream)
