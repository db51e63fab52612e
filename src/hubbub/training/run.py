"""The run folder: its lock, its metrics, and stages that are made once and then remembered."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hubbub.base import activity
from hubbub.base.config import Settings, flatten
from hubbub.base.errors import Damaged, HubbubError
from hubbub.base.files import read_json_lines, remove, stamp, write_json, write_text
from hubbub.base.fingerprint import Fingerprint
from hubbub.base.guard import check_output, may_replace
from hubbub.base.heap import release_holes
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.run_files import (
    ACTIVITY,
    DEFAULTS,
    KIND,
    MANIFEST,
    METRICS,
    VERSION,
    read_manifest,
)
from hubbub.training.checkpoints import holds_checkpoint


@contextmanager
def open_run(
    path: Path, task: str, settings: type[Settings] = Settings, *, redo: bool = False
) -> Iterator["Run"]:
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
        yield Run(path, task, redo, settings.legacy_values())
    finally:
        os.close(lock)


class Run:
    """Stages are asked for in the same order each time. Each depends on all before it."""

    def __init__(self, path: Path, task: str, redo: bool, legacy: Mapping[str, Any]) -> None:
        """``legacy`` stands in for settings that did not exist when the run was begun."""
        self.path, self._redo, self._legacy, self._reached = path, redo, legacy, 0
        self._recording: set[tuple[str, str]] = set()
        self._manifest: dict[str, Any] = stamp(KIND, VERSION) | {"task": task, "stages": []}
        self._manifest["defaults"] = DEFAULTS
        if (path / MANIFEST).exists():
            self._manifest = read_manifest(path)
        elif any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise HubbubError(f"{path} holds files and is not a run: name a new or empty folder")
        if self._manifest["task"] != task:
            raise HubbubError(f"{path} is a run of '{self._manifest['task']}': name another folder")
        may_replace(path / "config.yaml")
        self._write()

    @property
    def seconds(self) -> dict[str, float]:
        """The wall time of each finished stage, in the command that finished it."""
        return {s["name"]: s["seconds"] for s in self._manifest["stages"] if "result" in s}

    @property
    def defaults(self) -> int:
        """The edition of the default settings that it began with."""
        return self._manifest.get("defaults", 1)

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
        output: Callable[[], object] | None = None,
    ) -> Any:
        """The JSON result of ``make(folder)``, which runs unless it has finished on these inputs.

        An unfinished stage finds its folder as it left it. Changed inputs discard the stage and
        all later ones, which needs ``redo`` if a ``precious`` one has trained at all. Those
        in ``growing``, such as the epochs, may rise: the stage then goes on from its folder.
        So it does if ``output``, which loads what it wrote for the user, finds that missing or
        damaged.
        """
        stages, index = self._manifest["stages"], self._reached
        self._reached += 1
        inputs = dict(flatten({**inputs, **(growing or {})}))
        entry, folder = {"name": name, "inputs": inputs, "precious": precious}, self.folder(name)
        if index < len(stages):
            self._reconcile(index, entry, list(growing or ()))
        if index == len(stages):
            remove(folder)
            folder.mkdir(parents=True)
            stages.append(entry)
            self._write()
        elif "result" in stages[index] and _loads(output):
            log.info("%s: already done", name)
            return stages[index]["result"]
        log.info("%s", name)
        started = time.perf_counter()
        with activity.recording(self.path / ACTIVITY, name):
            result = json.loads(json.dumps(make(folder)))
        stages[index] |= {"result": result, "seconds": round(time.perf_counter() - started, 2)}
        self._write()
        release_holes(0)
        return result

    def begin(self, config: str | None, *outdated: str) -> None:
        """Write ``config.yaml``, and remove the summary, lest earlier results pass for new.

        Those are ``outdated``, but stay until their replacements are whole.
        """
        for name in outdated:
            check_output(self.path / name)
        if config is not None:
            write_text(self.path / "config.yaml", config)
        remove(self.path / "summary.json")

    def finish(self, summary: dict[str, Any], started: float) -> dict[str, Any]:
        """Write ``summary.json``, with the seconds since ``started`` by ``perf_counter``."""
        summary = summary | {"seconds": round(time.perf_counter() - started, 2)}
        write_json(self.path / "summary.json", summary)
        return summary

    def record(self, **metrics: Any) -> None:
        """Add a line to ``metrics.jsonl``, under the name of the stage that is running.

        The first metric counts the stage's progress. Lines from there on are of an attempt that was
        cut short, and go.
        """
        stage = self._manifest["stages"][self._reached - 1]["name"]
        (counter, count) = next(iter(metrics.items()))
        if (stage, counter) not in self._recording:
            self._recording.add((stage, counter))
            self._forget(
                METRICS, lambda line: line["stage"] == stage and line.get(counter, -1) >= count
            )
        with (self.path / METRICS).open("a") as file:
            file.write(json.dumps({"stage": stage, "time": time.time()} | metrics) + "\n")

    def _reconcile(self, index: int, entry: dict[str, Any], growing: list[str]) -> None:
        """Discard what the stage's new inputs outdate."""
        stages, folder = self._manifest["stages"], self.folder(entry["name"])
        new = entry["inputs"]
        old = {key: self._legacy.get(key) for key in new} | stages[index]["inputs"]
        # How replicas share their work may change in mid-run. With --redo it is trained anew.
        compared = (key for key in old if key != "sync.method" or self._redo)
        changed = sorted(key for key in compared if not _same(old[key], new.get(key)))
        grown = sorted(key for key in growing if (old[key] or 0) < new[key])
        if stages[index]["name"] != entry["name"]:
            self._discard_from(index, "the list of stages changed")
        elif not folder.is_dir():
            self._discard_from(index, f"{folder} is gone")
        elif changed != grown:
            self._discard_from(index, f"{some(changed)} changed")
        elif grown:
            if index + 1 < len(stages):
                self._discard_from(index + 1, f"{some(changed)} changed")
            stages[index] = entry
            self._write()
        elif stages[index]["inputs"] != json.loads(json.dumps(new)):
            stages[index]["inputs"] = new
            self._write()

    def _discard_from(self, index: int, cause: str) -> None:
        stages = self._manifest["stages"]
        begun = (
            s for s in stages[index:] if "result" in s or holds_checkpoint(self.folder(s["name"]))
        )
        if not self._redo and any(stage["precious"] for stage in begun):
            raise HubbubError(
                f"{cause} since {self.path} was trained: name another folder with --out, or add "
                f"--redo to replace its stages from '{stages[index]['name']}' on"
            )
        for stage in stages[index:]:
            check_output(self.folder(stage["name"]))
        log.info("%s: starting again from '%s'", cause, stages[index]["name"])
        discarded = {stage["name"] for stage in stages[index:]}
        del stages[index:]
        self._write()
        for name in (METRICS, ACTIVITY):
            self._forget(name, lambda line: line["stage"] in discarded)

    def _forget(self, name: str, unwanted: Callable[[dict[str, Any]], bool]) -> None:
        if (path := self.path / name).exists():
            kept = (line for line in read_json_lines(path) if not unwanted(line))
            write_text(path, "".join(json.dumps(line) + "\n" for line in kept))

    def _write(self) -> None:
        write_json(self.path / MANIFEST, self._manifest)


def _loads(output: Callable[[], object] | None) -> bool:
    try:
        if output:
            output()
    except Damaged:
        log.warning("an output is missing or damaged, and is made again")
        return False
    return True


def _same(stored: Any, given: Any) -> bool:
    if isinstance(given, Fingerprint):
        return given.matches(stored)
    if isinstance(given, list | tuple) and isinstance(stored, list):
        return len(stored) == len(given) and all(map(_same, stored, given))
    return stored == given
