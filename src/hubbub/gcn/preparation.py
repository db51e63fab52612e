"""From a graph and settings to all that training on it needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.delimited import is_number
from hubbub.formats.graphs.graph import SET_NAMES, TRAIN, Graph, Labels
from hubbub.gcn.clusters import ClusterJob
from hubbub.gcn.defaults import for_graph
from hubbub.gcn.encoding import Encoding
from hubbub.gcn.partition import parts_of
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.splits import settled_split
from hubbub.gcn.subgraph import normalised

_FEWEST_SUSPECT, _DOMINANT = 20, 0.9  # classes; and a share of the labels


@dataclass(frozen=True)
class Problem:
    """What is quick to work out, and decides whether a run has been done already."""

    settings: TrainSettings
    encoding: Encoding
    labels: Labels
    split: Array

    @classmethod
    def of(cls, graph: Graph, settings: TrainSettings) -> Self:
        labels, nodes = graph.labels, len(graph.nodes)
        if labels is None or not labels.known.any():
            raise HubbubError("no node has a label: give some with --labels")
        if len(labels.classes) < 2:
            raise HubbubError(f"every label is '{labels.classes[0]}': label some of another class")
        log.info("%d nodes, %d edges, %d classes", nodes, graph.edges.nnz // 2, len(labels.classes))
        if len(isolated := np.flatnonzero(np.diff(graph.edges.indptr) == 0)):
            names = some([str(graph.nodes[at]) for at in isolated.tolist()])
            log.info("  %d nodes have no edge: %s", len(isolated), names)
        if not labels.multi:
            _check_classes(labels)
        split = settled_split(labels, graph.split)
        encoding = Encoding.of(graph, settings.scaling == "auto")
        labelled = int(np.sum(split == TRAIN))
        if (settings.clusters.parts or 0) > nodes:
            log.info("  there are more parts than nodes, so each node is a part")
        settings = for_graph(settings, nodes, labelled, encoding.scaling.sparse, not graph.features)
        return cls(settings, encoding, labels, split)

    @property
    def counts(self) -> dict[str, int]:
        return {name: int(np.sum(self.split == code)) for code, name in enumerate(SET_NAMES)}


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    adjacency: Sparse
    inputs: Array | Sparse
    job: ClusterJob

    @classmethod
    def of(cls, graph: Graph, problem: Problem) -> Self:
        settings, edges = problem.settings, Sparse.of(graph.edges)
        part_of = parts_of(graph.edges, settings.clusters.parts)
        adjacency = normalised(edges, settings.adjacency)
        inputs = problem.encoding.inputs(
            graph, adjacency if settings.adjacency.precompute else None
        )
        width, train_mask = problem.encoding.width, problem.split == TRAIN
        job = ClusterJob(edges, inputs, width, problem.labels, train_mask, part_of, settings)
        return cls(problem, adjacency, inputs, job)


def _check_classes(labels: Labels) -> None:
    sizes = np.bincount(labels.values[labels.known], minlength=len(labels.classes))
    numbers = [float(str(c).replace(",", ".")) for c in labels.classes if is_number(str(c))]
    quantities = 2 * sum(not number.is_integer() for number in numbers) > len(sizes)
    if len(sizes) > _FEWEST_SUSPECT and (quantities or len(sizes) > sizes.sum() / 2):
        raise HubbubError(
            f"{sizes.sum()} labels have {len(sizes)} different values, such as "
            f"'{labels.classes[0]}', so they are ids or quantities, and regression is not offered: "
            "group them into classes, or check --label"
        )
    if (share := sizes.max() / sizes.sum()) >= _DOMINANT:
        log.warning(
            "%.1f%% of the labels are '%s', and always saying so is as accurate as that: judge "
            "the rare classes by their probabilities", 100 * share, labels.classes[sizes.argmax()],
        )  # fmt: skip
