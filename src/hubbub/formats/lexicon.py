"""Pronunciation lexicons: ``word [probability] phone phone ...`` lines."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.problems import complain, remark
from hubbub.base.text import note_stray_quotes, own_lines, some, tokens
from hubbub.base.words import RESERVED_WORDS

Lexicon = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations and their probabilities."""

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
# ARPAbet's digits and IPA's ticks. Other digits are tones, and stay.
_STRESS = re.compile(r"(?<=^(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW]))[012]$|[\u02c8\u02cc]")
_HEADING = re.compile(
    r"(words?|graphemes?|orthography) (\w+ )?(phon\w+|pron\w*|ipa)( (count|freq\w*|prob\w*))?", re.I
)
_COMMENT, _PROSE = re.compile(r"#+ .*[A-Za-z]{5}"), re.compile(r"[a-z]{5}")
_SLASHED, _LISTED = re.compile(r"/[^/]+/(, /[^/]+/)*"), re.compile(r"""[(\[]['"]\S+['"][,)\]]""")
_SPLIT = "put spaces between the phones"
_MOST_TITLES, _FEW_PHONES, _MOST_PHONES = 3, 100, 2000
_LONGEST = 100_000  # characters: Python's reader takes little more
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class _Entry:
    line: int
    word: str
    cells: list[list[str]]
    """The fields after the word, by the table's cell. A plain line is one cell."""

    @property
    def fields(self) -> list[str]:
        return [field for cell in self.cells for field in cell]


def read_lexicon(path: Path) -> Lexicon:
    """Read Kaldi's and CMUdict's layouts, or a table. ``WORD(2)`` is another way to say ``WORD``.

    Marks of stress are dropped. Counts become probabilities, against the word's commonest.
    """
    if not (entries := _without_titles(path, _entries(path))):
        raise HubbubError(f"{path} is empty: write a 'word phone phone ...' line for each word")
    _check_cells(path, entries)
    note_stray_quotes(path, (text for e in entries for text in (e.word, *e.fields)))
    # Phones may be numerals, so a column holds numbers only if some could not be a phone, or most
    # lines have one before other phones.
    rows = [entry.fields for entry in entries]
    firsts = [row[0] for row in rows if row and _NUMBER.fullmatch(row[0])]
    before = sum(len(row) > 1 and row[0].isdigit() and not row[-1].isdigit() for row in rows)
    whole = all(field.isdigit() for row in rows for field in takewhile(_NUMBER.fullmatch, row))
    weighted = not whole or firsts == ["1"] * len(rows) or 2 * before > max(len(rows), 2)
    counted = weighted and whole

    lexicon: Lexicon = {}
    for entry, fields in zip(entries, rows, strict=True):
        where, weight = f"{path}:{entry.line}", 1.0
        if weighted and fields and _NUMBER.fullmatch(fields[0]):
            weight = max(float(fields.pop(0).replace(",", ".")), counted)
            if not (counted or 0 < weight <= 1):
                told = f"the probability of '{entry.word}' is {weight:g}"
                complain(f"{where}: {told}: it must be above 0 and at most 1")
                continue
            while fields and _NUMBER.fullmatch(fields[0]) and not fields[0].isdigit():
                del fields[0]  # silence probabilities, which training estimates for itself
        if not fields:
            complain(
                f"{where}: '{entry.word}' has no phones: write 'word phone phone ...', "
                "with spaces or tabs between them"
            )
        elif entry.word not in RESERVED_WORDS:
            variants = lexicon.setdefault(_VARIANT.sub("", entry.word), {})
            for sounds in _pronunciations(where, fields):
                variants[sounds] = max(weight, variants.get(sounds, 0))
    if counted:
        lexicon = {
            w: {s: n / max(own.values()) for s, n in own.items()} for w, own in lexicon.items()
        }
    _check_phones(path, lexicon)
    return lexicon


def _pronunciations(where: str, fields: list[str]) -> Iterator[tuple[str, ...]]:
    text = " ".join(fields)
    if _LISTED.match(text):
        raise HubbubError(f"{where}: found {text[:40]}: write only the phones, between spaces")
    for own in text[1:-1].split("/, /") if _SLASHED.fullmatch(text) else [text]:
        if own != text and " " not in own and sum(map(_is_letter, own)) > 2:
            raise HubbubError(f"{where}: /{own[:40]}/ would be one phone: {_SPLIT}")
        yield tuple(filter(None, (_STRESS.sub("", p) for p in own.split()))) or tuple(own.split())


def _is_letter(character: str) -> bool:
    return unicodedata.category(character) in ("Ll", "Lu", "Lo")


def _check_phones(path: Path, lexicon: Lexicon) -> None:
    """A language has tens or hundreds of phones, and its words share them."""
    spoken = [(word, sounds) for word, own in lexicon.items() for sounds in own]
    uses = Counter(phone for _, sounds in spoken for phone in sounds)
    lone = [own[0] for word, own in spoken if len(own) == 1 and own[0].lower() != word.lower()]
    unsplit = [phone for phone in lone if sum(map(_is_letter, phone)) > 2]
    if 2 * len(unsplit) > len(spoken) and (len(uses) > _FEW_PHONES or not "".join(uses).isascii()):
        complain(f"{path}: most words have one phone, such as '{unsplit[0]}': {_SPLIT}")
    elif len(uses) > _MOST_PHONES or list(uses.values()).count(1) > max(len(uses) / 2, _FEW_PHONES):
        rare = some([f"'{phone[:30]}'" for phone, _ in uses.most_common()[::-1]])
        complain(
            f"{path} has {len(uses)} different phones, such as {rare}, which no language has: "
            f"remove any column but the words and their phones, and {_SPLIT}"
        )


def _entries(path: Path) -> list[_Entry]:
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
        if cells and not all(field in phones or _NUMBER.fullmatch(field) for field in more):
            word, more = " ".join([word, *more]), []
        entries.append(_Entry(number, word, [more, *cells] if more else cells))
    lasts = [e for e in entries if len(e.cells) == 2 and _NUMBER.fullmatch(" ".join(e.cells[1]))]
    if 2 * len(lasts) > len(entries) and any(len(e.cells[1][0]) > 1 for e in lasts):  # not tones
        for entry in lasts:
            entry.cells.reverse()
    return entries


def _check_cells(path: Path, entries: list[_Entry]) -> None:
    """Several cells of text are phones only if the other lines have such phones."""
    texts = [
        [cell for cell in e.cells if not _NUMBER.fullmatch(cell[0]) or cell[1:]] for e in entries
    ]
    phones = {field for own in texts for cell in own if len(own) == 1 or cell[1:] for field in cell}
    for entry, own in zip(entries, texts, strict=True):
        strays = [cell[0] for cell in own if cell[0] not in phones]
        if strays and any(cell[1:] for cell in own):
            raise HubbubError(
                f"{path}:{entry.line}: '{strays[0]}' is in a cell of its own, and is no phone of "
                "another word: keep one cell for the word, and one for its phones"
            )


def _without_titles(path: Path, entries: list[_Entry]) -> list[_Entry]:
    texts = (" ".join([entry.word, *entry.fields]) for entry in entries[:4])
    heading = next((at for at, text in enumerate(texts) if _HEADING.fullmatch(text)), -1)
    entries = entries[heading + 1 :]
    uses = Counter(field for entry in entries for field in entry.fields)

    def strange(entry: _Entry) -> list[str]:
        return [own for own in entry.fields if uses[own] == 1 and _PROSE.search(own.lower())]

    def is_title(entry: _Entry) -> bool:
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


def write_lexicon(path: Path, lexicon: Lexicon) -> None:
    """Write the layout of Kaldi's ``lexiconp.txt``."""
    write_text(
        path,
        "".join(
            f"{word} {probability:.6f} {' '.join(phones)}\n"
            for word, variants in lexicon.items()
            for phones, probability in variants.items()
        ),
    )
