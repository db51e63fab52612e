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
from hubbub.formats.delimited import Table, plain
from hubbub.formats.graphs.arrays import Wanted, graph_of, load_npz
from hubbub.formats.graphs.columns import LABEL, Columns
from hubbub.formats.graphs.dgl import META, dgl_tables
from hubbub.formats.graphs.edges import EdgeRows
from hubbub.formats.graphs.features import FeatureRows, read_features
from hubbub.formats.graphs.frames import is_frame, origin_of
from hubbub.formats.graphs.graph import (
    Features,
    Graph,
    natural_order,
    ranks_of,
    undirected,
)
from hubbub.formats.graphs.labels import LabelRows
from hubbub.formats.graphs.nodes import Nodes
from hubbub.formats.graphs.ogb import read_ogb
from hubbub.formats.graphs.sets import MASKS, SplitRows


def read_graph(
    source: Any,
    columns: Columns,
    features: Any = None,
    labels: Any = None,
    split: Any = None,
    *,
    expected: Mapping[str, bool] | None = None,
) -> Graph:
    """Read a graph from a path, a frame or arrays. Tables replace what it holds itself.

    ``expected`` is given for a trained model: its features, and whether each is categorical.
    """
    tables, labelled = _Tables(columns, features, labels, split, expected), expected is None
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if is_frame(source):
        return _from_edge_list(source, tables)
    if path and path.suffix.lower() != ".npz" and not path.is_dir():
        check_readable(path, "save it as an edge list in CSV or Parquet, or as .npz")
    wanted = Wanted(
        labelled and labels is None, labelled and split is None, columns.task, columns.fold
    )
    if path is None:
        graph = graph_of(source, "the graph", wanted)
    elif (path / META).is_file():
        return _from_dgl(path, tables)
    elif path.is_dir():
        own = Path(split) if isinstance(split, str | os.PathLike) and Path(split).is_dir() else None
        graph = read_ogb(path, own, wanted)
        tables = replace(tables, split=None) if own else tables
    elif path.suffix.lower() == ".npz":
        graph = graph_of(load_npz(path), str(path), wanted)
    else:
        return _from_edge_list(path, tables)
    return _with_tables(graph, tables)


@dataclass(frozen=True)
class _Tables:
    columns: Columns
    features: Any
    labels: Any
    split: Any
    expected: Mapping[str, bool] | None

    def open(self, nodes: Nodes) -> tuple[FeatureRows | None, LabelRows | None]:
        """Read the features, and begin the labels."""
        labels = None if self.labels is None else LabelRows(self.labels, self.columns)
        if self.features is None:
            return None, labels
        taken = labels.names_taken_in(self.features) if labels else []
        return read_features(self.features, self.columns, nodes, taken, self.expected), labels


def _from_dgl(folder: Path, tables: _Tables) -> Graph:
    edges, nodes, columns = dgl_tables(folder, tables.columns)
    own = tables.labels is None and tables.expected is None
    labels, features = nodes if own else tables.labels, tables.features
    names = set(map(plain, Table(nodes, header=True).names or ()))
    others = map(plain, (columns.node, *columns.labels, *columns.ignored))
    if features is None and names.difference(MASKS, LABEL, others):
        features = nodes
    return _from_edge_list(
        edges, replace(tables, columns=columns, features=features, labels=labels)
    )


def _with_tables(graph: Graph, tables: _Tables) -> Graph:
    columns, features, split = tables.columns, origin_of(tables.features, "features"), tables.split
    if tables.features is None and tables.labels is None and split is None:
        return graph
    nodes, sets, count = Nodes(map(str, graph.nodes)), SplitRows(columns.fold), len(graph.nodes)
    rows, label_rows = tables.open(nodes)
    if label_rows:
        label_rows.read(nodes, sets if split is None else None)
    if split is not None:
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


def _from_edge_list(source: Any, tables: _Tables) -> Graph:
    columns, features, split = tables.columns, origin_of(tables.features, "features"), tables.split
    edges, labels = origin_of(source, "edges"), origin_of(tables.labels, "labels")
    nodes, sets = Nodes(), SplitRows(columns.fold)
    rows, label_rows = tables.open(nodes)
    edge_rows = EdgeRows(source, columns, nodes)
    before_labels = len(nodes)
    mentioned = (
        label_rows.read(nodes, sets if split is None else None) if label_rows else np.zeros(0)
    )
    edge_rows.reconsider_header()
    count = len(nodes)
    nodes.check_spellings()
    if rows and columns.missing == "refuse":
        unknown = np.arange(len(rows.nodes), count)
        if rows.features.from_triples:  # there a node whose features are all zero has no line
            unknown = np.setdiff1d(unknown, mentioned)
        cure = "add it there, correct its id, or --set columns.missing=zeros"
        _refuse_unknown(nodes, unknown, str(features), cure)
    if split is not None:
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
            f"{len(lone)} of the {len(np.unique(mentioned))} nodes of {labels} have no "
            f"edges or features: its ids are like '{lone[0]}', and those of {edges} like "
            f"'{ids[0]}': use the same ids, or name their column with --node"
        )
    if lone:
        log.warning("%d labelled nodes have no edges or features: %s", len(lone), some(lone))

    # Sorted, so that the order of the files' lines changes nothing.
    order = natural_order(ids)
    rank, found = ranks_of(order), label_rows.labels(count) if label_rows else None
    chosen = sets.array(count)
    listed = rank[sources], rank[targets], weights
    return Graph(
        edge_rows.restored([ids[at] for at in order]),
        undirected(count, *listed),
        _placed(rows, rank) if rows else None,
        found.of(order) if found else None,
        None if chosen is None else chosen[order],
        listed,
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
