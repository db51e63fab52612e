"""Time an epoch and peak memory of `hubbub gcn train`, at ogbn-arxiv's size and at ten times it.

Settings are the defaults, but for the number of epochs. METIS starts from an empty cache.
The larger graph is also run with the residual network in all its parts, which takes most memory.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from _common import measure, parser, report, set_up
from _graphs import synthetic

EPOCHS = {1: 6, 10: 2}
RESIDUAL = "network.kind=residual", "network.labels=true", "adjacency.directions=apart"


def main() -> None:
    options = parser(__doc__).parse_args()
    set_up(kaldi=False)
    found = {times: _train(synthetic(times), epochs) for times, epochs in EPOCHS.items()}
    residual = _train(synthetic(10), EPOCHS[10], *(f"--set={each}" for each in RESIDUAL))
    growth = found[10]["seconds_an_epoch"] / found[1]["seconds_an_epoch"]
    ratios = {"ten_over_epoch_growth": 10 / growth}
    report(
        ratios,
        {"epoch_growth": growth, "one": found[1], "ten": found[10], "ten_residual": residual},
        options.json,
    )


def _train(graph: Path, epochs: int, *flags: str) -> dict:
    hubbub = sys.executable, "-m", "hubbub", "gcn"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HUBBUB_CACHE"], run = f"{folder}/cache", Path(folder, "run")
        epochs_setting = f"training.epochs={epochs}"
        trained = measure(
            *hubbub, "train", graph, "--out", run, "--set", epochs_setting, "--json", *flags
        )
        predicted = measure(*hubbub, "predict", run, graph, "--out", f"{folder}/nodes.csv")
        lines = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    summary = json.loads(trained.output)
    return {
        # After the first, so that each shares the cores with the evaluation of the one before.
        "seconds_an_epoch": (lines[-1]["seconds"] - lines[0]["seconds"]) / (len(lines) - 1),
        "train": {"seconds": trained.wall_seconds, "peak_gib": trained.peak_gib},
        "predict": {"seconds": predicted.wall_seconds, "peak_gib": predicted.peak_gib},
        **{key: summary[key] for key in ("nodes", "edges", "workers", "form", "test")},
    }


if __name__ == "__main__":
    main()
