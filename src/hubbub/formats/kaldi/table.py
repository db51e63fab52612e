"""Kaldi tables: archives of keyed values, and script files that point into them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from hubbub.base.errors import HubbubError
from hubbub.base.text import lines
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
        location = _LOCATION.fullmatch("".join(rest))
        if not rest or location is None or line.endswith("|"):
            raise HubbubError(
                f"{path}:{number}: expected 'key file:offset', and commands in data files are "
                "not run: write the data to an archive"
            )
        archive = Path(location[1])
        if not archive.exists() and (path.parent / archive).exists():
            archive = path.parent / archive
        with open_stream(archive, int(location[2] or 0)) as stream:
            stream.key = key
            stream.detect_binary()
            yield key, read(stream)
