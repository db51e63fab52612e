"""Test scores of `hubbub gcn train` with four gossiping workers and otherwise default settings.

They are set beside the published GCN on the citation graphs, and beside full-batch PyG, trained
to convergence here, on Amazon and Coauthor. The ratios are ours over theirs. It takes half an hour.
"""

import json
import tempfile
from pathlib import Path
from statistics import mean, pstdev

import numpy as np
import torch
from _common import CACHE, parser, report, set_up
from _graphs import AMAZON_COAUTHOR, OTHERS, PLANETOID, load, path_of
from _pyg import Batch, Form, Peer, normalised

from hubbub import gcn
from hubbub.formats.graphs.graph import TEST, TRAIN, VALIDATION
from hubbub.training.compute import prepare_process

GRAPHS = *PLANETOID, *AMAZON_COAUTHOR, *OTHERS
PUBLISHED = {"cora": 81.5, "citeseer": 70.3, "pubmed": 79.0}  # Kipf and Welling, 2017
DECAYS, MOST_STEPS, PATIENCE, EVALUATE_EVERY = (5e-4, 0.0), 2000, 150, 10


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--workers", type=int, default=4)
    arguments.add_argument("--set", action="append", default=[], dest="overrides")
    options, data = arguments.parse_args(), set_up(kaldi=False)
    results, ratios = {}, {}
    for name in options.graphs:
        runs = [_ours(path_of(data, name), seed, options) for seed in range(options.seeds)]
        metric = runs[0]["metric"]
        tests = [run["test"][metric] for run in runs]
        results[name] = {
            "metric": metric, "test": mean(tests), "deviation": pstdev(tests),
            "val": mean(run["val"][metric] for run in runs),
            "replica_distance": mean(run["replica_distance"] or 0 for run in runs),
            "seconds": mean(run["seconds"] for run in runs),
        }  # fmt: skip
        peer = peer_accuracy(data, name) if name in AMAZON_COAUTHOR else {}
        if theirs := PUBLISHED.get(name) or peer.get("test"):
            results[name]["peer"], ratios[name] = peer or theirs, mean(tests) / theirs
    report(ratios, {"graphs": results}, options.json)


def _ours(path: Path, seed: int, options) -> dict:
    with tempfile.TemporaryDirectory() as run:
        return gcn.train(
            path, run, workers=options.workers, device="cpu", seed=seed, overrides=options.overrides
        )


def peer_accuracy(data: Path, name: str) -> dict:
    """Of a 64-unit GCN on the raw features, with the weight decay that validation prefers."""
    if not (path := CACHE / f"pyg-{name}.json").exists():
        prepare_process()
        graph = load(path_of(data, name))
        best = max((_converged(graph, decay) for decay in DECAYS), key=lambda found: found["val"])
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(best))
    return json.loads(path.read_text())


def _converged(graph, decay: float) -> dict:
    torch.manual_seed(0)
    features, labels, taught = graph.features.values, graph.labels.values, graph.split == TRAIN
    dense = features.nnz > 0.1 * np.prod(features.shape)
    form = Form("dense" if dense else "csr", "csr")
    values = features.toarray() if dense else features
    batch = Batch(form, normalised(graph.edges), values, labels, taught, 2)
    peer = Peer([features.shape[1], 64, len(graph.labels.classes)], 0.5, 0, decay)
    best = {"val": 0, "step": 0}
    for step in range(1, MOST_STEPS + 1):
        peer.train().step(batch, taught.sum())
        if step % EVALUATE_EVERY == 0:
            with torch.no_grad():
                right = 100.0 * (peer.eval()(batch).argmax(dim=1).numpy() == labels)
            val, test = (right[graph.split == part].mean() for part in (VALIDATION, TEST))
            if val > best["val"]:
                best = {"val": val, "test": test, "step": step, "weight_decay": decay}
            elif step - best["step"] >= PATIENCE:
                break
    return best


if __name__ == "__main__":
    main()
