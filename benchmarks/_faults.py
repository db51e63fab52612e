"""Real commands, struck by faults until they finish, and what must hold afterwards."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

from hubbub.base.files import read_json_lines

ON_WORKERS = "kill", "freeze", "slow"
ON_TRAINER = "killed trainer", "torn checkpoint", "terminated trainer"
_IMPATIENT = "--set=faults.timeout=2", "--set=faults.checkpoint_seconds=0"
_HANG_SECONDS, _SLOW_SECONDS = 120, 3


class Ordeal:
    """A fault comes a random moment after each sign of progress. A stopped command is run again."""

    def __init__(
        self, arguments: Sequence[object], run: Path, seed: int, spread: float = 0.3
    ) -> None:
        given = *arguments, "--out", run, "--json", *_IMPATIENT
        self._command = [sys.executable, "-m", "hubbub", *map(str, given)]
        self._run, self._log = run, run.with_suffix(".log")
        self._rng, self._spread = np.random.default_rng(seed), spread
        self._seen: set[psutil.Process] = set()
        self.struck: Counter[str] = Counter()

    def endure(self, faults: Iterator[str]) -> dict:
        """The run's summary. It takes as many of the faults as it lasts for."""
        segments = set(Path("/dev/shm").glob("*"))
        self._start()
        try:
            while self._progresses():
                if fault := next(faults, None):
                    time.sleep(self._spread * self._rng.random())
                    with suppress(psutil.NoSuchProcess):
                        self.struck[fault] += self._strike(fault)
        finally:
            self._process.kill()
            output, _ = self._process.communicate()
        assert self._process.returncode == 0, self._log.read_text()
        assert "Traceback" not in self._log.read_text(), self._log.read_text()
        _, left = psutil.wait_procs(self._seen, timeout=2)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in left), left
        assert set(Path("/dev/shm").glob("*")) <= segments
        self._check_metrics()
        return json.loads(output)

    def _start(self) -> None:
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=log)

    def _workers(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            self._seen.update(found := psutil.Process(self._process.pid).children())
            return [each for each in found if each.status() not in ("stopped", "zombie")]
        return []

    def _progresses(self) -> bool:
        """False once the command has ended."""

        def mark() -> object:
            return [line["time"] for line in read_json_lines(self._run / "metrics.jsonl")][-1:]

        before, deadline = mark(), time.monotonic() + _HANG_SECONDS
        while self._process.poll() is None and mark() == before:
            assert time.monotonic() < deadline, f"it hangs:\n{self._log.read_text()}"
            self._workers()
            time.sleep(0.1)
        return self._process.poll() is None

    def _strike(self, fault: str) -> bool:
        workers = self._workers()
        if fault in ON_TRAINER:
            return self._stop(fault)
        if not workers:
            return False
        victim = workers[self._rng.integers(len(workers))]
        if fault == "slow":
            threading.Thread(target=_throttle, args=[victim], daemon=True).start()
        else:
            victim.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        return True

    def _stop(self, fault: str) -> bool:
        polite = fault == "terminated trainer"
        self._process.send_signal(signal.SIGTERM if polite else signal.SIGKILL)
        if not self._process.wait(_HANG_SECONDS):
            return False
        assert self._process.returncode == (143 if polite else -9), self._log.read_text()
        self._process.stdout.close()
        files = sorted(self._run.glob("stages/*/*checkpoint.safetensors"), key=os.path.getmtime)
        if fault == "torn checkpoint" and files:
            content = files[-1].read_bytes()
            kept = content[: self._rng.integers(len(content))]
            files[-1].write_bytes(kept.ljust(len(content) * self._rng.integers(2), b"\xff"))
        self._start()
        return fault != "torn checkpoint" or bool(files)

    def _check_metrics(self) -> None:
        """Each epoch is there once, and each pass of the feed has learnt from the same frames."""
        lines = list(read_json_lines(self._run / "metrics.jsonl"))
        for stage in {line["stage"] for line in lines}:
            own = [line for line in lines if line["stage"] == stage]
            counts = [n for line in own if (n := line.get("epoch", line.get("round")))]
            assert counts == list(range(1, len(counts) + 1)), (stage, counts)
            assert len({line["frames"] for line in own if "frames" in line}) <= 1, own


def _throttle(victim: psutil.Process) -> None:
    """To a tenth of its speed, for a while."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(_SLOW_SECONDS * 2):
            victim.suspend()
            time.sleep(0.45)
            victim.resume()
            time.sleep(0.05)


def same_weights(one: Path, other: Path) -> bool:
    ours, theirs = load_file(one), load_file(other)
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
