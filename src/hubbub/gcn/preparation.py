"""From a graph and settings to all that training on it needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.config import resolved
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.graphs.graph import SET_NAMES, TRAIN, Graph, Labels
from hubbub.gcn.clusters import ClusterJob
from hubbub.gcn.defaults import Form, Traits, for_graph
from hubbub.gcn.encoding import Encoding
from hubbub.gcn.objective import Objective, as_inputs
from hubbub.gcn.partition import parts_of
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.splits import settled_split
from hubbub.gcn.stencil import Stencil
from hubbub.gcn.view import View, Viewer

_FEWEST_SUSPECT = 20  # classes


@dataclass(frozen=True)
class Problem:
    """What is quick to work out, and decides whether a run has been done already."""

    settings: TrainSettings
    """As they were given, until the problem is put ``in_form``."""
    encoding: Encoding
    labels: Labels
    split: Array

    @classmethod
    def of(cls, graph: Graph, settings: TrainSettings) -> Self:
        labels, nodes = graph.labels, len(graph.nodes)
        if labels is None or not labels.known.any():
            raise HubbubError("no node has a label: give some with --labels")
        _check(labels)
        kinds = "quantities" if labels.numeric else f"{len(labels.classes)} classes"
        log.info("%d nodes, %d edges, %s", nodes, graph.edges.nnz // 2, kinds)
        if len(isolated := np.flatnonzero(np.diff(graph.edges.indptr) == 0)):
            names = some([str(graph.nodes[at]) for at in isolated.tolist()])
            log.info("  %d nodes have no edge: %s", len(isolated), names)
        if graph.split is None and settings.columns.fold > 1:
            raise HubbubError("--fold chooses among splits, and there is none: give --split")
        split = settled_split(labels, graph.split)
        encoding = Encoding.of(graph, settings.scaling == "auto")
        if (settings.clusters.parts or 0) > nodes:
            log.info("  there are more parts than nodes, so each node is a part")
        return cls(settings, encoding, labels, split)

    @property
    def counts(self) -> dict[str, int]:
        return {name: int(np.sum(self.split == code)) for code, name in enumerate(SET_NAMES)}

    @property
    def traits(self) -> Traits:
        labels, taught, commonest = self.labels, self.split == TRAIN, 0.0
        if not (labels.multi or labels.numeric):
            commonest = np.bincount(labels.values[taught]).max() / taught.sum()
        features = self.encoding.scaling.sparse, self.encoding.embedding_of is not None
        return Traits(len(taught), int(taught.sum()), *features, float(commonest))

    @property
    def metric(self) -> str:
        """The score that chooses the model."""
        if self.labels.numeric or self.labels.multi:
            return "r2" if self.labels.numeric else "micro_f1"
        if self.settings.training.rare_classes:
            return "average_precision" if len(self.labels.classes) == 2 else "macro_f1"
        return "roc_auc" if len(self.labels.classes) == 2 else "accuracy"

    def in_form(self, form: Form) -> Self:
        """With no null left in the settings."""
        settings = for_graph(resolved(self.settings, form), self.traits)
        if name := settings.refusal(kind := settings.network.kind):
            raise HubbubError(
                f"a {kind} network has no use for {name}: leave that out, or set network.kind"
            )
        return replace(self, settings=settings)


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    viewer: Viewer
    view: View
    job: ClusterJob

    @classmethod
    def of(cls, graph: Graph, problem: Problem, part_of: Array | None = None) -> Self:
        settings, taught = problem.settings, problem.split == TRAIN
        part_of = parts_of(graph.edges, settings.clusters.parts) if part_of is None else part_of
        objective = Objective.of(problem.labels, taught, settings.training.class_weights)
        shown = None
        if settings.network.labels:
            shown = as_inputs(objective.truth, taught, objective.outputs)
        viewer = Viewer.of(graph, settings.network.kind, settings.adjacency, problem.encoding)
        view, plain = viewer(graph, shown), viewer.kind == "plain"
        edges = Sparse.of(graph.edges) if plain else Stencil(view.adjacency, viewer.ways)
        inputs = view.inputs, viewer.width, shown
        return cls(
            problem, viewer, view, ClusterJob(edges, *inputs, objective, taught, part_of, settings)
        )


def _check(labels: Labels) -> None:
    known = labels.values[labels.known]
    if len(labels.classes) < 2 and not (labels.numeric and np.ptp(known)):
        only = known[0] if labels.numeric else labels.classes[0]
        raise HubbubError(f"every label is '{only}': label some of another class")
    if not labels.multi and len(labels.classes) > max(_FEWEST_SUSPECT, len(known) / 2):
        raise HubbubError(
            f"{len(known)} labels have {len(labels.classes)} different values, such as "
            f"'{labels.classes[0]}', so they may be ids: group them into classes, or check --label"
        )
