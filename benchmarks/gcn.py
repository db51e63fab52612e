"""A training epoch of Hubbub's GCN against PyG's, on one core.

The headline is `default`: the network, dropout and batches that the search of `hubbub gcn train`
chooses for the large graph, whose whole command is timed too. `residual` and `plain` are those two
forms with their defaults, on every graph. The ten small graphs, whose epochs take milliseconds, are
reported apart. `full_batch` and `cluster` are the plain GCN with fixed settings.

Both sides train the same network from the same scaled features, with the same dropout and the same
METIS parts. PyG is timed in each of its forms, and its fastest counts.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import torch
from _common import measure, parser, report, set_up
from _graphs import AMAZON_COAUTHOR, OTHERS, PLANETOID, load, path_of, prepare
from _pyg import Batch, Form, Peer, ResidualPeer, normalised, restricted
from scipy import sparse
from threadpoolctl import threadpool_limits

from hubbub.formats.graphs.graph import TRAIN
from hubbub.gcn.clusters import WIDE
from hubbub.gcn.dropout import rows_of
from hubbub.gcn.operations import NumbaOperations
from hubbub.gcn.partition import parts_of
from hubbub.gcn.search import form_of
from hubbub.gcn.sparse import Sparse
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.job import ReplicaSpec
from hubbub.training.replicas.replica import Replica

LARGE = "synthetic"
GRAPHS = *PLANETOID, *AMAZON_COAUTHOR, *OTHERS, LARGE
MODES = "default", "residual", "plain", "full_batch", "cluster"
EXTENSIONS = "pyg_lib", "torch_sparse", "torch_scatter"
DROPOUT, DECAY, ENDLESS = 0.5, 5e-4, 10**6
FOR_EVER = {"training.epochs": ENDLESS}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    arguments.add_argument("--only", nargs="+", choices=MODES, default=MODES, help="these parts")
    arguments.add_argument(
        "--input-dropout", type=float, default=0.5, help="of the plain GCN, on sparse features"
    )
    options, data = arguments.parse_args(), set_up(kaldi=False)
    details: dict[str, dict] = {}
    if "default" in options.only and LARGE in options.graphs:
        details["command"] = _command(path_of(data, LARGE))
    prepare_process()  # the allocator's settings, from which PyG gains most
    torch.set_num_threads(1)
    found: dict[str, dict[str, dict]] = {mode: {} for mode in MODES if mode in options.only}
    with threadpool_limits(1):
        for name in options.graphs if found else ():
            graph = load(path_of(data, name))
            for mode, results in found.items():
                if mode == "default" and name == LARGE:
                    results[name] = _compare(graph, details["command"]["settings"] | FOR_EVER)
                elif mode != "default" and not (mode == "residual" and graph.labels.multi):
                    results[name] = _compare(graph, _settings(name, mode, options.input_dropout))
    ratios = {}
    for mode, results in found.items():
        every = {name: result["ratio"] for name, result in results.items()}
        if mode in ("full_batch", "cluster"):
            ratios[f"{mode}_vs_pyg"] = geometric_mean(every.values())
        if LARGE in every:
            ratios[f"{mode}_large_vs_pyg"] = every.pop(LARGE)
        if every:
            ratios[f"{mode}_small_vs_pyg"] = geometric_mean(every.values())
    details["pyg_extensions"] = {name: find_spec(name) is not None for name in EXTENSIONS}
    report(ratios, found | details, options.json)


def _command(path: Path) -> dict:
    """Every cost counts: starting Python, reading, METIS, training and evaluation."""
    with tempfile.TemporaryDirectory() as folder:
        command = sys.executable, "-m", "hubbub", "gcn", "train", path, "--json"
        done = measure("env", f"HUBBUB_CACHE={folder}/cache", *command, "--out", f"{folder}/run")
    summary = json.loads(done.output)
    return {
        "wall_seconds": done.wall_seconds,
        "cpu_seconds": done.cpu_seconds,
        "workers": summary["workers"],
        "epochs": summary["epochs"],
        "settings": form_of(summary),
        "tried": {trial["name"]: trial["val"].get("accuracy") for trial in summary["trials"]},
        "test": summary["test"][summary["metric"]],
    }


def _settings(name: str, mode: str, input_dropout: float) -> dict:
    if mode in ("residual", "plain"):
        return {"network.kind": mode, "network.labels": mode == "residual"} | FOR_EVER
    large, clustered = name == LARGE, mode == "cluster"
    parts, per_batch = ((1024, 32) if large else (32, 8)) if clustered else (1, 1)
    network = {"layers": 3 if large else 2, "dropout": DROPOUT, "layer_norm": False}
    network["width"] = 256 if large else 16 if name in PLANETOID else 64
    dense = name in (LARGE, "tolokers")
    return {
        "network": network | {"input_dropout": 0 if dense else input_dropout},
        # Only in full batches without input dropout is that still the plain GCN.
        "adjacency": {"precompute": dense and not clustered},
        "clusters": {"parts": parts, "per_batch": per_batch},
        "training": {"weight_decay": DECAY, "epochs": ENDLESS},
    }


def _compare(graph, settings: dict) -> dict:
    prepared = prepare(graph, settings)
    problem, job, chosen = prepared.problem, prepared.job, prepared.problem.settings
    hops = chosen.network.layers - chosen.adjacency.precompute
    features, plain = prepared.view.inputs, chosen.network.kind == "plain"
    if isinstance(features, Sparse):
        shape = len(graph.nodes), prepared.viewer.width
        features = sparse.csr_array(
            (features.values, features.columns, features.starts.astype("i4")), shape
        )
    labels, taught = problem.labels.values, problem.split == TRAIN
    part_of = parts_of(graph.edges, chosen.clusters.parts)
    members = [np.flatnonzero(part_of == part) for part in range(chosen.clusters.parts)]
    network = job.network("cpu")
    sizes = [prepared.viewer.width, *map(len, network.biases)]
    if not plain:  # the stencil's second row for each node
        assert prepared.viewer.ways == 2 and network.shape.own, "PyG's side has no such form"
        shape, (starts, columns, weights) = graph.edges.shape, prepared.view.adjacency
        heard = sparse.csr_array((weights, columns, starts.astype("i4")), (2 * shape[0], shape[1]))[
            1::2
        ]

    def peer_of(form: Form) -> tuple[Peer, Callable]:
        values = (
            features.toarray()
            if form.features == "dense" and sparse.issparse(features)
            else features
        )
        terms = chosen.network.dropout, chosen.network.input_dropout, chosen.training.weight_decay
        if plain:
            peer = Peer(sizes, *terms, layer_norm=chosen.network.layer_norm)
        else:
            peer = ResidualPeer(network.shape, *terms)
        if form.bf16:
            peer.use_bf16()

        def cut(parts) -> Batch:
            nodes = np.sort(np.concatenate([members[part] for part in parts]))
            own = normalised(graph.edges[nodes][:, nodes]) if plain else restricted(heard, nodes)
            return Batch(form, own, values[nodes], labels[nodes], taught[nodes], hops)

        if chosen.clusters.batches == 1:
            whole = cut(range(chosen.clusters.parts))
            return peer, lambda _: whole
        return peer, cut

    def epochs_of(form: Form) -> Callable[[], object]:
        (peer, batch_of) = peer_of(form)
        plan = job.plan()
        usual = taught.sum() / chosen.clusters.batches
        return lambda: [peer.step(batch_of(parts), usual) for parts in next(plan)]

    forms = _forms(graph, features, taught, chosen.adjacency.precompute)
    if Compute.choose().bf16 and chosen.network.width >= WIDE:
        forms += [replace(form, bf16=True) for form in forms]
    best = forms[0]
    if len(forms) > 1:
        trials = {form: _race({"pyg": epochs_of(form)}, 0.15, 1)["pyg"] for form in forms}
        best = min(trials, key=trials.__getitem__)
    _check(prepared, *peer_of(replace(best, bf16=False)))
    ours = Replica(job, ReplicaSpec(0, "cpu", 0)).epochs(job.plan())
    seconds = _race({"hubbub": lambda: next(ours), "pyg": epochs_of(best)}, 2.0, 2)
    return {
        "ratio": seconds["pyg"] / seconds["hubbub"],
        "milliseconds": {side: 1000 * value for side, value in seconds.items()},
        "pyg_form": str(best),
        "network": chosen.network.model_dump(),
        "batches": chosen.clusters.batches,
    }


def _forms(graph, features, taught, mixed: bool) -> list[Form]:
    """Left out are the hopeless: dense features that are under 2% filled, and huge edge lists."""
    kinds = ["dense"]
    if sparse.issparse(features):
        kinds = ["csr", "coo", *["dense"] * int(features.nnz > 0.02 * np.prod(features.shape))]
    adjacencies = ["csr", *["edge_index"] * (graph.edges.nnz < 1.5e6)]
    trims = [False, True] if taught.mean() < 0.2 else [False]
    return [
        Form(kind, edges, trim, mixed) for kind in kinds for edges in adjacencies for trim in trims
    ]


def _check(prepared, peer: Peer, batch_of: Callable) -> None:
    """With the same weights and no dropout, both must give the same logits on a batch."""
    job = prepared.job
    network, parts = job.start(ReplicaSpec(0, "cpu", 0)).module, next(job.plan())[0]
    network.operations = NumbaOperations()  # in float32
    peer.copy(network)
    (batch,) = job.batches(parts)
    inputs = [rows_of(prepared.view.inputs, batch.subgraph.nodes, 0.0, 0)]
    inputs += [None] * isinstance(peer, ResidualPeer)  # no label is shown
    with torch.no_grad():
        logits = network(*inputs, batch.subgraph), peer.eval()(batch_of(parts))
    # The two order a batch's nodes differently.
    torch.testing.assert_close(
        *(found.sort(dim=0).values for found in logits), atol=1e-4, rtol=1e-3
    )


def _race(sides: dict[str, Callable[[], object]], seconds: float, fewest: int) -> dict[str, float]:
    """The median time of a call, after one to warm up. The sides take turns."""
    times: dict[str, list[float]] = {side: [] for side in sides}
    for call in sides.values():
        call()
    started, turns = time.perf_counter(), 0
    while turns < fewest or time.perf_counter() - started < seconds:
        for side, call in sides.items():
            turn = time.perf_counter()
            while (before := time.perf_counter()) < turn + 0.1:
                call()
                times[side].append(time.perf_counter() - before)
        turns += 1
    return {side: median(found) for side, found in times.items()}


if __name__ == "__main__":
    main()
