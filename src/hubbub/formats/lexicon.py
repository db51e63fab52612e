"""Pronunciation lexicons: ``word [probability] phone phone ...`` lines."""

import re
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.text import lines, tokens

Lexicon = dict[str, dict[tuple[str, ...], float]]
"""For each word, its pronunciations and their probabilities."""

RESERVED_WORDS = frozenset({"<eps>", "<s>", "</s>", "#0"})
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_lexicon(path: Path) -> Lexicon:
    """Read Kaldi's and CMUdict's layouts; ``WORD(2)`` is another pronunciation of ``WORD``."""
    rows = [
        (number, tokens(line.partition(" # ")[0]))
        for number, line in lines(path)
        if not line.startswith(";;;")
    ]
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
                raise HubbubError(
                    f"{path}:{number}: the probability of '{word}' is {probability:g}: "
                    "it must be above 0 and at most 1"
                )
            while phones and _NUMBER.fullmatch(phones[0]) and not phones[0].isdigit():
                del phones[0]  # silence probabilities, which training estimates for itself
        if not phones:
            raise HubbubError(
                f"{path}:{number}: '{word}' has no phones: write 'word phone phone ...', "
                "with spaces or tabs between them"
            )
        if word not in RESERVED_WORDS:
            lexicon.setdefault(_VARIANT.sub("", word), {})[tuple(phones)] = probability
    return lexicon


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
