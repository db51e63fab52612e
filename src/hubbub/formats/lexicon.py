"""Pronunciation lexicons: ``word [probability] phone phone ...`` lines."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.problems import complain
from hubbub.base.text import lines, tokens

Lexicon = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations and their probabilities."""

RESERVED_WORDS = frozenset({"<eps>", "<s>", "</s>", "#0"})
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
# ARPAbet's digits and IPA's ticks. Other digits are tones, and stay.
_STRESS = re.compile(r"(?<=^(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW]))[012]$|[\u02c8\u02cc]")
_HEADING = re.compile(r"(words?|graphemes?|orthography) (\w+ )?(phon\w+|pron\w*|ipa)", re.I)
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
            sounds = tuple(filter(None, (_STRESS.sub("", phone) for phone in phones))) or tuple(
                phones
            )
            variants = lexicon.setdefault(_VARIANT.sub("", word), {})
            variants[sounds] = max(probability, variants.get(sounds, 0))
    return lexicon


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """A spreadsheet's two columns count as a word and its phones, and its heading as nothing."""
    found = [(n, line.partition(" # ")[0]) for n, line in lines(path) if not line.startswith(";;;")]
    for mark in "\t;,":
        cells = [next(csv.reader([line[:_LONGEST]], delimiter=mark)) for _, line in found[:50]]
        if sum(len(row) > 1 and len(row[0].split()) == 1 for row in cells) > len(cells) / 2:
            read = csv.reader if mark != "\t" or found[0][1].startswith('"') else _split
            found = [
                (n, " ".join(next(read([line[:_LONGEST]], delimiter=mark)))) for n, line in found
            ]
            break
    rows = [(number, fields) for number, line in found if (fields := tokens(line))]
    heading = next(
        (n for n, (_, row) in enumerate(rows[:4]) if _HEADING.fullmatch(" ".join(row))), -1
    )
    return rows[heading + 1 :]


def _split(texts: list[str], delimiter: str) -> Iterator[list[str]]:
    return (text.split(delimiter) for text in texts)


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
