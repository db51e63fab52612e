"""The guard that keeps an output from replacing an input.

Readers tell it of the user's files, and writers ask it. It lasts for one command or public call.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from hubbub.base.errors import HubbubError


class Inputs:
    """Files are known by device and inode, so that links and other spellings make no difference."""

    def __init__(self) -> None:
        self.paths: dict[Path, None] = {}
        self._unseen: list[Path] = []  # are looked at only once an output turns out to exist
        self._by_inode: dict[tuple[int, int], Path] = {}
        self.replaceable: set[Path] = set()

    def add(self, paths: Iterable[Path]) -> None:
        new = [path for path in paths if path not in self.paths]
        self.paths |= dict.fromkeys(new)
        self._unseen += new

    def find(self, file: os.stat_result) -> Path | None:
        while self._unseen:
            with suppress(OSError, ValueError):
                own = (path := self._unseen.pop()).stat()
                self._by_inode[own.st_dev, own.st_ino] = path
        with suppress(KeyError, OSError):  # a deleted file's inode may have been given to another
            if os.path.samestat((path := self._by_inode[file.st_dev, file.st_ino]).stat(), file):
                return path
        return None


_current: ContextVar[Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def guarded() -> Iterator[Inputs]:
    """Also a decorator. Within another such block, it joins that."""
    token = _current.set(inputs := _current.get() or Inputs())
    try:
        yield inputs
    finally:
        _current.reset(token)


def protect(*paths: Path) -> None:
    if inputs := _current.get():
        inputs.add(paths)


def may_replace(path: Path) -> None:
    """Exempt a file that the command is meant to update, such as a run's own settings."""
    if inputs := _current.get():
        inputs.replaceable.add(path.resolve())


def check_output(path: Path) -> None:
    """Refuse to replace a file that is an input, or a folder that holds one."""
    if not (inputs := _current.get()) or not path.exists() or path.resolve() in inputs.replaceable:
        return
    if path.is_file() and (found := inputs.find(path.stat())):
        alias = "" if found == path else f" ({found})"
        raise HubbubError(f"{path} is an input{alias}, and would be replaced: name another output")
    for parent, _, names in os.walk(path):
        for name in names:
            if found := inputs.find(Path(parent, name).lstat()):
                raise HubbubError(
                    f"{path} holds the input {found}, and would be replaced: name another output"
                )
