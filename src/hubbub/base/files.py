"""Writes that happen whole or not at all, and the version stamp of stored formats."""

import atexit
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from hubbub.base.errors import Damaged, HubbubError
from hubbub.base.guard import check_output

StrPath: TypeAlias = str | os.PathLike[str]

_UNSAFE = re.compile(r'^\.|[\x00-\x1f%/\\:*?"<>|]')


def paths(places: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(places)] if isinstance(places, str | os.PathLike) else list(map(Path, places))


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hubbub")
    return Path(os.path.expanduser(os.environ.get("HUBBUB_CACHE") or usual))  # noqa: PTH111


def file_for(folder: Path, key: str, suffix: str) -> Path:
    """The path for ``key``, always inside ``folder`` and unique. Slashes make subfolders."""

    def safe(part: str) -> str:
        name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", part) or "%"
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]
        return name if len(name.encode()) < 200 else f"{name[:40]}%-{digest}"

    *parents, name = map(safe, key.split("/", 8))
    return folder.joinpath(*parents, name + suffix)


def rereadable(path: Path) -> Path:
    """The path itself or, for a pipe, a copy of what it holds that lasts as long as the process."""
    if not path.is_fifo():
        return path
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="hubbub-"), ignore_errors=True)
    with path.open("rb") as source, (copy := Path(folder, path.name)).open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HubbubError(f"{folder} is there already: name a new or empty folder")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces ``path`` only if the block succeeds."""
    if path.is_dir():
        raise HubbubError(f"{path} is a folder: name a file to write")
    if path.exists() and not path.is_file():  # /dev/stdout, or a named pipe
        with path.open("wb") as stream:
            yield stream
        return
    check_output(path)
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    partial = real.with_name(f".{real.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_output(path)  # it may have been read meanwhile
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces ``path`` only if the block succeeds."""
    check_output(path)
    path = path.resolve()
    partial, old = (path.with_name(f".{path.name}.{end}") for end in ("partial", "old"))
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():  # a rename, so that a kill leaves no half of it
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    check_output(path)
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, error) from error


def read_json_lines(path: Path) -> Iterator[Any]:
    """The records of a JSON-lines log, without any half line left by a kill or a full disk."""
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            yield json.loads(line)


def damaged(path: Path, cause: object) -> Damaged:
    return Damaged(f"{path} is missing or damaged ({cause}): restore it, or train again")


def stamp(kind: str, version: int) -> dict[str, Any]:
    return {"format": kind, "version": version}


def check_stamp(path: Path, header: object, kind: str, version: int) -> None:
    """Refuse a file of another kind, or one written in a newer version of its format."""
    if not isinstance(header, Mapping) or header.get("format") != kind:
        raise Damaged(f"{path} is not a {kind} file: check the path")
    found = header.get("version")
    if not isinstance(found, int) or found > version:
        raise HubbubError(
            f"{path} has format version {found}, and this Hubbub reads up to {version}: "
            "upgrade Hubbub"
        )
