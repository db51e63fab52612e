"""Where Kaldi's data come from and go: files, gzip, standard streams, commands and shards."""

import glob
import gzip
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file
from hubbub.base.guard import protect
from hubbub.formats.kaldi.stream import Stream
from hubbub.formats.pipes import Command

Origin = Path | Command | None
"""A file, a command, or None for the standard stream."""

_OPTIONS = {"ark", "scp", "b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg", "f", "nf"}
_SPECIFIER = re.compile(r"([a-z]+(?:, ?[a-z]+)*):(.*)", re.S)


@dataclass(frozen=True)
class Specifier:
    options: tuple[str, ...]
    """Kaldi's options, such as ``ark`` and ``t``. Empty for a plain path."""
    rest: StrPath

    @classmethod
    def of(cls, table: StrPath) -> "Specifier":
        """Parse a specifier. A ``Path`` is only ever a file."""
        match = _SPECIFIER.fullmatch(table) if isinstance(table, str) else None
        options = tuple(match[1].replace(" ", "").split(",")) if match else ()
        if not match or not {"ark", "scp", "htk"}.intersection(options):
            return cls((), table)
        if unknown := set(options) - _OPTIONS - {"htk"}:
            raise HubbubError(f"{table}: Kaldi has no option '{min(unknown)}': write ark: or scp:")
        return cls(options, match[2].strip())

    @property
    def lists(self) -> bool:
        """Whether it is a script file, when it is read."""
        if self.options:
            return "ark" not in self.options
        return str(self.rest).removesuffix(".gz").lower().endswith((".scp", ".list", ".lst"))


def origins(place: StrPath) -> list[Origin]:
    """The files or the pipe that ``place`` names. ``lat.*.gz`` gives them in numerical order."""
    if not isinstance(place, str):
        return [Path(place)]
    if place == "-":
        return [None]
    if place.rstrip().endswith("|"):
        return [Command(place.rstrip()[:-1].strip())]
    if Path(place).exists() or not set(place) & set("*?["):
        return [Path(place)]
    if not (found := glob.glob(place)):  # noqa: PTH207
        raise HubbubError(f"no file matches {place}: check the pattern")
    return [
        Path(n) for n in sorted(found, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(20), n))
    ]


@contextmanager
def open_bytes(origin: Origin, typed: bool = False) -> Iterator[IO[bytes]]:
    """Open an origin for reading. A command that the user ``typed`` may read standard input."""
    if origin is None:
        yield sys.stdin.buffer
    elif isinstance(origin, Command):
        with origin.output(None if typed else subprocess.DEVNULL) as output:
            yield output
    else:
        protect(origin)
        try:
            file = origin.open("rb")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise HubbubError(f"{origin}: {cause}: check the path") from None
        with file:
            yield file


def name_of(origin: Origin) -> str:
    return "standard input" if origin is None else str(origin)


@contextmanager
def open_stream(origin: Origin, offset: int = 0, *, typed: bool = False) -> Iterator[Stream]:
    """Open a plain or gzipped origin, at an offset into the plain bytes."""
    with open_bytes(origin, typed) as file:
        yield Stream.opening(file, name_of(origin), offset)


@contextmanager
def open_object(place: StrPath) -> Iterator[Stream]:
    """Open a file that holds one value, such as a model."""
    origin, *others = origins(place)
    if others:
        raise HubbubError(f"{place} matches several files: name one")
    with open_stream(origin, typed=True) as stream:
        stream.detect_binary()
        yield stream


@contextmanager
def open_output(place: StrPath) -> Iterator[IO[bytes]]:
    """Open a file, a pipe or standard output for writing. A file appears only once it is whole."""
    with ExitStack() as stack:
        if place == "-":
            stack.callback(sys.stdout.buffer.flush)
            yield sys.stdout.buffer
        elif isinstance(place, str) and place.startswith("|"):
            yield stack.enter_context(Command(place[1:].strip()).input())
        elif str(place).endswith(".gz"):
            file = stack.enter_context(atomic_file(Path(place)))
            yield cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0)))
        else:
            yield stack.enter_context(atomic_file(Path(place)))
