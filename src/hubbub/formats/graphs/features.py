"""A table of features: a row for each node, or ``node, feature, value`` triples."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.base.text import composed, some
from hubbub.formats.delimited import MISSING, Table, is_number, plain
from hubbub.formats.graphs.columns import FEATURE, NODE, VALUE, Columns
from hubbub.formats.graphs.graph import Features, natural_order, one_hot, ranks_of
from hubbub.formats.graphs.nodes import Nodes, node_column

_DRESSED_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥]?\s?\d[\d.,'\s]*[%$€£¥)]?")
_NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"
_VECTOR = re.compile(
    rf"\[ *{_NUMBER}(?:[, ]+{_NUMBER})+ *\]|{_NUMBER}(?:, +{_NUMBER})+|-?\d+\.\d+(?:[, ]{_NUMBER})+"
)
_MASKS = {"trainmask", "valmask", "validmask", "testmask"}
_MISSING = {"", "na", "null", "none"}
_FEWEST_FOR_TEXT = 100


@dataclass(frozen=True)
class FeatureRows:
    features: Features
    nodes: Array
    """The node of each row."""


def read_features(
    path: Path,
    columns: Columns,
    nodes: Nodes,
    taken: Collection[str] = (),
    expected: Mapping[str, bool] | None = None,
) -> FeatureRows:
    """Read a table of features, without the columns in ``taken``, which hold labels or the split.

    If some are ``expected``, only those are read, each as categorical or not.
    """
    named = map(plain, (columns.node, *columns.categorical, *columns.ignored))
    table = Table(path, {*NODE, *FEATURE, *filter(str.isalpha, named)}, columns.stated_header)
    node = node_column(table, columns)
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
    _refuse_packed(table, [at for at in others if table.name(at) not in columns.categorical])
    if _holds_triples(table, node, others, columns):
        return _triples(table, node, others, nodes)
    if expected and (table.names or any(expected.values())):
        others = [at for at in others if table.name(at) in expected] or others
        stated = categorical = [at for at in others if expected.get(table.name(at))]
    else:
        stated = [table.column(name, "--categorical") for name in columns.categorical]
        categorical = [at for at in others if at in stated or not _is_numeric(table, at)]
    numeric = sorted(set(others).difference(categorical))
    return _rows(table, node, numeric, {at: at in stated for at in categorical}, nodes)


def _refuse_packed(table: Table, columns: list[int]) -> None:
    """DGL's layout has a vector in a cell, and the split as masks."""
    for at in columns:
        if 2 * sum(bool(_VECTOR.fullmatch(row[at])) for _, row in table.sample) > len(table.sample):
            told = "holds several numbers in a cell: give each a column"
        elif plain(table.name(at)) in _MASKS:
            told = "is a split, and no feature: give that with --split"
        else:
            continue
        table.refuse(table.first[0], f"column '{table.name(at)}' {told}, or use --ignore")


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


def _rows(
    table: Table, node: int, numeric: list[int], categorical: dict[int, bool], nodes: Nodes
) -> FeatureRows:
    """Read a row a node. ``categorical`` says whether each such column was stated, not guessed."""
    cure = "fill it in, or name the column with --categorical or --ignore"
    owners, numbers = [], []
    cells: dict[int, list[str]] = {at: [] for at in categorical}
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
        if numeric:
            numbers.append(table.numbers(lines, rows, numeric, cure))
        for at, found in cells.items():
            found += [composed(row[at]) for row in rows]

    names = [table.name(at) for at in numeric]
    blocks = [np.concatenate(numbers)] if numeric else []
    for at, found in cells.items():
        categories = sorted(set(found) - {""})
        if not categorical[at] and len(categories) > max(len(found) / 2, _FEWEST_FOR_TEXT):
            table.refuse(
                table.first[0],
                f"column '{table.name(at)}' has {len(categories)} different texts in {len(found)} "
                "rows: leave it out with --ignore, or insist with --categorical",
            )
        names += [f"{table.name(at)}={category}" for category in categories]
        code = {category: index for index, category in enumerate(categories)}
        blocks.append(one_hot(np.array([code.get(cell, -1) for cell in found]), len(categories)))
    if len(set(names)) < len(names):
        table.refuse(table.first[0], "two columns have the same name: rename one")
    kinds = [table.name(at) for at in categorical]
    if categorical:
        log.info("  %s: categorical features: %s", table.path, some(kinds, 10))
    values = sparse.hstack(list(map(sparse.csr_array, blocks)), "csr") if categorical else blocks[0]
    named = names if table.names or categorical else None
    return FeatureRows(Features(values, named, kinds), np.concatenate(owners))


def _is_numeric(table: Table, column: int) -> bool:
    """Whether most cells are numbers, so that a stray word is refused and not made a category."""
    cells = [row[column] for _, row in table.sample]
    numbers = sum(is_number(cell) or bool(_DRESSED_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers == len(cells) or 2 * numbers >= sum(
        plain(cell) not in _MISSING and cell not in MISSING for cell in cells
    )
