"""Kaldi tables: archives of keyed values, and script files that point into them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.foreign import check_ending
from hubbub.base.text import composed
from hubbub.formats.kaldi.places import Specifier, open_output, open_stream, origins
from hubbub.formats.kaldi.script import Entry, entries
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream

Value = TypeVar("Value")
Tables = StrPath | Sequence[StrPath]


def specifiers(tables: Tables) -> list[Specifier]:
    several = isinstance(tables, Sequence) and not isinstance(tables, str)
    return list(map(Specifier.of, tables if several else [tables]))  # type: ignore[arg-type]


def read_table(tables: Tables, read: Callable[[Stream], Value]) -> Iterator[tuple[str, Value]]:
    """Stream the entries of specifiers or paths, each through ``read``."""
    for specifier in specifiers(tables):
        for origin in origins(specifier.rest):
            if specifier.lists:
                yield from read_entries(entries(origin), read)
            else:
                with open_stream(origin, typed=True) as stream:
                    yield from read_archive(stream, read)


def read_archive(stream: Stream, read: Callable[[Stream], Value]) -> Iterator[tuple[str, Value]]:
    """Stream an archive's entries. A bare value, with no key before it, gets the key ''."""
    if (head := bytes(stream.peek(16))).startswith(b"\0B") or head.split()[:1] == [b"["]:
        stream.detect_binary()
        yield "", read(stream)
    while key := stream.token():
        stream.key = key = composed(key)
        if not key.isprintable():
            stream.key = None
            raise stream.error("this is not a key of a Kaldi archive", "check the path")
        stream.detect_binary()
        yield key, read(stream)


def read_entries(
    found: Iterable[Entry], read: Callable[[Stream], Value]
) -> Iterator[tuple[str, Value]]:
    """Stream a script's entries. An archive stays open between them, which a gzipped one needs."""
    for origin, run in groupby(found, lambda entry: entry.origin):
        if not isinstance(origin, Path) or not origin.is_file():
            yield from ((entry.key, entry.read(read)) for entry in run)
            continue
        with open_stream(origin) as stream:
            for entry in run:
                stream.key = entry.key
                stream.seek(entry.offset)
                yield entry.key, entry.read_from(stream, read)


def read_keyed(tables: Tables, read: Callable[[Stream], Value]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for key, value in read_table(tables, read):
        if key in found:
            raise HubbubError(f"{tables} has the key '{key}' twice: keep one of them")
        found[key] = value
    return found


@contextmanager
def table_writer(
    table: StrPath, write: Callable[[Sink, Value], None]
) -> Iterator[Callable[[str, Value], None]]:
    """Yield ``add(key, value)``. A plain ``.txt`` is text, and an ``.scp`` gets an ``.ark``."""
    archive, script, binary = _outputs(table)
    if not str(archive).startswith("|"):
        check_ending(Path(archive), (".ark", ".scp", ".txt", ".gz", ".mat"))
    with ExitStack() as stack:
        listing = stack.enter_context(open_output(script)) if script else None
        file, position = stack.enter_context(open_output(archive)), 0

        def add(key: str, value: Value) -> None:
            nonlocal position
            if key.split() != [key] or not key.isprintable():
                raise HubbubError(f"{key!r} cannot be a key in {table}: use no spaces")
            sink = Sink(binary).put(key)
            if listing:
                listing.write(f"{key} {archive}:{position + len(sink.data)}\n".encode())
            write(sink, value)
            file.write(sink.data)
            position += len(sink.data)

        yield add


def _outputs(table: StrPath) -> tuple[StrPath, StrPath | None, bool]:
    specifier = Specifier.of(table)
    options, rest = specifier.options, specifier.rest
    if not options:
        if specifier.lists:
            return Path(rest).resolve().with_suffix(".ark"), rest, True
        return rest, None, not str(rest).removesuffix(".gz").endswith(".txt")
    if "scp" not in options and "ark" in options:
        return rest, None, "t" not in options
    archive, _, script = str(rest).partition(",")
    in_order = "ark" in options and options.index("ark") < options.index("scp")
    if not (in_order and script) or archive == "-" or archive[:1] == "|" or archive.endswith(".gz"):
        raise HubbubError(
            f"{table}: a script file needs a plain archive: write ark,scp:A.ark,A.scp"
        )
    return archive, script, "t" not in options
