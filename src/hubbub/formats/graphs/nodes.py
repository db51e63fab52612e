"""Node ids, numbered as the tables mention them."""

import re
from array import array
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.interning import Interner
from hubbub.base.progress import log
from hubbub.base.text import composed
from hubbub.formats.delimited import MAYBE_MISSING, MISSING, Table, plain
from hubbub.formats.graphs.columns import NODE, Columns

_WORTH_A_KERNEL = 10_000  # names
_WHOLE = re.compile(r"\d{1,30}(\.0+|(\.\d{1,30})?[eE]\+\d\d)?")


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
        self._interner, self._by_code = Interner(), array("i")

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, name: str) -> bool:
        return composed(name) in self._numbers

    def of(self, table: Table, lines: list[int], rows: list[list[str]], *columns: int) -> Array:
        """The numbers of the ids in these columns, row after row. New ids get the next ones."""
        names = [row[at] for row in rows for at in columns]
        return self.of_names(table, lines, names)

    def of_names(self, table: Table, lines: list[int], names: list[str]) -> Array:
        """As ``of``, given as many names for each line."""
        index, before = self._numbers, len(self)
        numbers = self._numbered(names)
        columns = len(names) // max(len(lines), 1)
        if len(self) > before:
            new = np.flatnonzero(numbers >= before)
            firsts = new[np.unique(numbers[new], return_index=True)[1]]
            self._first_lines.append((before, table.path, np.array(lines)[firsts // columns]))
        for name in filter(index.__contains__, ("", *MISSING)):
            if name in names:
                cause = f"is '{name}', which means missing" if name else "is empty"
                table.refuse(lines[names.index(name) // columns], f"a node id {cause}: give it")
        return numbers

    def _numbered(self, names: list[str]) -> Array:
        if len(names) < _WORTH_A_KERNEL:
            return np.fromiter(map(self._numbers.__getitem__, names), np.int32, len(names))
        codes = self._interner.numbers(names)
        tops = np.maximum.accumulate(np.append(len(self._by_code) - 1, codes))
        self._by_code.extend(
            self._numbers[names[at]] for at in np.flatnonzero(np.diff(tops)).tolist()
        )
        return np.frombuffer(self._by_code, np.int32)[codes]

    def check_spellings(self) -> None:
        """Notice what pandas and spreadsheets do to ids: 7.0 for 7, or 7 for 007."""
        first: dict[str, int] = {}
        for number, name in enumerate(self.ids):
            if (name.isdecimal() and name[0] != "0") or not (whole := _whole_number(name)):
                continue
            other = self._numbers.get(whole, first.setdefault(whole, number))
            if other != number and self._is_listed(other):
                told = (
                    f"'{name}' ({self.first_mention(number)}) and '{self.ids[other]}' "
                    f"({self.first_mention(other)})"
                )
                if not name.isdecimal():
                    raise HubbubError(f"{told} would be two nodes: write all ids as integers")
                log.warning("%s are two nodes: if they are one, keep the zeros of all ids", told)
                break
        for name in sorted(filter(self.__contains__, MAYBE_MISSING)):
            log.warning("'%s' is taken for a node: if it means missing, remove its rows", name)

    def _is_listed(self, number: int) -> bool:
        return bool(self._first_lines) and self._first_lines[0][0] <= number

    def first_mention(self, number: int) -> str:
        before, path, lines = next(e for e in reversed(self._first_lines) if e[0] <= number)
        return f"{path}:{lines[number - before]}"


def _whole_number(name: str) -> str | None:
    if _WHOLE.fullmatch(name) and (value := Decimal(name)) == value.to_integral_value():
        return str(int(value))
    return None


def node_column(table: Table, columns: Columns) -> int:
    """The column of ids: the one named if it is there, else one of a usual name, or the first."""
    if columns.node and (columns.node.isdecimal() or table.find([plain(columns.node)]) is not None):
        return table.column(columns.node, "--node")
    found = table.find(NODE)
    if columns.node and found is None and table.names:
        return table.column(columns.node, "--node")
    return found or 0
