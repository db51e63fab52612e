"""Letters as phones, in any alphabet."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from hubbub.formats.lexicon import Lexicon
from hubbub.formats.rules import Rules

ACCENTS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff"
# Raised letters and digits, length marks and tone letters. The okina and the half rings are
# consonants, and stress marks say nothing of the letter before them.
_MODIFIERS = (
    "\xb2\xb3\xb9\u02b0-\u02b8\u02c0-\u02c7\u02c9-\u02cb\u02cd-\u02ff\u1d2c-\u1d6a\u1d9b-\u1dbf"
    "\u2070-\u209c\ua700-\ua721\ua789"
)
_NASALS, _STRESS = "\u207f\u1d50\u1d51\u1dae-\u1db0", "\u02c8\u02cc"
_ACCENT, _MODIFIER = re.compile(f"[{ACCENTS}]"), re.compile(f"[{_MODIFIERS}]")
_PRENASAL = re.compile(f"[{_NASALS}][^\\W\\d_{_MODIFIERS}]")
_SILENT = "-_\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
MARKUP = frozenset("<>=#|~^")
_HALVES = ".1", ".2"
_FEWEST_NAMINGS = 10


def letters_of(
    word: str, digraphs: Sequence[str] = (), modifiers: bool = False, rules: Rules = ()
) -> tuple[str, ...]:
    """An accent stays with its letter. Vowel signs, and the parts of a Hangul block, are apart.

    With ``modifiers``, raised letters and tone letters stay too. ``rules`` come before all that.
    """
    (pattern, table), units, held = _spelling(tuple(digraphs), rules), list[str](), ""
    word = _ACCENT.sub(lambda own: "" if table.get(own[0]) == () else own[0], _apart(word))
    for match in pattern.finditer(word):
        unit, sounds = match[0], table.get(match[0])
        if sounds is None and (
            unit in _SILENT or unit in MARKUP or (modifiers and unit in _STRESS)
        ):
            continue
        if sounds is None and modifiers and _MODIFIER.match(unit):
            if units and not _PRENASAL.match(word, match.start()):
                units[-1] += unit
            else:
                held += unit
        elif sounds is None and units and _ACCENT.match(unit):
            units[-1] += unit
        elif sounds != ():
            first, *rest = sounds or (unit,)
            units, held = [*units, held + first, *rest], ""
    return tuple(unicodedata.normalize("NFC", unit) for unit in (*units, held) if unit)


@lru_cache(4)
def _spelling(
    digraphs: tuple[str, ...], rules: Rules
) -> tuple[re.Pattern[str], dict[str, tuple[str, ...]]]:
    table = {own: (own,) for own in map(_apart, digraphs) if own and not _ACCENT.match(own)}
    sounds = table | {_apart(letters): own for letters, own in rules}
    longest_first = sorted(sounds, key=len, reverse=True)
    return re.compile("|".join([*map(re.escape, longest_first), "."]), re.S), sounds


def with_letter_names(lexicon: Lexicon, counts: Mapping[str, int]) -> Lexicon:
    """A common word of one letter gets two phones of its own.

    Alone, a letter is often said by its name, which is longer than its sound and unlike it.
    """
    return lexicon | {
        word: {tuple(sounds[0] + half for half in _HALVES): 1.0}
        for word, count in counts.items()
        for sounds in lexicon.get(word, ())
        if len(sounds) == 1 and count >= _FEWEST_NAMINGS
    }


def without_naming(sounds: tuple[str, ...]) -> tuple[str, ...]:
    """The letter itself for the two phones of its name."""
    named = len(sounds) == len(_HALVES) and all(map(str.endswith, sounds, _HALVES))
    return (sounds[0].removesuffix(_HALVES[0]),) if named else sounds


def naming_phones(phones: Iterable[str]) -> int:
    return sum(phone.endswith(_HALVES) for phone in phones)


def _apart(text: str) -> str:
    return unicodedata.normalize("NFD", text.lower())
