"""The lines of a lexicon, as a plain list or a table, without comments, titles and headings."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark
from hubbub.base.text import note_stray_quotes, own_lines, some, tokens

_MOST_TITLES = 3
_HEADING = re.compile(
    r"(words?|graphemes?|orthography) (\w+ )?(phon\w+|pron\w*|ipa)( (count|freq\w*|prob\w*))?", re.I
)
_COMMENT, _PROSE = re.compile(r"#+ .*[A-Za-z]{5}"), re.compile(r"[a-z]{5}")
_LONGEST = 100_000  # characters: Python's reader takes little more
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class Entry:
    line: int
    word: str
    cells: list[list[str]]
    """The fields after the word, by the table's cell. A plain line is one cell."""

    @property
    def fields(self) -> list[str]:
        return [field for cell in self.cells for field in cell]


def read_entries(path: Path) -> list[Entry]:
    if not (entries := _without_titles(path, _entries(path))):
        raise HubbubError(f"{path} is empty: write a 'word phone phone ...' line for each word")
    _check_cells(path, entries)
    note_stray_quotes(path, (text for e in entries for text in (e.word, *e.fields)))
    return entries


def _entries(path: Path) -> list[Entry]:
    """In a table, the first cell is the word, and a last column of counts goes to the front."""
    found = [
        (number, line.partition(" # ")[0][:_LONGEST])
        for number, row in own_lines(path, "write a 'word phone phone ...' line for each word")
        if (line := row.strip()) and not line.startswith(";;;") and not _COMMENT.match(line)
    ]

    def fits(mark: str) -> bool:
        rows = [_cells(line, mark) for _, line in found[:50]]
        split = sum(len(row) > 1 and (mark == "\t" or len(row[0].split()) == 1) for row in rows)
        return 2 * split > len(rows)

    mark = next(filter(fits, "\t;,"), None)
    rows = [(n, list(map(tokens, _cells(line, mark) if mark else [line]))) for n, line in found]
    rows = [(number, own) for number, cells in rows if (own := [cell for cell in cells if cell])]
    phones = {field for _, cells in rows for cell in cells[1:] for field in cell}
    for number, (first, *cells) in rows:
        if not cells and first[1:] and phones.issuperset(first):
            remark(f"{path}:{number}: this line has only phones, and '{first[0]}' is its word")
    entries = []
    for number, ((word, *more), *cells) in rows:
        if cells and not all(field in phones or NUMBER.fullmatch(field) for field in more):
            word, more = " ".join([word, *more]), []
        entries.append(Entry(number, word, [more, *cells] if more else cells))
    lasts = [e for e in entries if len(e.cells) == 2 and NUMBER.fullmatch(" ".join(e.cells[1]))]
    if 2 * len(lasts) > len(entries) and any(len(e.cells[1][0]) > 1 for e in lasts):  # not tones
        for entry in lasts:
            entry.cells.reverse()
    return entries


def _check_cells(path: Path, entries: list[Entry]) -> None:
    """Several cells of text are phones only if the other lines have such phones."""
    texts = [
        [cell for cell in e.cells if not NUMBER.fullmatch(cell[0]) or cell[1:]] for e in entries
    ]
    phones = {field for own in texts for cell in own if len(own) == 1 or cell[1:] for field in cell}
    for entry, own in zip(entries, texts, strict=True):
        strays = [cell[0] for cell in own if cell[0] not in phones]
        if strays and any(cell[1:] for cell in own):
            raise HubbubError(
                f"{path}:{entry.line}: '{strays[0]}' is in a cell of its own, and is no phone of "
                "another word: keep one cell for the word, and one for its phones"
            )


def _without_titles(path: Path, entries: list[Entry]) -> list[Entry]:
    texts = (" ".join([entry.word, *entry.fields]) for entry in entries[:4])
    heading = next((at for at, text in enumerate(texts) if _HEADING.fullmatch(text)), -1)
    entries = entries[heading + 1 :]
    uses = Counter(field for entry in entries for field in entry.fields)

    def strange(entry: Entry) -> list[str]:
        return [own for own in entry.fields if uses[own] == 1 and _PROSE.search(own.lower())]

    def is_title(entry: Entry) -> bool:
        alone = all(uses[field] == 1 for field in entry.fields)
        return (
            entry.line <= _MOST_TITLES and alone and len(entry.fields) > 1 and bool(strange(entry))
        )

    # Phones may be named after whole words, and then none is strange.
    if sum(bool(strange(entry)) for entry in entries[_MOST_TITLES:]) > len(entries) / 10:
        return entries
    while len(entries) > 1 and is_title(entries[0]):
        remark(f"{path}:{entries.pop(0).line}: this line is taken for a title, and left out")
    if odd := [f"'{own[0]}' on line {entry.line}" for entry in entries if (own := strange(entry))]:
        remark(f"{path}: only one word has the phone {some(odd)}: if that is a note, remove it")
    return entries


def _cells(line: str, mark: str) -> list[str]:
    """Split a line. Quotes may be part of a word, and count only as a spreadsheet writes them."""
    quoted = mark != "\t" or (line.startswith('"') and line.endswith('"'))
    paired = line.count('"') % 2 == 0
    return next(csv.reader([line], delimiter=mark)) if quoted and paired else line.split(mark)
