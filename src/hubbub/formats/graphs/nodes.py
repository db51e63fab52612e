"""Node ids, numbered as the tables mention them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.delimited import Table, plain
from hubbub.formats.graphs.columns import NODE, Columns


class Nodes:
    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.index = {name: number for number, name in enumerate(ids)}
        self._first_lines: list[tuple[int, Path, Array]] = []

    def __len__(self) -> int:
        return len(self.index)

    def of(self, table: Table, lines: list[int], rows: list[list[str]], *columns: int) -> Array:
        """The numbers of the ids in these columns, row after row. New ids get the next ones."""
        index, before = self.index, len(self.index)
        found = [index.setdefault(row[at], len(index)) for row in rows for at in columns]
        numbers = np.array(found, np.int32)
        if len(index) > before:
            new = np.flatnonzero(numbers >= before)
            firsts = new[np.unique(numbers[new], return_index=True)[1]]
            self._first_lines.append((before, table.path, np.array(lines)[firsts // len(columns)]))
        if "" in index:
            table.refuse(
                lines[found.index(index[""]) // len(columns)], "a node id is empty: give it"
            )
        return numbers

    def first_mention(self, number: int) -> str:
        before, path, lines = next(e for e in reversed(self._first_lines) if e[0] <= number)
        return f"{path}:{lines[number - before]}"


def node_column(table: Table, columns: Columns) -> int:
    """The one named, if this table has it; else one with a usual name, or the first."""
    if columns.node and (columns.node.isdecimal() or table.find([plain(columns.node)]) is not None):
        return table.column(columns.node, "--node")
    found = table.find(NODE)
    if columns.node and found is None and table.names:
        return table.column(columns.node, "--node")
    return found or 0
