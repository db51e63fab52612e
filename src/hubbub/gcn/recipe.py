"""From a graph with some labels to a trained Cluster-GCN."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hubbub.base.config import dump_settings, load_settings
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.formats.graphs.graph import TEST, VALIDATION, Graph
from hubbub.formats.graphs.reading import read_graph, table_path
from hubbub.formats.store import verify_arrays
from hubbub.gcn import model
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.partition import matrix_digest
from hubbub.gcn.preparation import Prepared, Problem
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.trainer import GraphTrainer
from hubbub.runtime.machines import Machines
from hubbub.training.compute import prepare_process
from hubbub.training.devices import devices_of, replica_devices
from hubbub.training.run import Run, open_run

_WORTH_WORKERS = 20_000  # training nodes: with fewer, starting workers takes longer than training
_WIDE = 128
_BATCHES_A_WORKER = 4  # an epoch: more workers than that make too few steps each


@guarded()
def train(
    graph: Any,
    out: StrPath,
    *,
    features: StrPath | None = None,
    labels: StrPath | None = None,
    split: StrPath | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    sync: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Train a node classifier in the run folder ``out``, or go on with it, and return the summary.

    ``graph`` is an ``.npz`` file, an edge list, an OGB folder, a mapping of arrays, or PyG's
    ``Data``. ``features``, ``labels`` and ``split`` are tables. ``config`` is a YAML file or a
    mapping, and ``overrides`` are ``section.key=value`` strings. ``cluster`` is a Ray cluster's
    address.
    """
    started = time.perf_counter()
    flags = {"seed": seed, "sync.method": sync}
    settings = load_settings(TrainSettings, config, overrides, flags)
    machines = Machines(cluster, settings.faults)
    on_cpu = devices_of(device, workers)[0] == "cpu"
    tables = map(table_path, (features, labels, split))
    found = read_graph(graph, settings.columns, *tables)
    problem = Problem.of(found, settings)
    shared = bool(sync or cluster)
    worthwhile = shared or problem.counts["train"] >= _WORTH_WORKERS
    most = problem.settings.clusters.batches // _BATCHES_A_WORKER if worthwhile else 1
    devices = replica_devices(machines, device, workers, 2 if shared and on_cpu else 1, most)
    summary = {"nodes": len(found.nodes), "edges": found.edges.nnz // 2, "split": problem.counts}
    inputs = problem.settings.model_dump(exclude={"columns", "faults"})
    inputs["the graph"] = _fingerprint(found, problem)
    unused = [found]  # so that the raw features are freed once the inputs are made
    del found

    with open_run(Path(out), "gcn", TrainSettings, redo=redo) as run:

        def make(folder: Path) -> dict[str, Any]:
            run.begin(dump_settings(problem.settings), model.FILE)
            blank = bool(unused[0].features and unused[0].features.blank)
            return _train(run, folder, Prepared.of(unused.pop(), problem), machines, devices, blank)

        output = partial(verify_arrays, run.path / model.FILE)
        result = run.stage("training", inputs, make, precious=True, output=output)
        return run.finish(result | summary, started)


def _train(
    run: Run, folder: Path, prepared: Prepared, machines: Machines, devices: list[str], blank: bool
) -> dict[str, Any]:
    problem, settings = prepared.problem, prepared.problem.settings
    method = settings.sync.method if len(devices) > 1 or machines.cluster else None
    log.info(
        "  %s units, %d batches an epoch, %s",
        "-".join(map(str, prepared.job.layer_sizes)),
        problem.settings.clusters.batches,
        f"{len(devices)} workers by {method}" if method else f"one worker on {devices[0]}",
    )
    evaluator = Evaluator(prepared, devices[0])
    wide = settings.network.width >= _WIDE
    with (
        _threads(blas=wide and not method),
        machines.team(len(devices), gpus=devices[0] != "cpu") if method else nullcontext() as team,
    ):
        trainer = GraphTrainer(prepared, evaluator, run, folder, team, devices)
        trainer.fit()
    notes, best = trainer.notes, trainer.arrays["best"]
    threshold = notes["val"].get("threshold", 0.0) if problem.labels.multi else None
    test = evaluator.scores(best, TEST, threshold)
    # Nodes without features must be as welcome to the model later as they were now.
    columns = settings.columns.model_copy(update={"missing": "zeros"} if blank else {})
    parts = evaluator.network, problem.encoding, settings.adjacency, columns, problem.labels.classes
    model.Model(*parts, threshold).save(run.path / model.FILE)
    return {
        "metric": evaluator.metric,
        "val": notes["val"],
        "test": test,
        "commonest_errors": evaluator.commonest_errors(best, VALIDATION, threshold),
        "epochs": notes["epochs"],
        "best_epoch": notes["best_epoch"],
        "workers": len(devices),
        "sync": method,
        "replica_distance": notes.get("replica_distance"),
    }


@contextmanager
def _threads(blas: bool) -> Iterator[None]:
    """Idle threads spin. So torch gets one, and BLAS several only where they have work."""
    prepare_process()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(None if blas else 1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _fingerprint(graph: Graph, problem: Problem) -> str:
    names = problem.encoding.names, problem.labels.classes
    arrays = [graph.edges, problem.labels.values, problem.split]
    arrays += [graph.features.values] if graph.features else []
    return matrix_digest(np.frombuffer(repr(names).encode(), np.uint8), *arrays)
