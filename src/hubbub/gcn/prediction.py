"""Every node's class or quantity, from a trained model: as arrays, or streamed into a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import special

from hubbub.base.arrays import Array
from hubbub.base.config import Settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_file
from hubbub.base.foreign import check_ending
from hubbub.base.guard import guarded, protect
from hubbub.base.progress import log, progress
from hubbub.base.text import some
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.frames import arrow
from hubbub.formats.graphs.graph import Graph, one_hot
from hubbub.formats.graphs.reading import read_graph
from hubbub.formats.run_files import own_files
from hubbub.formats.sheets import is_formula
from hubbub.gcn.inference import Inference
from hubbub.gcn.model import Model
from hubbub.gcn.objective import as_inputs, quantities_of, standardised
from hubbub.training.devices import devices_of

_NEEDS_QUOTES = re.compile('[",\t\r\n]')


class _Reading(Settings):
    columns: Columns = Columns()


@dataclass(frozen=True)
class Predictions:
    nodes: list[Any]
    labels: list[Any]
    """For each node its class; a list of them from a multi-label model; or its quantity."""
    classes: list[Any]
    probabilities: Array
    """A row for each node and a column for each class."""
    embeddings: Array | None
    """The last hidden layer, if it was asked for."""

    def to_pandas(self) -> Any:
        """A frame with ``node``, ``label``, and a column for each probability and embedding."""
        try:
            import pandas
        except ImportError:
            raise HubbubError("to_pandas needs pandas: run pip install pandas") from None
        return pandas.DataFrame(_columns(self))

    def to_arrow(self) -> Any:
        """The same as an Arrow table."""
        return arrow().table(_columns(self))


def _numbers(found: Predictions) -> tuple[list[str], Array]:
    names = [f"p_{name}" for name in found.classes]
    if found.embeddings is None:
        return names, found.probabilities
    names += [f"e_{index}" for index in range(found.embeddings.shape[1])]
    return names, np.hstack([found.probabilities, found.embeddings])


def _columns(found: Predictions) -> dict[str, Any]:
    names, numbers = _numbers(found)
    return {"node": found.nodes, "label": found.labels} | dict(zip(names, numbers.T, strict=True))


def predict(
    model: StrPath,
    graph: Any,
    *,
    features: Any = None,
    labels: Any = None,
    overrides: Sequence[str] = (),
    embeddings: bool = False,
    device: str = "auto",
) -> Predictions:
    """Label every node of ``graph``, which may differ from the one trained on.

    ``model`` is a run folder. If it takes known labels as inputs, a table of ``labels`` replaces
    those that it was trained on. ``overrides`` are ``columns.key=value`` strings, for tables
    that differ from the run's.
    """
    blocks = list(_blocks(model, graph, features, labels, overrides, embeddings, device))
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
    features: Any = None,
    labels: Any = None,
    overrides: Sequence[str] = (),
    embeddings: bool = False,
    device: str = "auto",
    exact_ids: bool = False,
) -> int:
    """Write what ``predict`` gives to a CSV, TSV or Parquet file, a few nodes at a time.

    Returns the number of nodes. In text, an id or label that a spreadsheet would run as a formula
    gets an apostrophe before it, unless ``exact_ids`` is set.
    """
    check_ending(out := Path(out), (".csv", ".tsv", ".parquet"))
    protect(*(Path(own) for own in (graph, features, labels) if isinstance(own, str | PathLike)))
    blocks = _blocks(model, graph, features, labels, overrides, embeddings, device)
    with atomic_file(out) as file:
        if out.suffix.lower() == ".parquet":
            return _write_parquet(file, blocks)
        return _write_text(file, out, blocks, exact_ids)


def _write_parquet(file: IO[bytes], blocks: Iterator[Predictions]) -> int:
    pyarrow, first, written = arrow(), next(blocks), 0
    schema = first.to_arrow().schema
    if isinstance(first.labels[0], list):  # the first nodes may have none to tell their type by
        kind = pyarrow.list_(pyarrow.array(first.classes).type)
        schema = schema.set(1, pyarrow.field("label", kind))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for block in chain([first], blocks):
            writer.write_table(pyarrow.table(_columns(block), schema))
            written += len(block.nodes)
    return written


def _write_text(file: IO[bytes], out: Path, blocks: Iterator[Predictions], exact_ids: bool) -> int:
    mark, written, formulas = "\t" if out.suffix.lower() == ".tsv" else ",", 0, 0

    def cell(value: Any) -> str:
        nonlocal formulas
        if isinstance(value, float):
            return f"{value:.8g}"
        text = ";".join(map(str, value)) if isinstance(value, list) else str(value)
        if not exact_ids and is_formula(text):
            formulas, text = formulas + 1, f"'{text}"
        bare = text == text.strip() and not _NEEDS_QUOTES.search(text)
        return text if bare else '"{}"'.format(text.replace('"', '""'))

    for block in blocks:
        names, numbers = _numbers(block)
        lines = [] if written else [mark.join(map(cell, ["node", "label", *names])) + "\n"]
        layout = mark.join(["%s", "%s", *len(names) * ["%.6g"]]) + "\n"
        rows = zip(map(str, block.nodes), block.labels, numbers.tolist(), strict=True)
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
    features: Any,
    labels: Any,
    overrides: Sequence[str],
    embeddings: bool,
    device: str,
) -> Iterator[Predictions]:
    model = Model.load(Path(place), devices_of(device)[0])
    protect(*own_files(Path(place)))
    if embeddings and len(model.network.weights) == 1:
        raise HubbubError("a model of one layer has no embeddings: train one with more layers")
    if labels is not None and not model.known:
        log.warning("the model takes no labels as inputs, so these are not used")
        labels = None
    task = {"columns.task": "regression" if model.units else "classification"}
    columns = load_settings(_Reading, _Reading(columns=model.columns), overrides, task).columns
    expected = model.viewer.encoding.table_columns
    graph = read_graph(source, columns, features, labels, expected=expected)
    if model.viewer.adjacency.directions not in (None, "together") and graph.arcs is graph.edges:
        log.warning("the model was trained on edges with a direction, and these all go both ways")
    shown = None
    if model.known:
        truth, known = model.known.placed(graph) if labels is None else _coded(graph, model)
        shown = as_inputs(truth, known, len(model.classes))
    view, nodes = model.viewer(graph, shown), graph.nodes
    del graph
    with progress("nodes", len(nodes)) as advance:
        for at, outputs, hidden in Inference(model.network, view).blocks(embeddings):
            found, probabilities = _decided(outputs, model)
            yield Predictions(list(nodes[at]), found, model.classes, probabilities, hidden)
            advance(len(outputs))


def _coded(graph: Graph, model: Model) -> tuple[Array, Array]:
    """The graph's labels in the model's terms, and which nodes have them."""
    labels = graph.labels
    assert labels
    if model.units:
        return standardised(labels.values, model.units), labels.known
    code = {str(name): at for at, name in enumerate(model.classes)}
    if new := [str(name) for name in labels.classes if str(name) not in code]:
        raise HubbubError(f"the model has no class {some(new)}: leave those labels out")
    codes = np.array([*(code[str(name)] for name in labels.classes), -1])
    if model.threshold is None and labels.multi:
        raise HubbubError("the model gives each node one label, and some have several: keep one")
    if labels.multi:
        return labels.values @ one_hot(codes[:-1], len(code)), labels.known
    own = codes[labels.values]
    return own if model.threshold is None else one_hot(own, len(code)).toarray(), labels.known


def _decided(outputs: Array, model: Model) -> tuple[list[Any], Array]:
    """Each node's label, and its probabilities."""
    classes = model.classes
    if model.units:
        return quantities_of(outputs, model.units).tolist(), outputs[:, :0]
    if model.threshold is None:
        best = (outputs + model.offsets).argmax(axis=1).tolist()
        return [classes[index] for index in best], special.softmax(outputs, axis=1)
    above = outputs > model.threshold
    return [[classes[index] for index in row.nonzero()[0]] for row in above], special.expit(outputs)
