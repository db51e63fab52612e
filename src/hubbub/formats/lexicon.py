"""Pronunciation lexicons: ``word [probability] phone phone ...`` lines."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.problems import complain
from hubbub.base.text import some
from hubbub.base.words import RESERVED_WORDS
from hubbub.formats.lexicon_layout import NUMBER, read_entries

Lexicon = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations and their probabilities."""

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
# ARPAbet's digits and IPA's ticks. Other digits are tones, and stay.
_STRESS = re.compile(r"(?<=^(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW]))[012]$|[\u02c8\u02cc]")
_SLASHED, _LISTED = re.compile(r"/[^/]+/(, /[^/]+/)*"), re.compile(r"""[(\[]['"]\S+['"][,)\]]""")
_SPLIT = "put spaces between the phones"
_FEW_PHONES, _MOST_PHONES = 100, 2000


def read_lexicon(path: Path) -> Lexicon:
    """Read Kaldi's and CMUdict's layouts, or a table. ``WORD(2)`` is another way to say ``WORD``.

    Marks of stress are dropped. Counts become probabilities, against the word's commonest.
    """
    entries = read_entries(path)
    # Phones may be numerals, so a column holds numbers only if some could not be a phone, or most
    # lines have one before other phones.
    rows = [entry.fields for entry in entries]
    firsts = [row[0] for row in rows if row and NUMBER.fullmatch(row[0])]
    before = sum(len(row) > 1 and row[0].isdigit() and not row[-1].isdigit() for row in rows)
    whole = all(field.isdigit() for row in rows for field in takewhile(NUMBER.fullmatch, row))
    weighted = not whole or firsts == ["1"] * len(rows) or 2 * before > max(len(rows), 2)
    counted = weighted and whole

    lexicon: Lexicon = {}
    for entry, fields in zip(entries, rows, strict=True):
        where, weight = f"{path}:{entry.line}", 1.0
        if weighted and fields and NUMBER.fullmatch(fields[0]):
            weight = max(float(fields.pop(0).replace(",", ".")), counted)
            if not (counted or 0 < weight <= 1):
                told = f"the probability of '{entry.word}' is {weight:g}"
                complain(f"{where}: {told}: it must be above 0 and at most 1")
                continue
            while fields and NUMBER.fullmatch(fields[0]) and not fields[0].isdigit():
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
