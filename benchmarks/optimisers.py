"""Hubbub's two optimisers of its own, each beside the one of PyTorch's that it stands in for.

Muon and AdamW each train the default network on AN4 for a quarter of the default epochs, AdamW at
two learning rates. The compiled Adam and the fused one each train the default GCN on Cora.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from _common import measure, parser, report, set_up
from _graphs import load, path_of, prepare
from threadpoolctl import threadpool_limits

from hubbub import asr
from hubbub.asr.models.mlp import Mlp
from hubbub.gcn import clusters
from hubbub.training.adam import CompiledAdam
from hubbub.training.job import ReplicaSpec
from hubbub.training.replicas.replica import Replica

PARTS, ADAMW_RATES, EPOCHS = ("muon", "adam"), (3e-3, 1e-2), 5


def cross_entropy(an4: Path) -> dict[str, dict[str, float]]:
    groups, found = Mlp.parameter_groups, {}

    def without_muon(network: Mlp) -> Any:
        hidden, decayed, others = groups(network)
        return [], hidden + decayed, others

    with tempfile.TemporaryDirectory() as run:
        for rate in (None, *ADAMW_RATES):
            Mlp.parameter_groups = without_muon if rate else groups
            changes = {"ce": {"epochs": EPOCHS, "rate": rate and rate * 1.0001}}  # a new stage
            summary = asr.train(
                an4 / "train", run, dev=an4 / "dev", lexicon=an4 / "lexicon.txt", config=changes,
                lm=an4 / "lm.arpa", overrides=["sequence.passes=0"], device="cpu", redo=True,
            )["ce"]  # fmt: skip
            figures = {name: summary[name] for name in ("wer", "dev_loss", "rate")}
            found[f"adamw_{rate:g}" if rate else "muon"] = figures
    return found


def gcn(cora: Path) -> dict[str, dict[str, float]]:
    def fused(groups: Any, rate: float, betas: Any) -> torch.optim.Adam:
        return torch.optim.Adam(groups, rate, betas, fused=True)

    found, graph, runs = {}, load(cora), {}
    for name, kind, start in (
        ("compiled", CompiledAdam, "from hubbub.training.adam import CompiledAdam"),
        ("fused", fused, "torch.optim.Adam([torch.zeros(1)], fused=True)"),
    ):
        clusters.CompiledAdam, job = kind, prepare(graph, {"training": {"epochs": 301}}).job
        next(epochs := Replica(job, ReplicaSpec(0, "cpu", 0)).epochs(job.plan()))
        command, runs[name] = (sys.executable, "-c", f"import numba, torch; {start}"), epochs
        found[name] = {"epoch_seconds": 0.0}
        found[name]["start_seconds"] = min(measure(*command).cpu_seconds for _ in range(2))
    with threadpool_limits(1):
        for name, epochs in 300 * list(runs.items()):  # in turns, and by CPU time
            started = time.thread_time()
            next(epochs)
            found[name]["epoch_seconds"] += (time.thread_time() - started) / 300
    return found


def main() -> None:
    arguments, ratios, found = parser(__doc__), {}, {}
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    if "muon" in options.only:
        speech = found["cross_entropy"] = cross_entropy(data / "data/an4")
        best = min(each["wer"] for name, each in speech.items() if name != "muon")
        ratios["muon_wer_vs_adamw"] = best / speech["muon"]["wer"]
    if "adam" in options.only:
        graph = found["gcn"] = gcn(path_of(data, "cora"))
        for name, theirs in graph["fused"].items():
            ratios[f"compiled_adam_{name}_vs_fused"] = theirs / graph["compiled"][name]
    report(ratios, found, options.json)


if __name__ == "__main__":
    main()
