"""Tables of labels, and of the split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.base.text import composed, some
from hubbub.formats.delimited import MAYBE_MISSING, MISSING, Table, is_number, plain
from hubbub.formats.graphs.columns import LABEL, MAYBE_LABEL, NODE, SPLIT, Columns
from hubbub.formats.graphs.graph import (
    MOST_CLASSES,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Labels,
    natural_order,
    ranks_of,
)
from hubbub.formats.graphs.nodes import Nodes, node_column

_SETS = {"": UNUSED, "none": UNUSED, "unused": UNUSED, "test": TEST, "testing": TEST}
_SETS |= dict.fromkeys(("train", "training"), TRAIN)
_SETS |= dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION)
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


class SplitRows:
    def __init__(self) -> None:
        self.sets: dict[int, int] = {}

    def add(self, table: Table, lines: list[int], owners: Array, cells: list[str]) -> None:
        for line, node, cell in zip(lines, owners.tolist(), cells, strict=True):
            if (code := _SETS.get(cell.casefold())) is None:
                table.refuse(line, f"'{cell}' is no set: write train, val or test, or nothing")
            if self.sets.setdefault(node, code) != code:
                table.refuse(line, "an earlier line puts this node in another set: keep one")

    def read(self, path: Path, columns: Columns, nodes: Nodes) -> None:
        table = Table(path, {*NODE, *SPLIT}, columns.stated_header)
        node = node_column(table, columns)
        if table.width < 2:
            table.refuse(
                table.first[0], "a split has two columns: the node, and train, val or test"
            )
        found = table.find(SPLIT)
        column = int(node == 0) if found is None else found
        if table.guessed and table.first[1][column].casefold() in _SETS:
            table.sample.insert(0, table.first)
        if not table.sample:
            table.refuse(table.first[0], "there is only a header: add rows, or leave out --split")
        for lines, rows in table.chunks():
            self.add(table, lines, nodes.of(table, lines, rows, node), [r[column] for r in rows])

    def array(self, count: int) -> Array | None:
        split = np.full(count, UNUSED, np.int8)
        split[list(self.sets)] = list(self.sets.values())
        return split if self.sets else None


class LabelRows:
    """A table of labels: opened first, so that features omit its columns, and read after edges."""

    def __init__(self, path: Path, columns: Columns) -> None:
        named = filter(str.isalpha, map(plain, (columns.node, *columns.labels)))
        self._table = table = Table(
            path, {*NODE, *LABEL, *MAYBE_LABEL, *named}, columns.stated_header
        )
        self._node, self._unlabelled = node_column(table, columns), {"", *columns.unlabelled}
        if columns.unlabelled == Columns().unlabelled:
            self._unlabelled |= MISSING | {"N/A", "n/a", "NULL"}
        self._separator = re.compile("|".join(map(re.escape, columns.separators)) or "(?!)")
        self._split = table.find(SPLIT)
        if self._split is not None and not self._holds(self._split, _SETS):
            self._split = None
        self._columns = [table.column(name, "--label") for name in columns.labels] or self._found()
        self._codes: dict[str, int] = {}
        self._pairs: list[tuple[int, int]] = []
        self._known: list[int] = []

    def names_taken_in(self, features: Path) -> list[str]:
        """The columns of a features table that would give the labels away.

        In another file, numbered columns or a ``y`` may well mean something else.
        """
        table, used = self._table, [*self._columns, *([] if self._split is None else [self._split])]
        names = list(map(table.name, used))
        if features.exists() and features.samefile(table.path):
            return names
        return [name for name in names if len(self._columns) == 1 and len(plain(name)) > 1]

    def read(self, nodes: Nodes, split: SplitRows | None) -> Array:
        """Read the rows and return the nodes they mention. A column of sets goes to ``split``."""
        table, mentioned, marks = self._table, [np.zeros(0, np.int32)], Counter[str]()
        if table.guessed and table.first[1][self._node] in nodes:
            table.sample.insert(0, table.first)
        if len(self._columns) > 1:
            self._codes = {table.name(at): code for code, at in enumerate(self._columns)}
        for lines, rows in table.chunks():
            mentioned.append(owners := nodes.of(table, lines, rows, self._node))
            if split is not None and self._split is not None:
                split.add(table, lines, owners, [row[self._split] for row in rows])
            for line, node, row in zip(lines, owners.tolist(), rows, strict=True):
                cells = [row[at] for at in self._columns]
                if self._unlabelled.issuperset(cells):
                    marks[cells[0]] += 1
                else:
                    self._known.append(node)
                    self._pairs += [(node, code) for code in self._classes_in(line, cells)]
        for mark, count in marks.items():
            if mark:
                log.info("  '%s' means no label, for %d nodes (columns.unlabelled)", mark, count)
        return np.concatenate(mentioned)

    def labels(self, count: int) -> Labels:
        names, known = list(self._codes), np.zeros(count, bool)
        known[self._known] = True
        order = natural_order(names) if len(self._columns) == 1 else list(range(len(names)))
        owners, codes = np.unique(np.array(self._pairs, np.int64).reshape(-1, 2), axis=0).T
        classes, codes = [names[at] for at in order], ranks_of(order)[codes]
        if "-1" in classes and "0" in classes:
            log.warning(
                "'-1' is taken as a class: if it means no label, --set columns.unlabelled=-1"
            )
        if lists := [name for name in names if _is_list_of(name, self._codes)]:
            log.warning(
                "'%s' is taken as one class: if it is several, name what separates them in "
                "columns.separators", lists[0],
            )  # fmt: skip
        _warn_of_lookalikes(names, self._table.path)
        several = np.count_nonzero(np.bincount(owners) > 1)
        if not several and (len(self._columns) == 1 or len(owners) == known.sum()):
            values = np.full(count, -1, np.int64)
            values[owners] = codes
        else:
            log.info("  %d nodes have several labels, so the task is multi-label", several)
            values = np.zeros((count, len(classes)), np.uint8)
            values[owners, codes] = 1
        return Labels(classes, values, known)

    def _classes_in(self, line: int, cells: list[str]) -> list[int]:
        if len(cells) > 1:
            if wrong := [cell for cell in cells if cell.casefold() not in _FLAGS]:
                self._table.refuse(line, f"'{wrong[0]}' is not 0 or 1: mend it, or check --label")
            return [code for code, cell in enumerate(cells) if _FLAGS[cell.casefold()]]
        names = [
            name for part in self._separator.split(composed(cells[0])) if (name := part.strip())
        ]
        codes = [self._codes.setdefault(name, len(self._codes)) for name in names]
        if len(self._codes) > MOST_CLASSES:
            self._table.refuse(line, f"there are over {MOST_CLASSES} classes: check --label")
        return codes

    def _holds(self, column: int, allowed: dict[str, int]) -> bool:
        cells = [row[column] for _, row in self._table.sample]
        return 2 * sum(c.casefold() in allowed or c in self._unlabelled for c in cells) > len(cells)

    def _found(self) -> list[int]:
        table = self._table
        others = [at for at in range(table.width) if at not in (self._node, self._split)]
        others = [at for at in others if table.name(at)]
        flags = bool(others) and all(self._holds(at, _FLAGS) for at in others)
        named = table.find(LABEL if flags else [*LABEL, *MAYBE_LABEL])
        if named is not None and named in others:
            return [named]
        if len(others) != 1 and not flags:
            held = some([table.name(at) for at in others], 12) or "no other column"
            table.refuse(table.first[0], f"beside the nodes it has {held}: name one with --label")
        return others


def _warn_of_lookalikes(classes: list[str], path: Path) -> None:
    alike: dict[object, list[str]] = {}
    for name in classes:
        text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        alike.setdefault(float(text.replace(",", ".")) if is_number(text) else text, []).append(
            name
        )
    if groups := [" and ".join(map(repr, own)) for own in alike.values() if len(own) > 1]:
        log.warning(
            "%s: these are different classes: %s: if not, write them alike", path, some(groups)
        )
    for name in sorted(MAYBE_MISSING.intersection(classes)):
        log.warning(
            "'%s' is taken as a class: if it means no label, add it to columns.unlabelled", name
        )


def _is_list_of(name: str, classes: Collection[str]) -> bool:
    parts = re.split(r"[,\s]+", name)
    return len(parts) > 1 and all(part in classes for part in parts)
