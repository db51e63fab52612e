"""What is wrong with the user's files: refused at the first, or listed in one pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log


@dataclass
class Findings:
    errors: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


_findings: ContextVar[Findings | None] = ContextVar("findings", default=None)


@contextmanager
def collecting() -> Iterator[Findings]:
    token = _findings.set(found := Findings())
    try:
        yield found
    finally:
        _findings.reset(token)


def complain(message: str) -> None:
    """Raise, or record the error within ``collecting``. The caller then skips the faulty part."""
    if (found := _findings.get()) is None:
        raise HubbubError(message) from None
    found.errors.append(message)


def remark(message: str) -> None:
    """Log a warning, or record it within ``collecting``."""
    if (found := _findings.get()) is None:
        log.warning("%s", message)
    else:
        found.remarks.append(message)


@contextmanager
def tolerated() -> Iterator[None]:
    """Pass a ``HubbubError`` raised within the block to ``complain``."""
    try:
        yield
    except HubbubError as error:
        complain(str(error))
