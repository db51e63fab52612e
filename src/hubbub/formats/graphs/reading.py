"""Any source of a graph, joined with the tables that go with it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.foreign import check_readable
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.graphs.arrays import graph_of, load_npz
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.edges import EdgeRows
from hubbub.formats.graphs.features import FeatureRows, read_features
from hubbub.formats.graphs.graph import (
    Features,
    Graph,
    Labels,
    natural_order,
    ranks_of,
    undirected,
)
from hubbub.formats.graphs.labels import LabelRows, SplitRows
from hubbub.formats.graphs.nodes import Nodes
from hubbub.formats.graphs.ogb import read_ogb


def read_graph(
    source: Any,
    columns: Columns,
    features: Path | None = None,
    labels: Path | None = None,
    split: Path | None = None,
    *,
    expected: Mapping[str, bool] | None = None,
) -> Graph:
    """Read a graph from a path or from arrays. Tables replace what it holds itself.

    ``expected`` is given for a trained model: its features, and whether each is categorical.
    """
    tables = _Tables(columns, features, labels, split, expected)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() != ".npz" and not path.is_dir():
        check_readable(path, "save it as an edge list in CSV, or as .npz")
    if path is None:
        graph = graph_of(source, "the graph")
    elif path.is_dir():
        own = split if split and split.is_dir() else None
        graph = read_ogb(path, own, labelled=expected is None)
        tables = replace(tables, split=None) if own else tables
    elif path.suffix.lower() == ".npz":
        graph = graph_of(load_npz(path), str(path))
    else:
        return _from_edge_list(path, tables)
    return _with_tables(graph, tables)


def table_path(table: Any) -> Path | None:
    if table is not None and not isinstance(table, str | os.PathLike):
        raise HubbubError(
            f"a table cannot be a {type(table).__name__}: save it as CSV, and name it"
        )
    return None if table is None else Path(table)


@dataclass(frozen=True)
class _Tables:
    columns: Columns
    features: Path | None
    labels: Path | None
    split: Path | None
    expected: Mapping[str, bool] | None

    def open(self, nodes: Nodes) -> tuple[FeatureRows | None, LabelRows | None]:
        """Read the features, and begin the labels."""
        labels = LabelRows(self.labels, self.columns) if self.labels else None
        if not self.features:
            return None, labels
        taken = labels.names_taken_in(self.features) if labels else []
        return read_features(self.features, self.columns, nodes, taken, self.expected), labels


def _with_tables(graph: Graph, tables: _Tables) -> Graph:
    columns, features, split = tables.columns, tables.features, tables.split
    if not (features or tables.labels or split):
        return graph
    nodes, sets, count = Nodes(map(str, graph.nodes)), SplitRows(), len(graph.nodes)
    rows, label_rows = tables.open(nodes)
    if label_rows:
        label_rows.read(nodes, None if split else sets)
    if split:
        sets.read(split, columns, nodes)
    _refuse_unknown(nodes, np.arange(count, len(nodes)), "the graph", "correct its id")
    if rows and len(rows.nodes) < count and not rows.features.from_triples:
        lacking = [str(graph.nodes[at]) for at in np.setdiff1d(range(count), rows.nodes)]
        if columns.missing == "refuse":
            raise HubbubError(
                f"{features} has no row for node {some(lacking)}: add it, or --set "
                "columns.missing=zeros"
            )
    return replace(
        graph,
        features=_placed(rows, np.arange(count)) if rows else graph.features,
        labels=label_rows.labels(count) if label_rows else graph.labels,
        split=sets.array(count) if sets.sets else graph.split,
    )


def _from_edge_list(edges: Path, tables: _Tables) -> Graph:
    columns, features, split = tables.columns, tables.features, tables.split
    nodes, sets = Nodes(), SplitRows()
    rows, label_rows = tables.open(nodes)
    edge_rows = EdgeRows(edges, columns, nodes)
    before_labels = len(nodes)
    mentioned = label_rows.read(nodes, None if split else sets) if label_rows else np.zeros(0)
    edge_rows.reconsider_header()
    count = len(nodes)
    nodes.check_spellings()
    if rows and columns.missing == "refuse":
        unknown = np.arange(len(rows.nodes), count)
        if rows.features.from_triples:  # there a node whose features are all zero has no line
            unknown = np.setdiff1d(unknown, mentioned)
        cure = "add it there, correct its id, or --set columns.missing=zeros"
        _refuse_unknown(nodes, unknown, str(features), cure)
    if split:
        sets.read(split, columns, nodes)
        _refuse_unknown(nodes, np.arange(count, len(nodes)), "the graph", "correct its id")
    if not count:
        raise HubbubError(f"{edges} has no edges: check the path")
    ids = nodes.ids
    sources, targets, weights = edge_rows.arrays()
    late = [ends[ends >= before_labels] for ends in (sources, targets)]  # those of a first edge
    lone = [ids[at] for at in np.setdiff1d(range(before_labels, count), np.concatenate(late))]
    if 2 * len(lone) > len(np.unique(mentioned)):
        raise HubbubError(
            f"{len(lone)} of the {len(np.unique(mentioned))} nodes of {tables.labels} have no "
            f"edges or features: its ids are like '{lone[0]}', and those of {edges} like "
            f"'{ids[0]}': use the same ids, or name their column with --node"
        )
    if lone:
        log.warning("%d labelled nodes have no edges or features: %s", len(lone), some(lone))

    # Sorted, so that the order of the files' lines changes nothing.
    order = natural_order(ids)
    rank, found = ranks_of(order), label_rows.labels(count) if label_rows else None
    chosen = sets.array(count)
    return Graph(
        [ids[at] for at in order],
        undirected(count, rank[sources], rank[targets], weights),
        _placed(rows, rank) if rows else None,
        Labels(found.classes, found.values[order], found.known[order]) if found else None,
        None if chosen is None else chosen[order],
    )


def _refuse_unknown(nodes: Nodes, unknown: Array, home: str, cure: str) -> None:
    if len(unknown):
        name = nodes.ids[unknown[0]]
        others = f", nor are {len(unknown) - 1} more" if len(unknown) > 1 else ""
        raise HubbubError(
            f"{nodes.first_mention(unknown[0])}: node '{name}' is not in {home}{others}: {cure}"
        )


def _placed(rows: FeatureRows, rank: Array) -> Features:
    """Each row at its node's rank, and zeros for the nodes that have none."""
    values, places = rows.features.values, rank[rows.nodes]
    shape = len(rank), values.shape[1]
    if blank := len(rank) - len(places):
        log.info("  %d nodes have no features, and get zeros", blank)
    if sparse.issparse(values):
        entries = values.tocoo()
        placed = sparse.csr_array((entries.data, (places[entries.row], entries.col)), shape=shape)
    else:
        placed = np.zeros(shape, np.float32)
        placed[places] = values
    return replace(rows.features, values=placed, blank=blank)
