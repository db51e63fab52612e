"""Checkpoints that survive a kill, a full disk and a damaged file: the one before is kept."""

import json
import math
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.errors import Damaged, HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.base.progress import log
from hubbub.base.stopping import stop_if_requested, stop_requested
from hubbub.formats.store import Record, load_arrays, save_arrays

Saved = tuple[Record, dict[str, Any]]
"""Arrays, and notes that suit JSON."""

_KIND, _VERSION = "hubbub-checkpoint", 2
_SUFFIX = "checkpoint.safetensors"
_WORK_FOR_A_WRITE = 20  # so that writing takes at most a twentieth of the time


def holds_checkpoint(folder: Path) -> bool:
    return any(folder.glob(f"*{_SUFFIX}"))


class Checkpoints:
    def __init__(self, folder: Path, seconds: float = math.inf, prefix: str = "") -> None:
        """A checkpoint is ``due`` every so many ``seconds``."""
        self._newest, self._previous, self._next = (
            folder / f"{age}{prefix}{_SUFFIX}" for age in ("", "previous-", "next-")
        )
        self._seconds, self._saved_at, self._cost = seconds, time.monotonic(), 0.0

    def load(self) -> Saved | None:
        """The newest whole checkpoint. A damaged one is renamed, so it replaces no good one."""
        for path in filter(Path.exists, (self._next, self._newest, self._previous)):
            try:
                arrays, header = load_arrays(path, _KIND, _VERSION)
                if header.get("checksum") != _checksum(arrays, header.get("notes")):
                    raise damaged(path, "its checksum is wrong")
            except Damaged:
                log.warning("%s is damaged: going back to the state before it", path)
                path.replace(path.with_suffix(".damaged"))
                continue
            if path == self._next:
                self._rotate()
            return arrays, header["notes"]
        return None

    def due(self, sooner: float = 1) -> bool:
        interval = self._seconds and max(self._seconds / sooner, _WORK_FOR_A_WRITE * self._cost)
        return stop_requested() or time.monotonic() - self._saved_at >= interval

    def save(self, arrays: Record, notes: dict[str, Any]) -> None:
        """Write a checkpoint. A signal that has been put off then takes effect."""
        started, header = time.monotonic(), {"notes": notes, "checksum": _checksum(arrays, notes)}
        try:
            save_arrays(self._next, arrays, stamp(_KIND, _VERSION) | header)
            self._rotate()
        except OSError as error:
            raise HubbubError(
                f"{self._newest} cannot be written ({error.strerror}): make room, and run the "
                "same command to go on from the checkpoint before"
            ) from None
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started
        if stop_requested():
            log.warning("stopping at a checkpoint: the same command goes on from here")
            stop_if_requested()

    def clear(self, *, keep_newest: bool = False) -> None:
        for path in (self._previous, self._newest)[: 2 - keep_newest]:
            path.unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def _rotate(self) -> None:
        if self._newest.exists():
            self._newest.replace(self._previous)
        self._next.replace(self._newest)


def _checksum(arrays: Record, notes: Any) -> int:
    total = zlib.crc32(json.dumps([sorted(arrays), notes]).encode())
    for name in sorted(arrays):
        total = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, total)
    return total
