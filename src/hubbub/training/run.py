"""The run folder: its lock, its metrics, and stages that are made once and then remembered."""

import fcntl
import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hubbub.base.config import flatten
from hubbub.base.errors import HubbubError
from hubbub.base.files import check_stamp, read_json, stamp, write_json
from hubbub.base.progress import log
from hubbub.base.text import some

_KIND, _VERSION = "hubbub-run", 1
_LEDGER = "run.json"


@contextmanager
def open_run(path: Path, task: str, *, redo: bool = False) -> Iterator["Run"]:
    """A new run in an empty folder, or the run that is there, locked against other commands."""
    if path.exists() and not path.is_dir():
        raise HubbubError(f"{path} is a file: name a folder for the run")
    path.mkdir(parents=True, exist_ok=True)
    lock = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HubbubError(
                f"another command is training in {path}: wait for it, or name another folder"
            ) from None
        yield Run(path, task, redo)
    finally:
        os.close(lock)


class Run:
    """Stages are asked for in the same order each time. Each depends on all before it."""

    def __init__(self, path: Path, task: str, redo: bool) -> None:
        self.path, self._redo, self._reached = path, redo, 0
        self._ledger: dict[str, Any] = stamp(_KIND, _VERSION) | {"task": task, "stages": []}
        if (path / _LEDGER).exists():
            self._ledger = read_json(path / _LEDGER)
            check_stamp(path / _LEDGER, self._ledger, _KIND, _VERSION)
        elif any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise HubbubError(f"{path} holds files and is not a run: name a new or empty folder")
        if self._ledger["task"] != task:
            raise HubbubError(f"{path} is a run of '{self._ledger['task']}': name another folder")
        self._write()

    @property
    def seconds(self) -> dict[str, float]:
        """The wall time of each finished stage, in the command that finished it."""
        return {s["name"]: s["seconds"] for s in self._ledger["stages"] if "result" in s}

    def folder(self, stage: str) -> Path:
        return self.path / "stages" / stage

    def stage(
        self,
        name: str,
        inputs: Mapping[str, Any],
        make: Callable[[Path], Any],
        *,
        precious: bool = False,
        growing: Mapping[str, int] | None = None,
    ) -> Any:
        """The JSON result of ``make(folder)``, which runs unless it has finished on these inputs.

        An unfinished stage finds its folder as it left it. Changed inputs discard the stage and
        all later ones, which needs ``redo`` if a finished one of them is ``precious``. Those
        in ``growing``, such as the epochs, may rise: the stage then goes on from its folder.
        """
        stages, index = self._ledger["stages"], self._reached
        self._reached += 1
        inputs = json.loads(json.dumps(dict(flatten({**inputs, **(growing or {})}))))
        folder = self.folder(name)
        if index < len(stages):
            old = stages[index]["inputs"]
            changed = sorted(k for k in old | inputs if old.get(k) != inputs.get(k))
            grown = [key for key in growing or () if old.get(key, math.inf) < inputs[key]]
            if changed and changed == sorted(grown) and folder.is_dir():
                if index + 1 < len(stages):
                    self._discard_from(index + 1, f"{some(changed)} changed")
                stages[index] = {"name": name, "inputs": inputs, "precious": precious}
                self._write()
            elif stages[index]["name"] != name:
                self._discard_from(index, "the list of stages changed")
            elif changed:
                self._discard_from(index, f"{some(changed)} changed")
            elif not folder.is_dir():
                self._discard_from(index, f"{folder} is gone")
            elif "result" in stages[index]:
                log.info("%s: already done", name)
                return stages[index]["result"]
        if index == len(stages):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            stages.append({"name": name, "inputs": inputs, "precious": precious})
            self._write()
        log.info("%s", name)
        started = time.perf_counter()
        result = json.loads(json.dumps(make(folder)))
        stages[index] |= {"result": result, "seconds": round(time.perf_counter() - started, 2)}
        self._write()
        return result

    def record(self, **metrics: Any) -> None:
        """Add a line to ``metrics.jsonl``, under the name of the stage that is running."""
        line = {"stage": self._ledger["stages"][self._reached - 1]["name"], "time": time.time()}
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(line | metrics) + "\n")

    def _discard_from(self, index: int, cause: str) -> None:
        stages = self._ledger["stages"]
        if not self._redo and any(s["precious"] and "result" in s for s in stages[index:]):
            raise HubbubError(
                f"{cause} since {self.path} was trained: name another folder with --out, or add "
                f"--redo to replace its stages from '{stages[index]['name']}' on"
            )
        log.info("%s: starting again from '%s'", cause, stages[index]["name"])
        discarded = {stage["name"] for stage in stages[index:]}
        del stages[index:]
        self._write()
        if (metrics := self.path / "metrics.jsonl").exists():
            marks = tuple(f'{{"stage": {json.dumps(name)},' for name in discarded)
            lines = metrics.read_text().splitlines(keepends=True)
            metrics.write_text("".join(line for line in lines if not line.startswith(marks)))

    def _write(self) -> None:
        write_json(self.path / _LEDGER, self._ledger)
