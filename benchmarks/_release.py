"""Default runs of this tree and of the last release, which are made once and kept."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from _common import CACHE, kept, measure
from _runs import manifest

from hubbub.formats.corpus import read_corpus
from hubbub.runtime.local import usable_cores

ROOT, RELEASE, WORK = Path(__file__).parents[1], "42358ff", CACHE / "defaults"
HOMES = {"an4": "data/an4", "quarter": "data/librispeech_mini", "mboshi": "data/mboshi"}
_BRIEF = "ce.epochs=2", "ce.realignments=1", "sequence.passes=1", "network.width=32"


def corpus_arguments(data: Path, corpus: str) -> list[object]:
    home = data / HOMES[corpus]
    if corpus == "mboshi":
        return [home / "train", "--dev", home / "dev"]
    given = ["--dev", home / "dev", "--lexicon", home / "lexicon.txt"]
    if corpus == "an4":
        return [home / "train", *given]
    if not (quarter := WORK / "quarter.jsonl").exists():
        manifest(quarter, read_corpus(home / "train")[::4])
    return [quarter, *given, "--lm", home / "lm.arpa"]


def folder_of(side: str, name: str) -> Path:
    """Runs on different numbers of cores do not compare."""
    return WORK / f"{usable_cores()}-cores" / side / name


def run_of(side: str, name: str, *arguments: object) -> dict[str, Any]:
    """The summary and the costs of ``asr train``. The side is ``release`` or ``ours``."""

    def train() -> dict[str, Any]:
        python = "env", f"PYTHONPATH={source_of(side)}", sys.executable
        command = *python, "-m", "hubbub", "asr", "train", *arguments, "--device=cpu", "--json"
        done = measure(*command, "--out", run)
        costs = {"wall_seconds": done.wall_seconds, "cpu_seconds": done.cpu_seconds}
        return json.loads(done.output) | costs

    return kept((run := folder_of(side, name)).with_name(f"{name}.json"), train)


def default_run(data: Path, side: str, corpus: str, seed: int) -> dict[str, Any]:
    brief = (f"--set={change}" for change in _BRIEF)
    run_of(side, "compiling", *corpus_arguments(data, "an4"), *brief)
    return run_of(side, f"{corpus}-{seed}", *corpus_arguments(data, corpus), f"--seed={seed}")


def source_of(side: str) -> Path:
    if side == "ours":
        return ROOT / "src"
    if not (tree := WORK / RELEASE).exists():
        packed = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        tree.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", tree], input=packed, check=True)
    return tree / "src"
