"""From a graph with some labels to a trained Cluster-GCN."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.config import dump_settings, flatten, load_settings, resolved
from hubbub.base.files import StrPath, write_text
from hubbub.base.guard import guarded, may_replace
from hubbub.base.progress import log
from hubbub.formats.graphs.graph import TEST, TRAIN, VALIDATION, Graph
from hubbub.formats.graphs.reading import read_graph
from hubbub.formats.run_files import edition_of
from hubbub.formats.store import verify_arrays
from hubbub.gcn import model, search
from hubbub.gcn.clusters import WIDE
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.known import Known
from hubbub.gcn.partition import matrix_digest
from hubbub.gcn.preparation import Prepared, Problem
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.trainer import GraphTrainer, threads
from hubbub.runtime.machines import Machines
from hubbub.training.devices import devices_of, replica_devices
from hubbub.training.run import Run, open_run

_GIVEN = "given.yaml"
_WORTH_HELPERS, _MOST_HELPERS = 2000, 8  # nodes, for a search; and its forms
_WORTH_WORKERS = 20_000  # training nodes: with fewer, starting workers takes longer than training
_BATCHES_A_WORKER = 4  # an epoch: more workers than that make too few steps each


@guarded()
def train(
    graph: Any,
    out: StrPath,
    *,
    features: Any = None,
    labels: Any = None,
    split: Any = None,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    sync: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Learn the nodes' labels in the run folder ``out``, or go on, and return the summary.

    ``graph`` is an edge list, an ``.npz`` file, an OGB or DGL folder, a mapping of arrays, or PyG's
    ``Data``. The edge list, ``features``, ``labels`` and ``split`` are tables: files, or pandas or
    Arrow frames. ``config`` is a YAML file or a mapping, and ``overrides`` are
    ``section.key=value`` strings. ``cluster`` is a Ray cluster's address.
    """
    started = time.perf_counter()
    flags = {"seed": seed, "sync.method": sync}
    settings = _as_begun(Path(out), load_settings(TrainSettings, config, overrides, flags))
    machines = Machines(cluster, settings.faults)
    first = devices_of(device, workers)[0]
    found = read_graph(graph, settings.columns, features, labels, split)
    given = Problem.of(found, settings)
    searching = search.is_wanted(given)
    problem = given if searching else given.in_form({})
    summary = {"nodes": len(found.nodes), "edges": found.edges.nnz // 2, "split": problem.counts}
    unused = [found]  # so that the raw features are freed once the inputs are made
    del found

    with open_run(Path(out), "gcn", TrainSettings, redo=redo) as run:

        def choose(folder: Path) -> dict[str, Any]:
            run.begin(None, model.FILE)
            write_text(folder / _GIVEN, dump_settings(settings))
            if first != "cpu" or len(given.split) < _WORTH_HELPERS:
                return search.search(unused[0], given, None, first)
            with machines.helpers(workers or min(machines.capacity(), _MOST_HELPERS)) as team:
                return search.search(unused[0], given, team, first)

        def make(folder: Path) -> dict[str, Any]:
            run.begin(dump_settings(problem.settings), model.FILE)
            shared = bool(sync or cluster)
            worthwhile = shared or problem.counts["train"] >= _WORTH_WORKERS
            most = problem.settings.clusters.batches // _BATCHES_A_WORKER if worthwhile else 1
            least = 2 if shared and first == "cpu" else 1
            devices = replica_devices(machines, device, workers, least, most)
            return _train(run, folder, unused, problem, machines, devices)

        chosen: dict[str, Any] = {"trials": [], "form": problem.settings.network.kind}
        if searching:
            chosen = run.stage("search", _inputs(unused[0], given), choose)
            problem = given.in_form(search.form_of(chosen))
        output = partial(verify_arrays, run.path / model.FILE)
        inputs = _inputs(unused[0], problem)
        result = run.stage("training", inputs, make, precious=True, output=output)
        return run.finish(result | chosen | summary, started)


def _as_begun(run: Path, settings: TrainSettings) -> TrainSettings:
    """A run goes on under the defaults that it began with, and takes back its own config."""
    if edition_of(run) == 1:
        task = settings.columns.task.replace("auto", "classification")
        columns = settings.columns.model_copy(update={"task": task, "dates": False})
        return resolved(settings.model_copy(update={"columns": columns}), TrainSettings.LEGACY)
    used, given = run / "config.yaml", run / "stages/search" / _GIVEN
    if used.exists() and given.exists():
        may_replace(given)
        free: Any = {"faults": True, "sync": {"method"}}
        if load_settings(TrainSettings, used).model_dump(exclude=free) == settings.model_dump(
            exclude=free
        ):
            changes = {"faults": settings.faults.model_dump(), "sync.method": settings.sync.method}
            return load_settings(TrainSettings, given, flags=dict(flatten(changes)))
    return settings


def _train(
    run: Run,
    folder: Path,
    unused: list[Graph],
    problem: Problem,
    machines: Machines,
    devices: list[str],
) -> dict[str, Any]:
    graph, settings = unused.pop(), problem.settings
    prepared, sizes = Prepared.of(graph, problem), settings.network
    objective, taught = prepared.job.objective, problem.split == TRAIN
    known = Known.of(graph, objective.truth, taught) if sizes.labels else None
    # Nodes without features must be as welcome to the model later as they were now.
    blank = graph.features and graph.features.blank
    columns = settings.columns.model_copy(update={"missing": "zeros"} if blank else {})
    del graph
    method = settings.sync.method if len(devices) > 1 or machines.cluster else None
    log.info(
        "  %s, %d layers of %d units, %d batches an epoch, %s",
        sizes.kind, sizes.layers, sizes.width, settings.clusters.batches,
        f"{len(devices)} workers by {method}" if method else f"one worker on {devices[0]}",
    )  # fmt: skip
    evaluator = Evaluator(prepared, devices[0])
    with (
        threads(blas=sizes.width >= WIDE and not method),
        machines.team(len(devices), gpus=devices[0] != "cpu") if method else nullcontext() as team,
    ):
        trainer = GraphTrainer(prepared, evaluator, devices, team, folder, run.record)
        trainer.fit()
    notes, best, labels = trainer.notes, trainer.arrays["best"], problem.labels
    errors = evaluator.errors(best, VALIDATION, notes["val"])
    test, network = evaluator.scores(best, TEST, notes["val"]), evaluator.network
    network.biases[-1].data -= network.on_device(objective.lean)
    threshold = evaluator.threshold(notes["val"]) if labels.multi else None
    offsets = evaluator.offsets({} if labels.multi else notes["val"])
    rest = labels.classes, threshold, offsets, objective.units, known
    model.Model(network, prepared.viewer, columns, *rest).save(run.path / model.FILE)
    two = len(labels.classes) == 2 and not labels.multi
    return {
        "metric": evaluator.metric,
        "val": notes["val"],
        "test": test,
        "positive_class": labels.classes[objective.positive] if two else None,
        "commonest_errors": errors,
        "epochs": notes["epochs"],
        "best_epoch": notes["best_epoch"],
        "workers": len(devices),
        "sync": method,
        "replica_distance": notes.get("replica_distance"),
    }


def _inputs(graph: Graph, problem: Problem) -> dict[str, Any]:
    """What a stage depends on."""
    settings, names = problem.settings, (problem.encoding.names, problem.labels.classes)
    arrays = [graph.edges, problem.labels.values, problem.split]
    arrays += [graph.features.values] if graph.features else []
    arrays += [] if settings.adjacency.directions == "together" else [graph.arcs]
    digest = matrix_digest(np.frombuffer(repr(names).encode(), np.uint8), *arrays)
    return settings.model_dump(exclude={"columns", "faults"}) | {"the graph": digest}
