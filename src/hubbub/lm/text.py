"""Texts as sentences of word ids, whether they have one on each line or are running prose."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.text import own_lines
from hubbub.formats.ngrams import BEGIN_ID, END_ID, WordIds

_STOPS = (
    ".!?\N{HORIZONTAL ELLIPSIS}\N{DEVANAGARI DANDA}\N{ARABIC QUESTION MARK}\N{ETHIOPIC FULL STOP}"
)
_WIDE_STOPS = "\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_CLOSERS = "\"')\u2019\u201d\u00bb"
_STOP = re.compile(f"[{_STOPS}]+[{_CLOSERS}]*(?:\\s+|$)|[{_WIDE_STOPS}]+")
_TITLE = re.compile(r"(?<!\w)(?:[A-Z]|[A-Z][b-df-hj-np-tv-z]{1,3}|\w\.\w)$")  # Dr, Mrs, J, e.g
_SAMPLED_LINES, _MOST_JOINED, _NARROWEST = 2000, 1000, 30


def sentences_in(path: Path) -> Iterator[str]:
    """A sentence ends at a full stop or its like, and with its line unless the text is wrapped."""
    rows = (line.strip() for _, line in own_lines(path, "give plain text, or ARPA"))
    first = list(islice(rows, _SAMPLED_LINES))
    paragraphs: Iterable[str] = chain(first, rows)
    if _is_wrapped([line for line in first if line]):
        paragraphs = _unwrapped(paragraphs)
    for paragraph in paragraphs:
        start = 0
        for stop in _STOP.finditer(paragraph):
            abbreviated = stop[0][0] == "." and _TITLE.search(
                paragraph, max(stop.start() - 4, 0), stop.start()
            )
            if not abbreviated and not paragraph[stop.end() : stop.end() + 1].islower():
                yield paragraph[start : (start := stop.end())]
        if start < len(paragraph):
            yield paragraph[start:]


def _is_wrapped(lines: list[str]) -> bool:
    """Whether lines fill a common width, stops are common, and most lines end without one."""
    width = np.quantile([0, *map(len, lines)], 0.9)
    if width < _NARROWEST or 2 * sum(len(line) > 0.7 * width for line in lines) < len(lines):
        return False
    stops = [[stop.end() == len(line) for stop in _STOP.finditer(line)] for line in lines]
    ending = sum(own[-1] for own in stops if own)
    return 2 * ending < len(lines) < 5 * (sum(map(len, stops)) - ending)


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    for filled, run in groupby(lines, bool):
        while filled and (part := list(islice(run, _MOST_JOINED))):
            yield " ".join(part)


def tokens_of(
    sentences: Iterable[Sequence[str]],
    ids: WordIds,
    check_size: Callable[[int], None] = lambda _: None,
) -> Array:
    """The ids of the words, with ``BEGIN`` and ``END`` around each sentence that has any."""
    tokens = array("i")
    for count, words in enumerate(filter(None, sentences), 1):
        tokens.extend((BEGIN_ID, *map(ids.__getitem__, words), END_ID))
        check_size(len(tokens) - 2 * count)
    return np.array(tokens, np.int32)
