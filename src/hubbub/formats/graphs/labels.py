"""A table of labels."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.base.text import composed, some
from hubbub.formats.delimited import MAYBE_MISSING, MISSING, is_number, plain
from hubbub.formats.graphs import quantities
from hubbub.formats.graphs.columns import LABEL, MAYBE_LABEL, NODE, Columns
from hubbub.formats.graphs.frames import open_table
from hubbub.formats.graphs.graph import MOST_CLASSES, Labels, natural_order, ranks_of
from hubbub.formats.graphs.nodes import Nodes, node_column
from hubbub.formats.graphs.sets import FLAGS, SplitRows, mostly, split_columns

_AMOUNT = re.compile(
    r"-?(?:[$€£¥]\s?\d[\d.,'\s]*|\d[\d.,'\s]*[%$€£¥]|\d{1,3}(?:[.,'\s]\d{3})+(?:[.,]\d+)?)"
)


class LabelRows:
    """A table of labels: opened first, so that features omit its columns, and read after edges."""

    def __init__(self, source: Any, columns: Columns) -> None:
        named = filter(str.isalpha, map(plain, (columns.node, *columns.labels)))
        words = {*NODE, *LABEL, *MAYBE_LABEL, *named}
        self._source, self._task = source, columns.task
        self._table = table = open_table(source, "labels", words, columns)
        self._node, self._unlabelled = node_column(table, columns), {"", *columns.unlabelled}
        if columns.unlabelled == Columns().unlabelled:
            self._unlabelled |= MISSING | {"N/A", "n/a", "NULL"}
        self._separator = re.compile("|".join(map(re.escape, columns.separators)) or "(?!)")
        self._splits = split_columns(table, self._unlabelled)
        self._columns = [table.column(name, "--label") for name in columns.labels] or self._found()
        self._codes: dict[str, int] = {}
        self._first_lines: list[int] = []
        self._pairs: list[tuple[int, int]] = []
        self._known: list[int] = []

    def names_taken_in(self, features: Any) -> list[str]:
        """The columns of a features table that would give the labels away.

        In another file, numbered columns or a ``y`` may well mean something else. But one frame
        is often cut from the other, as in ``nodes["y"]``.
        """
        names = list(map(self._table.name, [*self._columns, *self._splits]))
        files = [own for own in (features, self._source) if isinstance(own, str | os.PathLike)]
        one_file = len(files) == 2 and Path(features).exists() and Path(features).samefile(files[1])
        if one_file or features is self._source:
            return names
        if not files:
            return [name for name in names if not name.isdecimal()]
        return [name for name in names if len(self._columns) == 1 and len(plain(name)) > 1]

    def read(self, nodes: Nodes, split: SplitRows | None) -> Array:
        """Read the rows and return the nodes they mention. A column of sets goes to ``split``."""
        table, mentioned, marks = self._table, [np.zeros(0, np.int32)], Counter[str]()
        if table.guessed and table.first[1][self._node] in nodes:
            table.sample.insert(0, table.first)
        if len(self._columns) > 1:
            self._codes = {table.name(at): code for code, at in enumerate(self._columns)}
        if split and self._splits:
            split.choose(table, self._splits)
        for lines, rows in table.chunks():
            mentioned.append(owners := nodes.of(table, lines, rows, self._node))
            if split and self._splits:
                split.add(lines, owners, rows)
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
        owners, codes = np.unique(np.array(self._pairs, np.int64).reshape(-1, 2), axis=0).T
        if (numbers := self._quantities(owners, codes)) is not None:
            values = np.zeros(count)
            values[owners] = numbers
            return Labels([], values, known)
        self._check_count()
        order = natural_order(names) if len(self._columns) == 1 else list(range(len(names)))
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
        warn_of_lookalikes(names, self._table.path, "classes")
        for name in sorted(MAYBE_MISSING.intersection(names)):
            log.warning(
                "'%s' is taken as a class: if it means no label, add it to columns.unlabelled", name
            )
        several = np.count_nonzero(np.bincount(owners) > 1)
        if not several and (len(self._columns) == 1 or len(owners) == known.sum()):
            values = np.full(count, -1, np.int64)
            values[owners] = codes
        else:
            log.info("  %d nodes have several labels, so the task is multi-label", several)
            values = np.zeros((count, len(classes)), np.uint8)
            values[owners, codes] = 1
        if len(self._columns) == 1:
            classes = self._table.restored(self._columns[0], classes)
        return Labels(classes, values, known)

    def _quantities(self, owners: Array, codes: Array) -> Array | None:
        """The label of each of ``owners``, unless the labels are classes."""
        table, names, wanted = self._table, list(self._codes), self._task == "regression"
        if wanted and len(self._columns) > 1:
            table.refuse(table.first[0], "a regression has one target: name it with --label")
        numbers = np.array([float(n.replace(",", ".")) if is_number(n) else np.nan for n in names])
        numeric, again = np.isfinite(numbers[codes]), np.flatnonzero(np.diff(owners) == 0)
        dressed = [at for at in np.isnan(numbers).nonzero()[0] if _AMOUNT.fullmatch(names[at])]
        if (
            dressed
            and self._task == "auto"
            and len(names) >= quantities.FEWEST
            and self._first_lines
        ):
            told = "write quantities as plain numbers, or use --task classification"
            table.refuse(
                self._first_lines[dressed[0]], f"'{names[dressed[0]]}' is an amount: {told}"
            )
        if not wanted and (len(self._columns) > 1 or 2 * numeric.sum() <= len(codes)):
            return None
        if not wanted and len(again) and not (numbers[codes][numeric] % 1).any():
            return None
        if not names or not quantities.are_quantities(numbers[codes][numeric], self._task):
            return None
        cure = "mend it, leave it empty, or use --task classification"
        found = table.column_of_numbers(self._first_lines, names, self._columns[0], cure)[codes]
        if len(clashes := again[found[again] != found[again + 1]]):
            first, second = (names[code] for code in codes[clashes[0] :][:2])
            line = self._first_lines[codes[clashes[0] + 1]]
            table.refuse(line, f"a node has both {first} and {second}: give it one quantity")
        return found

    def _check_count(self) -> None:
        if len(self._codes) > MOST_CLASSES:
            told = f"there are over {MOST_CLASSES} classes: check --label"
            self._table.refuse(self._first_lines[-1], told)

    def _classes_in(self, line: int, cells: list[str]) -> list[int]:
        if len(cells) > 1:
            if wrong := [cell for cell in cells if cell.casefold() not in FLAGS]:
                self._table.refuse(line, f"'{wrong[0]}' is not 0 or 1: mend it, or check --label")
            return [code for code, cell in enumerate(cells) if FLAGS[cell.casefold()]]
        names = [
            name for part in self._separator.split(composed(cells[0])) if (name := part.strip())
        ]
        codes = [self._codes.setdefault(name, len(self._codes)) for name in names]
        if new := len(self._codes) - len(self._first_lines):
            self._first_lines += new * [line]
            if self._task == "classification" or not is_number(names[-1]):
                self._check_count()
        return codes

    def _found(self) -> list[int]:
        table = self._table
        others = [at for at in range(table.width) if at not in (self._node, *self._splits)]
        others = [at for at in others if table.name(at)]
        flags = bool(others) and all(mostly(table, at, FLAGS, self._unlabelled) for at in others)
        named = table.find(LABEL if flags else [*LABEL, *MAYBE_LABEL])
        if named is not None and named in others:
            return [named]
        if len(others) != 1 and not flags:
            held = some([table.name(at) for at in others], 12) or "no other column"
            table.refuse(table.first[0], f"beside the nodes it has {held}: name one with --label")
        return others


def warn_of_lookalikes(names: list[str], path: Path, what: str) -> None:
    alike: dict[object, list[str]] = {}
    for name in names:
        text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        alike.setdefault(float(text.replace(",", ".")) if is_number(text) else text, []).append(
            name
        )
    if groups := [" and ".join(map(repr, own)) for own in alike.values() if len(own) > 1]:
        log.warning(
            "%s: these are different %s: %s: if not, write them alike", path, what, some(groups)
        )


def _is_list_of(name: str, classes: Collection[str]) -> bool:
    parts = re.split(r"[,\s]+", name)
    return len(parts) > 1 and all(part in classes for part in parts)
