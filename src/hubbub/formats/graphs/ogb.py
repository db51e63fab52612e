"""A node-classification folder of the Open Graph Benchmark, as it is downloaded."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.formats.delimited import Table
from hubbub.formats.graphs.arrays import Wanted, graph_of, load_npz
from hubbub.formats.graphs.graph import Graph


def read_ogb(folder: Path, split: Path | None, wanted: Wanted) -> Graph:
    """Read ``folder``, which is or holds ``raw/``. ``split`` is a subfolder of ``split/``."""
    raw = folder / "raw" if (folder / "raw").is_dir() else folder
    if (raw / "relations").is_dir() or (raw / "edge_index_dict.npz").exists():
        raise HubbubError(f"{raw} has several kinds of node: make one edge list of it")
    labelled = wanted.labels
    arrays = _binary(raw, labelled) if (raw / "data.npz").exists() else _text(raw, labelled)
    if chosen := split or (wanted.split and _only_split(raw.resolve().parent / "split")):
        for name in ("train", "valid", "test"):
            if path := _find(chosen, name):
                arrays[f"{name}_idx"] = _integers(path, 1, arrays["num_nodes"])[:, 0]
    return graph_of(arrays, str(folder), replace(wanted, split=True))


def _text(raw: Path, labelled: bool) -> dict[str, Any]:
    edges, counts = _find(raw, "edge"), _find(raw, "num-node-list")
    if not edges or not counts:
        raise HubbubError(
            f"{raw} has no edge.csv.gz and num-node-list.csv.gz, as an OGB folder would: name an "
            ".npz file, or an edge list with --features and --labels"
        )
    count = _one_graph(raw, _integers(counts, 1))
    arrays: dict[str, Any] = {"num_nodes": count, "edge_index": _integers(edges, 2, count).T}
    if path := _find(raw, "node-feat"):
        table = Table(path, header=False)
        every = range(table.width)
        parts = [table.numbers(*chunk, every, "mend it", gaps=True) for chunk in table.chunks()]
        arrays["features"] = np.concatenate(parts)
    if labelled and (path := _find(raw, "node-label")):
        table, parts = Table(path, header=False), []
        for lines, rows in table.chunks():
            cure = "write nan for no label"
            parts.append(table.numbers(lines, rows, range(table.width), cure, gaps=True))
        arrays["labels"] = np.concatenate(parts)
    if path := _find(raw, "edge-feat"):
        log.info("  %s is not used", path)
    return arrays


def _binary(raw: Path, labelled: bool) -> dict[str, Any]:
    data = load_npz(raw / "data.npz")
    arrays = {"edge_index": data.get("edge_index"), "features": data.get("node_feat")}
    if labelled and (raw / "node-label.npz").exists():
        arrays["labels"] = load_npz(raw / "node-label.npz").get("node_label")
    return arrays | {"num_nodes": _one_graph(raw, data.get("num_nodes_list", np.zeros(0)))}


def _one_graph(raw: Path, counts: Array) -> int:
    if counts.size != 1:
        raise HubbubError(f"{raw} lists {counts.size} graphs: node classification takes one")
    return int(counts.item())


def _only_split(folder: Path) -> Path | None:
    found = sorted(path for path in folder.glob("*") if path.is_dir())
    if len(found) > 1:
        raise HubbubError(f"{folder} holds several splits: choose one, as --split {found[0]}")
    return found[0] if found else None


def _find(folder: Path, name: str) -> Path | None:
    return next((p for end in (".csv.gz", ".csv") if (p := folder / f"{name}{end}").exists()), None)


def _integers(path: Path, width: int, nodes: int | None = None) -> Array:
    """A CSV file of integers, (rows, width). With ``nodes``, they must be below that number."""
    table, parts, limit = Table(path, header=False), [], nodes or 2**62
    if table.width != width:
        table.refuse(
            table.first[0], f"it has {table.width} columns, not {width}: download it again"
        )
    for lines, rows in table.chunks():
        try:
            values = np.array(rows, np.int64)
        except (ValueError, OverflowError):
            whole = [[c if c.isdecimal() and len(c) < 19 else -1 for c in row] for row in rows]
            values = np.array(whole, np.int64)
        if (wrong := (values < 0) | (values >= limit)).any():
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            wanted = f"one of the nodes 0 to {limit - 1}" if nodes else "a count"
            table.refuse(lines[row], f"'{rows[row][column]}' is not {wanted}: mend the line")
        parts.append(values)
    return np.concatenate(parts)
