"""An edge list."""

from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.delimited import Table, is_number, plain
from hubbub.formats.graphs.columns import SOURCE, TARGET, WEIGHT, Columns
from hubbub.formats.graphs.frames import open_table
from hubbub.formats.graphs.nodes import Nodes


class EdgeRows:
    def __init__(self, source: Any, columns: Columns, nodes: Nodes) -> None:
        named = filter(str.isalpha, map(plain, (columns.source, columns.target, columns.weight)))
        words = {*SOURCE, *TARGET, *WEIGHT, *named}
        self._table = table = open_table(source, "edges", words, columns)
        self._nodes, self._doubtful = nodes, columns.header == "auto" and table.names is not None
        if table.width < 2:
            table.refuse(table.first[0], "an edge needs two columns: separate them with commas")
        if not (columns.source or columns.target) and _is_matrix(table):
            table.refuse(
                table.first[0],
                "this is an adjacency matrix: list the edges, as source,target rows. If it is a "
                "list, name its columns with --source and --target",
            )
        self._choose_columns(columns)
        self._ends: list[Array] = [np.zeros(0, np.int32)]
        self._weights: list[Array] = [np.zeros(0, np.float32)]
        for lines, cells in table.flat_chunks():
            self._add(lines, cells)

    def reconsider_header(self) -> None:
        """Take the header for an edge if it names a node. Call this once all nodes are known."""
        table, (line, cells) = self._table, self._table.first
        if not self._doubtful or table.names != cells[: table.width]:
            return
        known = [cells[at] in self._nodes for at in self._columns]
        weighed = self._weight is None or is_number(cells[self._weight])
        if weighed and (any(known) if table.guessed else all(known)):
            self._add([line], cells[: table.width])
        elif table.guessed:
            log.info("  %s: line %d is taken as the header (columns.header)", table.path, line)

    def arrays(self) -> tuple[Array, Array, Array | None]:
        """Sources, targets and weights."""
        ends = np.concatenate(self._ends)
        weights = None if self._weight is None else np.concatenate(self._weights)
        return ends[::2], ends[1::2], weights

    def restored(self, ids: list[str]) -> list[Any]:
        return self._table.restored(self._columns[0], ids)

    def _choose_columns(self, columns: Columns) -> None:
        table = self._table
        source = table.column(columns.source, "--source") if columns.source else table.find(SOURCE)
        target = table.column(columns.target, "--target") if columns.target else table.find(TARGET)
        self._weight = table.find(WEIGHT)
        if columns.weight:
            self._weight = (
                None if columns.weight == "none" else table.column(columns.weight, "--weight")
            )
        rest = [at for at in range(table.width) if at not in (source, target, self._weight)]
        rest = [at for at in rest if table.name(at)]
        ends = [rest.pop(0) if at is None and rest else at for at in (source, target)]
        self._columns = [at for at in ends if at is not None]
        if len({*self._columns, self._weight}) < 3:
            table.refuse(table.first[0], "an edge needs two columns: check --source and --target")
        unnamed_third = not columns.weight and not table.names and len(rest) == 1
        if unnamed_third and is_number(table.sample[0][1][rest[0]]):
            if _are_times([row[rest[0]] for _, row in table.sample]):
                table.refuse(
                    table.first[0],
                    "column 3 may hold times or weights: give --weight none, or --weight 3",
                )
            log.info("  %s: column 3 is taken as weights (--weight none ignores it)", table.path)
            self._weight = rest.pop()
        if rest:
            log.info("  %s: columns not used: %s", table.path, some(list(map(table.name, rest))))

    def _add(self, lines: list[int], cells: list[str]) -> None:
        table, ends = self._table, cells
        if table.width > 2 or self._columns != [0, 1]:
            ends = [""] * 2 * len(lines)
            ends[::2], ends[1::2] = (cells[at :: table.width] for at in self._columns)
        self._ends.append(self._nodes.of_names(table, lines, ends))
        if self._weight is not None and lines:
            cure, own = "mend the line, or use --weight none", cells[self._weight :: table.width]
            self._weights.append(weights := table.column_of_numbers(lines, own, self._weight, cure))
            if (negative := weights < 0).any():
                table.refuse(lines[negative.argmax()], f"the weight is negative: {cure}")


def _is_matrix(table: Table) -> bool:
    """Whether it has as many rows as columns of numbers, or its heading repeats its first cells."""
    rows = [cells for _, cells in table.sample]
    if table.width > 3 and table.first[1][1:4] == [cells[0] for cells in rows[:3]]:
        return True
    square = len(rows) in (table.width, table.width - 1) or table.width > max(len(rows), 99)
    unnamed = table.find(SOURCE) is None and table.width > 2 and rows
    if not (square and unnamed and all(is_number(cell) for row in rows for cell in row[1:])):
        return False
    return table.width > 3 or all(row[n - len(rows)] in ("0", "0.0") for n, row in enumerate(rows))


def _are_times(cells: list[str]) -> bool:
    """Whether they look like years, or like seconds: large, whole, and hardly ever the same."""
    if not all(cell.removesuffix(".0").isdecimal() for cell in cells):
        return False
    values = np.array(cells, np.float64)
    years = values.min() >= 1800 and values.max() <= 2100
    return bool(years or values.min() > 1e7 or (np.median(values) > 1e4 and len(set(cells)) > 20))
