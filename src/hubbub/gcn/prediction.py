"""Every node's class, from a trained model: as arrays, or streamed into a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from hubbub.base.arrays import Array
from hubbub.base.config import Settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file
from hubbub.base.foreign import check_ending
from hubbub.base.guard import guarded, protect
from hubbub.base.progress import log, progress
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph, table_path
from hubbub.formats.run_files import own_files
from hubbub.formats.sheets import is_formula
from hubbub.gcn.inference import Inference
from hubbub.gcn.model import Model
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import normalised
from hubbub.training.devices import devices_of

_NEEDS_QUOTES = re.compile('[",\t\r\n]')


class _Reading(Settings):
    columns: Columns = Columns()


@dataclass(frozen=True)
class Predictions:
    nodes: list[Any]
    labels: list[Any]
    """For each node its class; or from a multi-label model, a list of them."""
    classes: list[Any]
    probabilities: Array
    """A row for each node and a column for each class."""
    embeddings: Array | None
    """The last hidden layer, if it was asked for."""


def predict(
    model: StrPath,
    graph: Any,
    *,
    features: StrPath | None = None,
    overrides: Sequence[str] = (),
    embeddings: bool = False,
    device: str = "auto",
) -> Predictions:
    """Classify every node of ``graph``, which may differ from the one trained on.

    ``model`` is a run folder. ``overrides`` are ``columns.key=value`` strings, for tables that
    differ from the run's.
    """
    blocks = list(_blocks(model, graph, features, overrides, embeddings, device))
    return Predictions(
        [node for block in blocks for node in block.nodes],
        [label for block in blocks for label in block.labels],
        blocks[0].classes,
        np.concatenate([block.probabilities for block in blocks]),
        np.concatenate([b.embeddings for b in blocks]) if embeddings else None,
    )


@guarded()
def write_predictions(
    model: StrPath,
    graph: Any,
    out: StrPath,
    *,
    features: StrPath | None = None,
    overrides: Sequence[str] = (),
    embeddings: bool = False,
    device: str = "auto",
    exact_ids: bool = False,
) -> int:
    """Write what ``predict`` gives to a CSV file (TSV by that ending), a few nodes at a time.

    Returns the number of nodes. An id or label that a spreadsheet would run as a formula gets an
    apostrophe before it, unless ``exact_ids`` is set.
    """
    check_ending(Path(out), (".csv", ".tsv"))
    protect(*(Path(place) for place in (graph, features) if isinstance(place, str | PathLike)))
    mark = "\t" if Path(out).suffix.lower() == ".tsv" else ","
    written = formulas = 0

    def cell(value: Any) -> str:
        nonlocal formulas
        text = ";".join(map(str, value)) if isinstance(value, list) else str(value)
        if not exact_ids and is_formula(text):
            formulas, text = formulas + 1, f"'{text}"
        bare = text == text.strip() and not _NEEDS_QUOTES.search(text)
        return text if bare else '"{}"'.format(text.replace('"', '""'))

    with atomic_file(Path(out)) as file:
        for block in _blocks(model, graph, features, overrides, embeddings, device):
            numbers, names = block.probabilities, [f"p_{name}" for name in block.classes]
            if block.embeddings is not None:
                numbers = np.hstack([numbers, block.embeddings])
                names += [f"e_{index}" for index in range(block.embeddings.shape[1])]
            lines = [] if written else [mark.join(map(cell, ["node", "label", *names])) + "\n"]
            layout = mark.join(["%s", "%s", *len(names) * ["%.6g"]]) + "\n"
            rows = zip(block.nodes, block.labels, numbers.tolist(), strict=True)
            lines += [layout % (cell(node), cell(label), *rest) for node, label, rest in rows]
            file.write("".join(lines).encode())
            written += len(block.nodes)
    if formulas:
        log.warning(
            "in %s, %d ids or labels that a spreadsheet would run as formulas have an apostrophe "
            "before them: --exact-ids leaves it out", out, formulas,
        )  # fmt: skip
    return written


def _blocks(
    place: StrPath,
    source: Any,
    features: StrPath | None,
    overrides: Sequence[str],
    embeddings: bool,
    device: str,
) -> Iterator[Predictions]:
    model = Model.load(Path(place), devices_of(device)[0])
    protect(*own_files(Path(place)))
    if embeddings and len(model.network.weights) == 1:
        raise HubbubError("a model of one layer has no embeddings: train one with more layers")
    columns = load_settings(_Reading, _Reading(columns=model.columns), overrides).columns
    table = table_path(features)
    graph = read_graph(source, columns, table, expected=model.encoding.table_columns)
    adjacency = normalised(Sparse.of(graph.edges), model.adjacency)
    aggregated = bool(model.adjacency.precompute)
    inputs, nodes = model.encoding.inputs(graph, adjacency if aggregated else None), graph.nodes
    del graph
    classes = model.classes
    with progress("nodes", len(nodes)) as advance:
        inference = Inference(model.network, adjacency, inputs, aggregated)
        for at, logits, hidden in inference.blocks(embeddings):
            labels: list[Any]
            if model.threshold is None:
                labels = [classes[index] for index in logits.argmax(axis=1).tolist()]
                probabilities = special.softmax(logits, axis=1)
            else:
                above = logits > model.threshold
                labels = [[classes[index] for index in row.nonzero()[0]] for row in above]
                probabilities = special.expit(logits)
            yield Predictions(list(nodes[at]), labels, classes, probabilities, hidden)
            advance(len(logits))
