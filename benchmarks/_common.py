"""What the benchmarks share: the data, Kaldi, measuring a command, and the report."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from hubbub.base.files import read_json, write_json
from hubbub.runtime.local import usable_cores

CACHE = Path(__file__).parent / ".cache"


def kept(path: Path, make: Callable[[], Any]) -> Any:
    """A JSON result that is made once."""
    if not path.exists():
        write_json(path, make())
    return read_json(path)


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--json", action="store_true", help="print one JSON object")
    return found


def set_up(*, kaldi: bool = True) -> Path:
    """Put Kaldi on the path, let OpenBLAS choose its best kernels, and return the data folder."""
    needs = ("HUBBUB_DATA", "the test data"), ("HUBBUB_KALDI", "Kaldi's programs")
    for name, what in needs[: 1 + kaldi]:
        if not os.environ.get(name) or not Path(os.environ[name]).is_dir():
            sys.exit(f"error: set {name} to the folder of {what}")
    if os.environ.pop("OPENBLAS_CORETYPE", None):  # it was read when NumPy was imported
        os.execv(sys.executable, [sys.executable, *sys.argv])
    if kaldi:
        os.environ["PATH"] += f"{os.pathsep}{Path(os.environ['HUBBUB_KALDI']).resolve()}"
    return Path(os.environ["HUBBUB_DATA"]).resolve()


@dataclass(frozen=True)
class Measured:
    output: str
    wall_seconds: float
    cpu_seconds: float
    peak_gib: float
    """The proportional set size of all its processes, sampled twice a second."""
    peak_private_gib: float
    """The same, of the memory that each shares with no other."""


def measure(*command: object) -> Measured:
    started, before, peak = time.perf_counter(), os.times(), (0, 0)
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        while process.poll() is None:
            spent, peak = time.process_time(), tuple(map(max, peak, _sizes(process.pid)))
            with suppress(subprocess.TimeoutExpired):  # looking may take a fiftieth of a core
                process.wait(max(0.5, 50 * (time.process_time() - spent)))
        wall, after = time.perf_counter() - started, os.times()
        if process.returncode:
            sys.exit(f"error: {' '.join(map(str, command))} failed")
        output.seek(0)
        cpu = sum(after[2:4]) - sum(before[2:4])
        return Measured(output.read(), wall, cpu, *(size / 2**30 for size in peak))


def _sizes(pid: int) -> tuple[int, int]:
    proportional = private = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                proportional += getattr(memory, "pss", memory.uss)
                private += memory.uss
    return proportional, private


def report(ratios: dict[str, float], details: dict[str, Any], as_json: bool) -> None:
    cpu, flags = platform.processor(), ""
    with suppress(OSError):
        rows = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
        facts = {name.strip(): value.strip() for name, _, value in rows}
        cpu, flags = facts.get("model name", cpu), facts.get("flags", "")
    hardware = {"cpu": cpu, "cores": usable_cores(), "bf16": "bf16" in flags}
    result = {"ratios": ratios, **details, "hardware": hardware}
    print(json.dumps(result, indent=None if as_json else 1))


def run_parts(
    parts: dict[str, Callable[..., Any]],
    arguments: argparse.ArgumentParser,
    work: Path,
    *,
    kaldi: bool = False,
) -> None:
    """Each part takes the data folder and the options, and gives its ratios and its details."""
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts, help="these parts")
    options, data, ratios, details = arguments.parse_args(), set_up(kaldi=kaldi), {}, {}
    work.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        found, details[name] = parts[name](data, options)
        ratios |= found
    report(ratios, details, options.json)
