"""The files that every run folder has, whatever its task."""

from pathlib import Path
from typing import Any

from hubbub.base.files import check_stamp, read_json
from hubbub.base.progress import log

KIND, VERSION = "hubbub-run", 1
DEFAULTS = 2
"""The edition of the default settings. A run keeps the one that it began with, so it can go on."""
MANIFEST, METRICS, ACTIVITY = "run.json", "metrics.jsonl", "activity.jsonl"


def read_manifest(run: Path) -> dict[str, Any]:
    """The task, and each stage's name, inputs and result."""
    check_stamp(run / MANIFEST, manifest := read_json(run / MANIFEST), KIND, VERSION)
    return manifest


def edition_of(run: Path) -> int:
    """Of the defaults that the run has, or that a new one will have."""
    return read_manifest(run).get("defaults", 1) if (run / MANIFEST).is_file() else DEFAULTS


def own_files(place: Path) -> list[Path]:
    """What Hubbub stored in a run or a model's folder, as opposed to what users keep there."""
    names = (MANIFEST, METRICS, ACTIVITY, "summary.json", "config.yaml", "skipped.tsv")
    patterns = *names, "unknown_words.txt", "*.safetensors", "model.json", "dictionary.json"
    found = [file for pattern in patterns for file in place.glob(pattern)]
    return [place, *found, *(f for n in ("ce", "model", "stages") for f in (place / n).rglob("*"))]


def warn_if_outdated(run: Path) -> None:
    if (run / MANIFEST).exists() and not (run / "summary.json").exists():
        log.warning("%s has not finished, so this is the model of its earlier training", run)
