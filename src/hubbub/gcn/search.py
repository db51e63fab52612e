"""Choosing the form of the network: each is trained briefly, by one worker, and scored on val."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.config import flatten
from hubbub.base.progress import log, progress
from hubbub.formats.graphs.graph import TRAIN, VALIDATION, Graph
from hubbub.gcn.defaults import Form, forms
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.partition import parts_of
from hubbub.gcn.preparation import Prepared, Problem
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.trainer import GraphTrainer, NotFinite, threads
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team
from hubbub.training.job import Epoch

_MOST_EPOCHS, _MOST_PATIENCE = 200, 40
_MOST_NODES = 50_000  # of a larger graph, some parts stand for the whole
_DOUBT = 0.5  # standard errors, by which another form must beat the plain one

Trial = dict[str, Any]
"""A form's ``name``, ``settings``, ``val`` scores, ``epochs`` and ``seconds``."""


def is_wanted(problem: Problem) -> bool:
    """Not if the user has described the network, or there is nothing to judge by."""
    given = {name for name, value in flatten(problem.settings.model_dump()) if value is not None}
    own = {name for name in given if name.startswith(("network.", "adjacency."))}
    own -= {"network.labels", "adjacency.directions", "adjacency.diagonal"}
    return not (own or problem.settings.adjacency.diagonal) and bool(problem.counts["val"])


def search(graph: Graph, problem: Problem, team: Team | None, device: str) -> dict[str, Any]:
    """The ``trials``, the best first, and the ``form`` that is chosen."""
    directed = problem.settings.adjacency.directions is None and graph.arcs is not graph.edges
    tried = _open_forms(problem, directed)
    problems = [each for _, each in tried.values()]
    parts = {
        count: parts_of(graph.edges, count)
        for count in {p.settings.clusters.parts for p in problems}
    }
    if len(graph.nodes) > _MOST_NODES and len(parts) == 1 and min(parts) > 1:
        kept, part_of = _sample(problem.split, parts[min(parts)])
        graph, parts = graph.of(kept), {min(parts): part_of}
        problem = replace(problem, labels=problem.labels.of(kept), split=problem.split[kept])
        log.info("  on %d of the nodes", len(kept))
    costs = np.array([each.settings.network.layers + 2 for each in problems])
    workers, seconds = max(team.size if team else 1, 1), problem.settings.search.seconds
    allowed = np.minimum(seconds * workers * costs / costs.sum(), seconds).tolist()
    orders = list(zip((each.settings for each in problems), allowed, strict=True))
    metric, trials = problems[0].metric, list[Trial]()
    with progress("forms", len(orders)) as advance:
        results = parallel_map(team, _try, _Ground(graph, problem, parts, device), orders)
        for (name, (form, _)), result in zip(tried.items(), results, strict=True):
            trials.append({"name": name, "settings": form} | result)
            score = f"val {metric} {result['val'][metric]:.4g}" if result["val"] else "diverged"
            log.info("  %s: %s, in %d epochs", name, score, result["epochs"])
            advance(1)
    trials.sort(key=lambda t: (-t["val"][metric], t["val"]["loss"]) if t["val"] else (math.inf,))
    return {"trials": trials, "form": _chosen(trials, metric, problem.counts["val"])["name"]}


def form_of(found: dict[str, Any]) -> Form:
    return next(trial["settings"] for trial in found["trials"] if trial["name"] == found["form"])


def _open_forms(problem: Problem, directed: bool) -> dict[str, tuple[Form, Problem]]:
    """Those that the user's settings leave possible, and different, each with the problem in it."""
    found: dict[TrainSettings, tuple[str, tuple[Form, Problem]]] = {}
    for name, form in reversed(forms(problem.traits, directed).items()):
        if not problem.settings.refusal(form["network.kind"]):
            formed = problem.in_form(form)
            found.setdefault(formed.settings, (name, (form, formed)))
    return dict(reversed(found.values()))


def _chosen(trials: list[Trial], metric: str, count: int) -> Trial:
    """Among many forms one wins by luck, and the plain one assumes the least of a new graph."""
    best, plain = trials[0], next((t for t in trials if t["name"] == "plain" and t["val"]), None)
    if plain is None:
        return best
    top, own = (trial["val"][metric] / (1 if metric == "r2" else 100) for trial in (best, plain))
    return plain if top - own < _DOUBT * math.sqrt(max(top * (1 - top), 0) / count) else best


def _sample(split: Array, part_of: Array) -> tuple[Array, Array]:
    """The nodes of those parts that are richest in both train and val, and their parts."""
    sizes = np.bincount(part_of)
    taught, judged = (np.bincount(part_of, split == own) for own in (TRAIN, VALIDATION))
    ranks = [np.argsort(np.argsort(-own / np.maximum(sizes, 1))) for own in (taught, judged)]
    order = np.argsort(np.minimum(*ranks), kind="stable")
    wanted = order[: max(np.searchsorted(sizes[order].cumsum(), _MOST_NODES), 2)]
    kept = np.flatnonzero(np.isin(part_of, wanted))
    return kept, np.unique(part_of[kept], return_inverse=True)[1].astype(np.int32)


@dataclass(frozen=True)
class _Ground:
    graph: Graph
    problem: Problem
    parts: dict[int, Array]
    """By how many there are in the whole graph."""
    device: str


class _BriefTrainer(GraphTrainer):
    quiet = True
    allowed, _first = math.inf, math.inf

    def after_epoch(self, epoch: Epoch) -> bool:
        stop = super().after_epoch(epoch)
        self._first = min(self._first, time.monotonic())  # the first may compile kernels
        return stop or time.monotonic() - self._first > self.allowed


def _try(ground: _Ground, order: tuple[TrainSettings, float]) -> Trial:
    (settings, allowed), started = order, time.monotonic()
    part_of, usual = ground.parts[settings.clusters.parts], settings.training
    brief = {
        "epochs": min(usual.epochs, _MOST_EPOCHS),
        "patience": min(usual.patience, _MOST_PATIENCE),
    }
    clusters = settings.clusters.model_copy(update={"parts": int(part_of.max()) + 1})
    changes = {"training": usual.model_copy(update=brief), "clusters": clusters}
    problem = replace(ground.problem, settings=settings.model_copy(update=changes))
    with threads(blas=False):
        prepared = Prepared.of(ground.graph, problem, part_of)
        trainer = _BriefTrainer(prepared, Evaluator(prepared, ground.device), [ground.device])
        trainer.allowed = allowed
        with suppress(NotFinite):
            trainer.fit()
    seconds = round(time.monotonic() - started, 2)
    return {"val": trainer.notes["val"], "epochs": trainer.notes["epochs"], "seconds": seconds}
