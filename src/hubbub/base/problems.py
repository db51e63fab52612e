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
    """Raises, unless problems are being collected. The caller then passes over the faulty part."""
    if (found := _findings.get()) is None:
        raise HubbubError(message) from None
    found.errors.append(message)


def remark(message: str) -> None:
    """Worth knowing, and no obstacle."""
    if (found := _findings.get()) is None:
        log.warning("%s", message)
    else:
        found.remarks.append(message)


@contextmanager
def tolerated() -> Iterator[None]:
    """A refusal within the block counts as a complaint."""
    try:
        yield
    except HubbubError as error:
        complain(str(error))
