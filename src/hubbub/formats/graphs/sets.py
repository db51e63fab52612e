"""The split: a column of sets, one of several such columns, or a mask for each set."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.formats.delimited import Table, plain
from hubbub.formats.graphs.columns import NODE, SPLIT, Columns
from hubbub.formats.graphs.frames import open_table
from hubbub.formats.graphs.graph import TEST, TRAIN, UNUSED, VALIDATION
from hubbub.formats.graphs.nodes import Nodes, node_column

MASKS = {"trainmask": TRAIN, "valmask": VALIDATION, "validmask": VALIDATION, "testmask": TEST}
FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}

_SETS = {"": UNUSED, "none": UNUSED, "unused": UNUSED, "test": TEST, "testing": TEST}
_SETS |= dict.fromkeys(("train", "training"), TRAIN)
_SETS |= dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION)
_NAME = re.compile(rf"({'|'.join(SPLIT)}|fold)\d*")


def chosen_fold(count: int, fold: int, origin: object) -> int:
    """The index of the split that is wanted, among so many."""
    if fold > count:
        raise HubbubError(f"--fold {fold}: {origin} has {count} splits: name one of them")
    if count > 1:
        log.info("  %s has %d splits, and number %d is used (--fold)", origin, count, fold)
    return fold - 1


def mostly(
    table: Table, column: int, allowed: Collection[str], blank: Collection[str] = ()
) -> bool:
    cells = [row[column] for _, row in table.sample]
    return 2 * sum(cell.casefold() in allowed or cell in blank for cell in cells) > len(cells)


def split_columns(table: Table, blank: Collection[str] = ()) -> list[int]:
    """Those that are named for sets and hold them, or else the masks."""
    names = list(enumerate(map(plain, table.names or ())))
    own = [at for at, name in names if _NAME.fullmatch(name) and mostly(table, at, _SETS, blank)]
    return own or [at for at, name in names if name in MASKS]


class SplitRows:
    def __init__(self, fold: int) -> None:
        self.sets: dict[int, int] = {}
        self._fold = fold

    def choose(self, table: Table, columns: list[int]) -> None:
        """Say which table the rows will come from, and which of its columns hold splits."""
        masks = {at: MASKS[name] for at in columns if (name := plain(table.name(at))) in MASKS}
        index = chosen_fold(1 if masks else len(columns), self._fold, table.path)
        self._table, self._masks, self._column = table, masks, columns[index]

    def add(self, lines: list[int], owners: Array, rows: list[list[str]]) -> None:
        for line, node, row in zip(lines, owners.tolist(), rows, strict=True):
            code = self._masked(line, row) if self._masks else self._named(line, row[self._column])
            if self.sets.setdefault(node, code) != code:
                self._table.refuse(line, "an earlier line puts this node in another set: keep one")

    def read(self, source: Any, columns: Columns, nodes: Nodes) -> None:
        table = open_table(source, "split", {*NODE, *SPLIT, *MASKS}, columns)
        node = node_column(table, columns)
        if table.width < 2:
            told = "a split has two columns: the node, and train, val or test"
            table.refuse(table.first[0], told)
        others, found = [at for at in range(table.width) if at != node], table.find(SPLIT)
        own = split_columns(table) or ([] if found is None else [found])
        own = own or [at for at in others if mostly(table, at, _SETS)] or others[:1]
        if table.guessed and table.first[1][own[0]].casefold() in _SETS:
            table.sample.insert(0, table.first)
        if not table.sample:
            table.refuse(table.first[0], "there is only a header: add rows, or leave out --split")
        self.choose(table, own)
        for lines, rows in table.chunks():
            self.add(lines, nodes.of(table, lines, rows, node), rows)

    def array(self, count: int) -> Array | None:
        split = np.full(count, UNUSED, np.int8)
        split[list(self.sets)] = list(self.sets.values())
        return split if self.sets else None

    def _named(self, line: int, cell: str) -> int:
        if (code := _SETS.get(cell.casefold())) is None:
            self._table.refuse(line, f"'{cell}' is no set: write train, val or test, or nothing")
        return code

    def _masked(self, line: int, row: list[str]) -> int:
        if wrong := [row[at] for at in self._masks if row[at].casefold() not in FLAGS]:
            self._table.refuse(line, f"a mask holds '{wrong[0]}': write True or False")
        codes = {code for at, code in self._masks.items() if FLAGS[row[at].casefold()]}
        if len(codes) > 1:
            self._table.refuse(line, "the masks put this node in two sets: keep it in one")
        return codes.pop() if codes else UNUSED
