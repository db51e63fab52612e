"""Shell commands in the place of files. Those that a data file names run only if allowed."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from hubbub.base.errors import HubbubError

_allowed = False


@contextmanager
def allowing_pipes() -> Iterator[None]:
    """Within this, commands in script files such as ``wav.scp`` are run, by the shell."""
    global _allowed
    before, _allowed = _allowed, True
    try:
        yield
    finally:
        _allowed = before


@dataclass(frozen=True)
class Command:
    text: str

    @classmethod
    def from_data(cls, text: str, where: str) -> "Command":
        if not _allowed:
            raise HubbubError(
                f"{where} is a command, and commands in data files are not run: if you trust the "
                "file, add --allow-pipes"
            )
        return cls(text.removesuffix("|").strip())

    def __str__(self) -> str:
        return f"'{self.text}'"

    @contextmanager
    def output(self, stdin: int | None = subprocess.DEVNULL) -> Iterator[IO[bytes]]:
        with self._running(stdin, subprocess.PIPE) as process:
            assert process.stdout
            yield process.stdout
            while process.stdout.read(1 << 20):  # or it would die of a broken pipe
                pass

    @contextmanager
    def input(self) -> Iterator[IO[bytes]]:
        with self._running(subprocess.PIPE, None) as process:
            assert process.stdin
            try:
                yield process.stdin
                process.stdin.close()
            except BrokenPipeError:
                with suppress(BrokenPipeError):
                    process.stdin.close()
                process.wait()
                raise HubbubError(f"the command {self} stopped reading: mend it") from None

    @contextmanager
    def _running(self, stdin: int | None, stdout: int | None) -> Iterator[subprocess.Popen[bytes]]:
        # With pipefail, a failure early in a pipeline cannot pass for a short table.
        shell = ["bash", "-o", "pipefail", "-c", self.text.replace("\0", "")]
        with subprocess.Popen(shell, stdin=stdin, stdout=stdout) as process:
            try:
                yield process
            except BaseException as error:
                if isinstance(error, HubbubError):  # the command's failure may be its cause
                    with suppress(subprocess.TimeoutExpired):
                        self._check(process.wait(0.2))
                process.kill()
                raise
        self._check(process.returncode)

    def _check(self, status: int) -> None:
        if status:
            raise HubbubError(f"the command {self} failed with status {status}: mend it")
