"""What is happening, told through the ``hubbub`` logger and, on a terminal, by progress bars."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hubbub.base import activity

log = logging.getLogger("hubbub")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 30.0


def printable(text: str) -> str:
    """Spell out control characters, so that text from a data file cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            _console.print(f"warning: {message}", style="yellow")
        else:
            _console.print(message)


def show_progress() -> None:
    """Send progress to standard error, as the commands do."""
    if not any(isinstance(handler, _Handler) for handler in log.handlers):
        log.addHandler(_Handler())
    log.setLevel(logging.INFO)


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports work done: a bar on a terminal, else an occasional line."""
    activity.labels.append(label)
    try:
        with _shown(label, total) as advance:
            yield advance
    finally:
        activity.labels.remove(label)


@contextmanager
def _shown(label: str, total: float) -> Iterator[Callable[[float], None]]:
    if log.isEnabledFor(logging.INFO) and _console.is_terminal:
        columns = TextColumn("  {task.description}"), BarColumn(), TaskProgressColumn()
        with Progress(
            *columns,
            TimeRemainingColumn(),
            console=_console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, logged_at = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, logged_at
        done += amount
        if time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
            logged_at = time.monotonic()
            log.info("  %s: %.0f%%", label, 100 * done / max(total, 1))

    yield advance
