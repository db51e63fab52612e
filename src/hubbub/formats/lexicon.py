"""Pronunciation lexicons: ``word [probability] phone phone ...`` lines."""

import csv
import re
from collections import Counter
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.problems import complain, remark
from hubbub.base.text import lines, some, tokens
from hubbub.base.words import RESERVED_WORDS

Lexicon = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations and their probabilities."""

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
# ARPAbet's digits and IPA's ticks. Other digits are tones, and stay.
_STRESS = re.compile(r"(?<=^(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW]))[012]$|[\u02c8\u02cc]")
_HEADING = re.compile(r"(words?|graphemes?|orthography) (\w+ )?(phon\w+|pron\w*|ipa)", re.I)
_COMMENT, _PROSE = re.compile(r"#+ .*[A-Za-z]{5}"), re.compile(r"[a-z]{5}")
_MOST_TITLES = 3
_LONGEST = 100_000  # characters: Python's reader takes little more
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_lexicon(path: Path) -> Lexicon:
    """Read Kaldi's and CMUdict's layouts; ``WORD(2)`` is another pronunciation of ``WORD``.

    Marks of stress are dropped.
    """
    rows = _rows(path)
    if not rows:
        raise HubbubError(f"{path} is empty: write a 'word phone phone ...' line for each word")
    # Phones may be numerals, so a column holds probabilities only if some could not be a phone.
    seconds = [row[1] for _, row in rows if len(row) > 1 and _NUMBER.fullmatch(row[1])]
    weighted = any(not second.isdigit() for second in seconds) or seconds == ["1"] * len(rows)

    lexicon: Lexicon = {}
    for number, (word, *phones) in rows:
        probability = 1.0
        if weighted and phones and _NUMBER.fullmatch(phones[0]):
            probability = float(phones.pop(0).replace(",", "."))
            if not 0 < probability <= 1:
                complain(
                    f"{path}:{number}: the probability of '{word}' is {probability:g}: "
                    "it must be above 0 and at most 1"
                )
                continue
            while phones and _NUMBER.fullmatch(phones[0]) and not phones[0].isdigit():
                del phones[0]  # silence probabilities, which training estimates for itself
        if not phones:
            complain(
                f"{path}:{number}: '{word}' has no phones: write 'word phone phone ...', "
                "with spaces or tabs between them"
            )
        elif word not in RESERVED_WORDS:
            unstressed = (_STRESS.sub("", phone) for phone in phones)
            sounds = tuple(filter(None, unstressed)) or tuple(phones)
            variants = lexicon.setdefault(_VARIANT.sub("", word), {})
            variants[sounds] = max(probability, variants.get(sounds, 0))
    return lexicon


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Numbered rows of fields. A spreadsheet's two columns are joined, and its heading dropped."""
    found = [
        (number, line.partition(" # ")[0][:_LONGEST])
        for number, line in lines(path)
        if not line.startswith(";;;") and not _COMMENT.match(line)
    ]
    for mark in "\t;,":
        cells = [_cells(line, mark) for _, line in found[:50]]
        if sum(len(row) > 1 and len(row[0].split()) == 1 for row in cells) > len(cells) / 2:
            found = [(number, " ".join(_cells(line, mark))) for number, line in found]
            break
    rows = [(number, fields) for number, line in found if (fields := tokens(line))]
    headings = [at for at, (_, row) in enumerate(rows[:4]) if _HEADING.fullmatch(" ".join(row))]
    rows = rows[headings[0] + 1 :] if headings else rows
    uses = Counter(field for _, row in rows for field in row[1:])

    def strange(row: list[str]) -> list[str]:
        return [field for field in row[1:] if uses[field] == 1 and _PROSE.search(field.lower())]

    # Phones may be named after whole words, and then none is strange.
    if sum(bool(strange(row)) for _, row in rows[_MOST_TITLES:]) > len(rows) / 10:
        return rows
    while len(rows) > 1 and rows[0][0] <= _MOST_TITLES and strange(rows[0][1]):
        remark(f"{path}:{rows.pop(0)[0]}: this line is taken for a title, and left out")
    if odd := [f"'{own[0]}' on line {number}" for number, row in rows if (own := strange(row))]:
        remark(f"{path}: only one word has the phone {some(odd)}: if that is a note, remove it")
    return rows


def _cells(line: str, mark: str) -> list[str]:
    """Split a line. Quotes may be part of a word, and count only as a spreadsheet writes them."""
    quoted = mark != "\t" or (line.startswith('"') and line.endswith('"'))
    return next(csv.reader([line], delimiter=mark)) if quoted else line.split(mark)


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
