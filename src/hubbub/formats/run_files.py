"""The files that every run folder has, whatever its task."""

from pathlib import Path
from typing import Any

from hubbub.base.files import check_stamp, read_json

KIND, VERSION = "hubbub-run", 1
MANIFEST, METRICS, ACTIVITY = "run.json", "metrics.jsonl", "activity.jsonl"


def read_manifest(run: Path) -> dict[str, Any]:
    """The task, and each stage's name, inputs and result."""
    check_stamp(run / MANIFEST, manifest := read_json(run / MANIFEST), KIND, VERSION)
    return manifest
