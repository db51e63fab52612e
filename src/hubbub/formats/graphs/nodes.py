"""Node ids, numbered as the tables mention them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.text import composed
from hubbub.formats.delimited import Table, plain
from hubbub.formats.graphs.columns import NODE, Columns


class _Numbers(dict[str, int]):
    """Numbers by id. Two Unicode forms of an id count as one, under its first spelling."""

    def __init__(self) -> None:
        self.ids: list[str] = []

    def __missing__(self, name: str) -> int:
        self[name] = number = self.setdefault(composed(name), len(self.ids))
        if number == len(self.ids):
            self.ids.append(name)
        return number


class Nodes:
    def __init__(self, ids: Iterable[str] = ()) -> None:
        self._numbers = _Numbers()
        self.ids = self._numbers.ids
        self.ids += ids
        self._numbers.update((composed(name), number) for number, name in enumerate(self.ids))
        self._first_lines: list[tuple[int, Path, Array]] = []

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, name: str) -> bool:
        return composed(name) in self._numbers

    def of(self, table: Table, lines: list[int], rows: list[list[str]], *columns: int) -> Array:
        """The numbers of the ids in these columns, row after row. New ids get the next ones."""
        index, before = self._numbers, len(self)
        found = [index[row[at]] for row in rows for at in columns]
        numbers = np.array(found, np.int32)
        if len(self) > before:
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
    """The column of ids: the one named if it is there, else one of a usual name, or the first."""
    if columns.node and (columns.node.isdecimal() or table.find([plain(columns.node)]) is not None):
        return table.column(columns.node, "--node")
    found = table.find(NODE)
    if columns.node and found is None and table.names:
        return table.column(columns.node, "--node")
    return found or 0
