"""A folder in the layout of DGL's ``CSVDataset``: ``meta.yaml``, and the tables that it names."""

from pathlib import Path
from typing import Any

from hubbub.base.config import read_yaml
from hubbub.base.errors import HubbubError
from hubbub.formats.graphs.columns import Columns

META = "meta.yaml"


def dgl_tables(folder: Path, columns: Columns) -> tuple[Path, Path, Columns]:
    """The edges, the nodes, and the columns with those that the user has not named filled in."""
    meta = read_yaml(folder / META)

    def only(key: str) -> dict[str, Any]:
        entries = meta.get(key)
        if isinstance(entries, list) and len(entries) > 1:
            raise HubbubError(f"{folder / META} has several kinds of {key}: make one table of them")
        entry = entries[0] if isinstance(entries, list) and entries else None
        if not isinstance(entry, dict) or not isinstance(entry.get("file_name"), str):
            raise HubbubError(f"{folder / META} has no {key} with a file_name: add one")
        return entry

    edges, nodes = only("edge_data"), only("node_data")
    if meta.get("graph_data"):
        raise HubbubError(f"{folder / META} describes several graphs: labelling nodes takes one")
    named = {
        "source": columns.source or str(edges.get("src_id_field", "src_id")),
        "target": columns.target or str(edges.get("dst_id_field", "dst_id")),
        "node": columns.node or str(nodes.get("node_id_field", "node_id")),
    }
    return (
        folder / edges["file_name"],
        folder / nodes["file_name"],
        columns.model_copy(update=named),
    )
