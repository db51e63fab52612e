"""Test scores of `hubbub gcn train`, beside logistic regression, boosting and the first release.

A graph with several splits is run on its first three, and any other with three seeds. Each side
chooses its options on val. The release is run on the graphs that it was made for. Ratios are ours
over the better of the two peers, whose scores are cached.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

from _common import CACHE, measure, parser, report, set_up
from _graphs import AMAZON_COAUTHOR, HARDER, OTHERS, PLANETOID, path_of
from _release import source_of
from _tabular import peers

from hubbub.base.files import read_json, write_json
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph
from hubbub.gcn.preparation import Problem
from hubbub.gcn.settings import TrainSettings

OLDER = *PLANETOID, *AMAZON_COAUTHOR, *OTHERS
SIDES = "ours", "release", "peers"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--graphs", nargs="+", choices=OLDER + HARDER, default=OLDER + HARDER)
    arguments.add_argument("--runs", type=int, default=3)
    arguments.add_argument("--only", nargs="+", choices=SIDES, default=SIDES, help="these sides")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    results, ratios = {}, {}
    for name in options.graphs:
        runs = [
            _compare(path_of(data, name), name, run, options.only) for run in range(options.runs)
        ]
        own = {side: mean(run[side]["test"] for run in runs) for side in runs[0]}
        if {"ours", "boosting"} <= own.keys():
            ratios[name] = own["ours"] / max(own["logistic"], own["boosting"])
        results[name] = own | {"runs": runs}
        print(name, json.dumps(results[name]), file=sys.stderr, flush=True)
    report(ratios, {"graphs": results}, options.json)


def _compare(path: Path, name: str, run: int, sides: list[str]) -> dict[str, dict]:
    fold, found = 1 if name in OLDER else run + 1, {}
    if "ours" in sides:
        found["ours"] = _command("ours", path, f"--fold={fold}" if fold > 1 else f"--seed={run}")
    if "release" in sides and name in OLDER:
        made = partial(_command, "release", path, f"--seed={run}")
        found["release"] = _cached(f"release-{name}-{run}", made)
    if "peers" in sides:
        found |= _cached(f"peers-{name}-{fold}", partial(_peers, path, fold))
    return found


def _cached(key: str, make: Callable[[], dict]) -> dict:
    if not (path := CACHE / "graphs" / f"{key}.json").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, make())
    return read_json(path)


def _peers(path: Path, fold: int) -> dict:
    graph = read_graph(path, Columns(fold=fold))
    return peers(graph, Problem.of(graph, TrainSettings()).in_form({}).metric)


def _command(side: str, path: Path, flag: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        hubbub = "env", f"PYTHONPATH={source_of(side)}", sys.executable, "-m", "hubbub"
        done = measure(
            *hubbub, "gcn", "train", path, flag, "--device=cpu", "--json", "--out", folder
        )
    summary = json.loads(done.output)
    scores = {name: summary[name][summary["metric"]] for name in ("val", "test")}
    tried = {
        trial["name"]: trial["val"].get(summary["metric"]) for trial in summary.get("trials", ())
    }
    return scores | {"seconds": done.wall_seconds, "form": summary.get("form"), "tried": tried}


if __name__ == "__main__":
    main()
