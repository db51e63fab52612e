"""Back-off n-gram models in the ARPA format."""

import gzip
import lzma
import math
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import HubbubError
from hubbub.base.files import atomic_file
from hubbub.base.kernel import kernel
from hubbub.base.problems import remark
from hubbub.base.text import composed, lines, raw_lines, some
from hubbub.formats.ngrams import END, END_ID, IMPOSSIBLE, NgramModel, WordIds

Entry = tuple[int, list[str], float, float]
"""A line's number, its words, and their log10 probability and log10 back-off weight."""

_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams:")
_FIELD = re.compile(r"[^ \t]+")  # other kinds of space may be in a word, or be one
_PREAMBLE_LINES, _WRITTEN = 1000, 1 << 18


def is_arpa(path: Path) -> bool:
    first = (line for _, line in islice(lines(path), _PREAMBLE_LINES))
    return ".arpa" in path.name.lower() or "\\data\\" in first


def arpa_entries(path: Path, check_size: Callable[[int], None] = lambda _: None) -> Iterator[Entry]:
    """Every n-gram, once ``check_size`` has seen how many the header promises."""
    rows = ((number, line.strip(" \t")) for number, line in raw_lines(path) if line.strip())
    if not any(line == "\\data\\" for _, line in rows):
        raise HubbubError(f"{path} has no line '\\data\\': give a language model in ARPA format")
    declared: dict[int, int] = {}
    found: list[int] = []
    for number, line in rows:
        if line == "\\end\\":
            break
        if line[0] == "\\" and (section := _SECTION.fullmatch(line)):
            if int(section[1]) != len(found) + 1:
                raise HubbubError(
                    f"{path}:{number}: found '{line}' where the {len(found) + 1}-grams should "
                    "start: write the model again"
                )
            check_size(sum(declared.values()))
            found.append(0)
        elif not found and (count := _COUNT.fullmatch(line)):
            declared[int(count[1])] = int(count[2])
        else:
            yield _entry(line, len(found), path, number)
            found[-1] += 1
            if found[-1] % _WRITTEN == 0:  # a header may promise too few
                check_size(sum(found))
    else:
        raise HubbubError(f"{path} stops before the line '\\end\\': it was cut, so copy it again")
    for order in sorted({*declared, *range(1, len(found) + 1)}):
        if (own := found[order - 1] if 0 < order <= len(found) else 0) != declared.get(order, 0):
            raise HubbubError(
                f"{path}: the header promises {declared.get(order, 0)} {order}-grams and there "
                f"are {own}: copy the model again, or correct its 'ngram {order}=' line"
            )


def _entry(line: str, order: int, path: Path, number: int) -> Entry:
    fields = _FIELD.findall(composed(line))
    try:
        if not order or len(fields) - order not in (1, 2):
            raise ValueError
        prob, backoff = float(fields[0]), float(fields[-1]) if len(fields) == order + 2 else 0.0
        if not (prob <= 1e-3 and backoff < math.inf):
            raise ValueError
    except ValueError:
        wanted = f"a log probability, {order} word(s) and maybe a back-off weight"
        raise HubbubError(
            f"{path}:{number}: found '{line[:60]}': write {wanted if order else 'ngram N=COUNT'}"
        ) from None
    return number, fields[1 : order + 1], prob, backoff


@dataclass
class _Section:
    """One order's entries. Those that are added for a longer n-gram's sake have no probability."""

    words: Any = field(default_factory=lambda: array("i"))
    values: Any = field(default_factory=lambda: array("f"))
    numbers: Any = field(default_factory=lambda: array("I"))


def read_arpa(path: Path, check_size: Callable[[int], None] = lambda _: None) -> NgramModel:
    """Read a model, plain or compressed. Any text may come before the line ``\\data\\``."""
    ids, sections = WordIds(), [_Section()]
    for number, words, prob, backoff in arpa_entries(path, check_size):
        while len(sections) < len(words):
            sections.append(_Section())
        section = sections[-1]
        section.words.extend(map(ids.__getitem__, words))
        section.values.extend((prob, backoff))
        section.numbers.append(number)
    if END_ID not in sections[0].words:
        raise HubbubError(f"{path} has no unigram '{END}', so no sentence could end: add it")
    rows = [np.array(s.words, np.int32).reshape(-1, n) for n, s in enumerate(sections, 1)]
    if len(strays := np.setdiff1d(np.arange(END_ID + 1, len(ids)), rows[0])):
        remark(f"{path} has no unigram for {some(np.array(list(ids))[strays].tolist())}: add one")
    keys, vocabulary = _keys(rows, len(ids)), list(ids)
    orders = [np.argsort(level, kind="stable") for level in keys]
    for level, order, section, own in zip(keys, orders, sections, rows, strict=True):
        if len(twice := order[1:][np.diff(level[order]) == 0]):
            ngram = " ".join(vocabulary[word] for word in own[twice.min()])
            raise HubbubError(
                f"{path}:{section.numbers[twice.min()]}: '{ngram}' is repeated: keep one"
            )
    model = NgramModel.of(vocabulary, [k[o] for k, o in zip(keys[1:], orders[1:], strict=True)])
    for nodes, level, section in zip(model.levels, keys, sections, strict=False):
        shorter = model.backoffs[model.split(nodes)[0]] + model.probs[model.suffix[nodes]]
        model.probs[nodes] = shorter if nodes.start > 1 else IMPOSSIBLE
        values = np.array(section.values, np.float32).reshape(-1, 2).clip(IMPOSSIBLE)
        listed = model.keys.searchsorted(level[: len(values)])
        model.probs[listed], model.backoffs[listed] = values.T
    if len(model.levels) > 1:
        model.backoffs[model.levels[-1]] = 0
    return model


def _keys(rows: list[Array], words: int) -> list[Array]:
    """Each row's key. Parents and suffixes that a pruned model lacks are added to ``rows``."""
    keys = [rows[0][:, 0].astype(np.int64)]
    while (order := len(keys)) < len(rows):
        known = np.concatenate([[-1], np.arange(words), *map(np.sort, keys[1:])])

        def nodes_of(ngrams: Array, known: Array = known) -> Array:
            nodes = ngrams[:, 0].astype(np.int64) + 1
            for column in ngrams.T[1:]:
                found = known.searchsorted(wanted := nodes * words + column)
                nodes = np.where((nodes > 0) & (known.take(found, mode="clip") == wanted), found, 0)
            return nodes

        own = rows[order]
        parents = nodes_of(own[:, :-1])
        if len(lacking := np.vstack([own[parents == 0, :-1], own[nodes_of(own[:, 1:]) == 0, 1:]])):
            rows[order - 1] = np.vstack([rows[order - 1], np.unique(lacking, axis=0)])
            keys.pop()
        else:
            keys.append(parents * words + own[:, -1])
    return keys


def write_arpa(path: Path, model: NgramModel) -> None:
    """Write a model, compressed if the name ends in ``.gz`` or ``.xz``."""
    spelt = [word.encode() for word in model.vocabulary]
    text = np.frombuffer(b"".join(spelt), np.uint8)
    starts = offsets_of(np.array([*map(len, spelt)]))
    with atomic_file(path) as raw, _compressed(raw, path.suffix) as file:
        counts = (f"ngram {n}={at.stop - at.start}\n" for n, at in enumerate(model.levels, 1))
        file.write(f"\\data\\\n{''.join(counts)}".encode())
        for order, level in enumerate(model.levels, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            for first in range(level.start, level.stop, _WRITTEN):
                nodes = own = np.arange(first, min(first + _WRITTEN, level.stop))
                rows = np.empty((len(nodes), order), np.int64)
                for column in reversed(range(order)):
                    nodes, rows[:, column] = model.split(nodes)
                out = np.empty(np.diff(starts)[rows].sum() + len(rows) * (order + 32), np.uint8)
                file.write(
                    out[
                        : _lines(rows, model.probs[own], model.backoffs[own], text, starts, out)
                    ].data
                )
        file.write(b"\n\\end\\\n")


def _compressed(file: Any, suffix: str) -> Any:
    if suffix == ".gz":
        return gzip.GzipFile("", "wb", 2, file, mtime=0)
    return lzma.LZMAFile(file, "wb", preset=1) if suffix == ".xz" else nullcontext(file)


@kernel
def _lines(
    rows: Array, probs: Array, backoffs: Array, text: Array, starts: Array, out: Array
) -> int:
    """Formatting in Python would take longer than estimating the model does."""
    at = 0
    for row in range(len(rows)):
        at = _decimal(probs[row], out, at)
        for column in range(rows.shape[1]):
            out[at], at, word = 32 if column else 9, at + 1, rows[row, column]
            for index in range(starts[word], starts[word + 1]):
                out[at], at = text[index], at + 1
        if backoffs[row]:
            out[at] = 9
            at = _decimal(backoffs[row], out, at + 1)
        out[at], at = 10, at + 1
    return at


@kernel
def _decimal(value: float, out: Array, at: int) -> int:
    """Write a value of under 1000 with six decimals, and return where it ends."""
    millionths = round(min(abs(np.float64(value)), 999.0) * 1e6)
    if value < 0:
        out[at], at = 45, at + 1
    digits = 7 + (millionths >= 10**7) + (millionths >= 10**8)
    for place in range(digits, -1, -1):
        if place == digits - 6:
            out[at + place] = 46
        else:
            out[at + place], millionths = 48 + millionths % 10, millionths // 10
    return at + digits + 1
