"""What the trainer and each worker are doing, sampled for a run's timeline."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hubbub.base.files import stamp

KIND, VERSION = "hubbub-activity", 1
TRAINER = "trainer"

_TICK, _LEAST_TICKS = 0.05, 4
_LINES = 300  # and as many again each time that a stage grows 2.7 times as long

busy: dict[str, bool] = {}
"""Whether each lane is working. A lane is the trainer, or a worker's rank."""
gauges: dict[str, float] = {}
labels: list[str] = []
"""The labels of the open progress bars."""
lost: list[str] = []


@contextmanager
def waiting() -> Iterator[None]:
    """Mark the trainer idle within the block. Only the main thread counts as the trainer."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    busy[TRAINER] = False
    try:
        yield
    finally:
        busy[TRAINER] = True


@contextmanager
def recording(path: Path, stage: str) -> Iterator[None]:
    """Sample the activity within the block, and append it to ``path`` as JSON lines."""
    over, busy[TRAINER] = threading.Event(), True
    thread = threading.Thread(target=_sample, args=(path, stage, over), daemon=True)
    lost.clear()
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _sample(path: Path, stage: str, over: threading.Event) -> None:
    started = time.monotonic()
    while not over.is_set():
        begun, ticks, shares, doing = time.monotonic(), 0, Counter[str](), Counter[str]()
        readings: defaultdict[str, list[float]] = defaultdict(list)
        while ticks < max(_LEAST_TICKS, (begun - started) / _LINES / _TICK):
            ticks += 1
            shares.update(dict(busy))
            doing.update(labels[-1:] or [""])
            for name, value in dict(gauges).items():
                readings[name].append(value)
            if over.wait(_TICK):
                break
        line = stamp(KIND, VERSION) | {
            "stage": stage,
            "seconds": round(time.monotonic() - begun, 3),
            "doing": doing.most_common(1)[0][0],
            "busy": {lane: round(count / ticks, 2) for lane, count in shares.items()},
            "lost": [lost.pop() for _ in range(len(lost))],
            "gauges": {name: round(sum(own) / len(own), 2) for name, own in readings.items()},
        }
        with suppress(OSError), path.open("a") as file:  # a full disk is reported by what matters
            file.write(json.dumps(line) + "\n")
