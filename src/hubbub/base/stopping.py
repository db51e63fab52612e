"""SIGTERM and Ctrl-C, put off until training has written a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = signal.SIGTERM, signal.SIGINT
_handlers: dict[int, Any] = {}
_pending: list[int] = []


def stop_requested() -> bool:
    return bool(_pending)


def stop_if_requested() -> None:
    """The signal does what it would have done: as a rule, this does not return."""
    if _pending:
        _restore()
        signal.raise_signal(_pending.pop())


@contextmanager
def signals_delayed() -> Iterator[None]:
    """A second signal is not delayed."""
    if _handlers or threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in _SIGNALS:
        if signal.getsignal(number) not in (None, signal.SIG_IGN):
            _handlers[number] = signal.signal(number, _note)
    try:
        yield
        stop_if_requested()
    finally:
        _restore()
        _pending.clear()


def _note(number: int, _: object) -> None:
    stop_if_requested()
    _pending.append(number)


def _restore() -> None:
    while _handlers:
        signal.signal(*_handlers.popitem())
