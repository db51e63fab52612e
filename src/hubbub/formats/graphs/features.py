"""A table of features: a row for each node, or ``node, feature, value`` triples."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.base.text import composed, some
from hubbub.formats.delimited import Table, is_missing, is_number, plain
from hubbub.formats.graphs.cells import DATE_PARTS, dates, holds_dates, vector_length, vectors
from hubbub.formats.graphs.columns import FEATURE, NODE, VALUE, Columns
from hubbub.formats.graphs.frames import open_table
from hubbub.formats.graphs.graph import Features, natural_order, one_hot, ranks_of
from hubbub.formats.graphs.labels import warn_of_lookalikes
from hubbub.formats.graphs.nodes import Nodes, node_column
from hubbub.formats.graphs.sets import MASKS

_DRESSED_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥]?\s?\d[\d.,'\s]*[%$€£¥)]?")
_FEWEST_FOR_TEXT = 100

_Kind = Literal["number", "vector", "date", "text", "stated"]
"""The last two are categories: guessed to be, or said to be."""


@dataclass(frozen=True)
class FeatureRows:
    features: Features
    nodes: Array
    """The node of each row."""


def read_features(
    source: Any,
    columns: Columns,
    nodes: Nodes,
    taken: Collection[str] = (),
    expected: Mapping[str, bool] | None = None,
) -> FeatureRows:
    """Read a table of features, without the columns in ``taken``, which hold labels or the split.

    If some are ``expected``, only those are read, each as categorical or not.
    """
    named = map(plain, (columns.node, *columns.categorical, *columns.ignored))
    table = open_table(source, "features", {*NODE, *FEATURE, *filter(str.isalpha, named)}, columns)
    node, path = node_column(table, columns), table.path
    if _is_bare_matrix(table, columns):
        log.info("  %s has no ids, so its rows are the nodes 0, 1 and so on", path)
        table.number_rows()
        node = 0
    ignored = [n for n in columns.ignored if not expected or n in (table.names or ())]
    left_out = {node, *(table.column(name, "--ignore") for name in ignored)}
    others = [at for at in range(table.width) if at not in left_out]
    if leaking := [table.name(at) for at in others if table.name(at) in taken]:
        log.info("  %s: not taken as features: %s", path, some(leaking))
    others = [at for at in others if table.name(at) not in ("", "Unnamed: 0", *taken)]
    if not others or not table.sample:
        table.refuse(table.first[0], "there are no features beside the node ids: add some")
    for name in (table.name(at) for at in others if not expected):
        if plain(name) in MASKS and name not in columns.categorical:
            told = "is a split, and no feature: give that with --split, or use --ignore"
            table.refuse(table.first[0], f"column '{name}' {told}")
    if _holds_triples(table, node, others, columns):
        return _triples(table, node, others, nodes)
    if expected and (table.names or any(expected.values())):
        others = [
            at for at in others if {(n := table.name(at)), f"{n}[0]"} & expected.keys()
        ] or others
        stated = [at for at in others if expected.get(table.name(at))]
    else:
        stated = [table.column(name, "--categorical") for name in columns.categorical]
    kinds: dict[int, _Kind] = {
        at: "stated" if at in stated else _kind(table, at, columns.dates, expected) for at in others
    }
    return _rows(table, node, kinds, nodes)


def _kind(table: Table, column: int, dated: bool, expected: Mapping[str, bool] | None) -> _Kind:
    was_date = table.name(column) + DATE_PARTS[1] in (expected or ())
    if was_date or (dated and holds_dates(table, column)):
        return "date"
    if vector_length(table, column):
        return "vector"
    told = expected and (table.names or any(expected.values()))
    return "number" if told or _is_numeric(table, column) else "text"


def _is_bare_matrix(table: Table, columns: Columns) -> bool:
    """Whether the first column cannot be ids: it is mostly fractions, or a few repeated numbers."""
    cells = [row[0] for _, row in table.sample]
    if columns.layout != "auto" or columns.node or table.find(NODE) is not None:
        return columns.layout == "matrix"
    if not all(map(is_number, cells)):
        return False
    fractions = sum(not float(cell.replace(",", ".")).is_integer() for cell in cells)
    return 2 * fractions > len(cells) or (table.width > 3 and 3 * len(set(cells)) <= len(cells))


def _holds_triples(table: Table, node: int, others: list[int], columns: Columns) -> bool:
    if columns.layout == "triples" and len(others) != 2:
        table.refuse(table.first[0], "triples have three columns: check columns.layout")
    if columns.layout != "auto" or len(others) != 2:
        return columns.layout == "triples"
    if table.find(FEATURE) in others and table.find(VALUE) in others:
        return True
    return 3 * len({row[node] for _, row in table.sample}) <= 2 * len(table.sample)


def _triples(table: Table, node: int, others: list[int], nodes: Nodes) -> FeatureRows:
    feature, value = reversed(others) if table.find(VALUE) == others[0] else others
    codes: dict[str, int] = {}
    parts: list[tuple[Array, ...]] = []
    for lines, rows in table.chunks():
        names = [composed(row[feature]) for row in rows]
        if "" in names:
            table.refuse(lines[names.index("")], "the feature has no name: give it one")
        coded = np.array([codes.setdefault(name, len(codes)) for name in names], np.int32)
        values = table.numbers(lines, rows, [value], "mend the line, or remove it for a zero")
        parts.append((nodes.of(table, lines, rows, node), coded, values[:, 0], np.array(lines)))
    owners, coded, values, line_of = map(np.concatenate, zip(*parts, strict=True))

    keys = owners.astype(np.int64) * len(codes) + coded
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if (differing := values != values[firsts][groups]).any():
        entry = differing.argmax()
        earlier = line_of[firsts[groups[entry]]]
        table.refuse(line_of[entry], f"line {earlier} gives this feature another value: keep one")
    names = list(codes)
    order = natural_order(names)
    distinct, row_of = np.unique(owners[firsts], return_inverse=True)
    places = row_of, ranks_of(order)[coded[firsts]]
    matrix = sparse.csr_array((values[firsts], places), shape=(len(distinct), len(names)))
    matrix.eliminate_zeros()
    return FeatureRows(Features(matrix, [names[at] for at in order], from_triples=True), distinct)


def _rows(table: Table, node: int, kinds: dict[int, _Kind], nodes: Nodes) -> FeatureRows:
    """Read a row a node."""
    cure = "mend it, or name the column with --categorical or --ignore"
    numeric = [at for at, kind in kinds.items() if kind == "number"]
    lengths = {at: vector_length(table, at) for at, kind in kinds.items() if kind == "vector"}
    cells: dict[int, list[str]] = {at: [] for at in kinds if kinds[at] not in ("number", "vector")}
    owners, numbers = [], []
    seen: dict[int, int] = {}
    for lines, rows in table.chunks():
        owners.append(nodes.of(table, lines, rows, node))
        for line, owner, row in zip(lines, owners[-1].tolist(), rows, strict=True):
            if (earlier := seen.setdefault(owner, line)) != line:
                table.refuse(
                    line,
                    f"node '{row[node]}' has a row on line {earlier} already: keep one, or name "
                    "the column of ids with --node",
                )
        parts = [table.numbers(lines, rows, numeric, cure, gaps=True)] if numeric else []
        parts += [vectors(table, lines, [r[at] for r in rows], at, n) for at, n in lengths.items()]
        numbers += [np.hstack(parts)] if parts else []
        for at, found in cells.items():
            found += [composed(row[at]) for row in rows]

    names = [table.name(at) for at in numeric]
    names += [f"{table.name(at)}[{n}]" for at, length in lengths.items() for n in range(length)]
    blocks, categorical = [np.concatenate(numbers)] if numbers else [], []
    for at, found in cells.items():
        name = table.name(at)
        times = dates(table, list(seen.values()), found, at) if kinds[at] == "date" else None
        if times is not None:
            log.info("  %s: column '%s' is read as dates", table.path, name)
            names += [name + part for part in DATE_PARTS]
            blocks.append(times)
            continue
        categories = _categories(table, at, kinds[at], found)
        names += [f"{name}={category}" for category in categories]
        code = {category: index for index, category in enumerate(categories)}
        blocks.append(one_hot(np.array([code.get(cell, -1) for cell in found]), len(categories)))
        categorical.append(name)
    if len(set(names)) < len(names):
        table.refuse(table.first[0], "two columns have the same name: rename one")
    if categorical:
        log.info("  %s: categorical features: %s", table.path, some(categorical, 10))
        values = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr")
    else:
        values = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    named = names if table.names or len(numeric) < len(kinds) else None
    return FeatureRows(Features(values, named, categorical), np.concatenate(owners))


def _categories(table: Table, column: int, kind: _Kind, cells: list[str]) -> list[str]:
    categories, name = sorted(set(cells) - {""}), table.name(column)
    if kind != "stated" and len(categories) > max(len(cells) / 2, _FEWEST_FOR_TEXT):
        told = f"has {len(categories)} different texts in {len(cells)} rows: leave it out with"
        if kind == "date":
            told = "may have the day or the month first: write dates as 2024-12-31, use"
        table.refuse(
            table.first[0], f"column '{name}' {told} --ignore, or insist with --categorical"
        )
    warn_of_lookalikes(categories, table.path, f"categories of '{name}'")
    return categories


def _is_numeric(table: Table, column: int) -> bool:
    """Whether most cells are numbers, so that a stray word is refused and not made a category."""
    cells = [row[column] for _, row in table.sample]
    numbers = sum(is_number(cell) or bool(_DRESSED_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers == len(cells) or 2 * numbers >= sum(
        bool(plain(cell)) and not is_missing(cell) for cell in cells
    )
