"""Letters as phones, in any alphabet."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from hubbub.formats.lexicon import Lexicon

_ACCENTS = range(0x300, 0x370), range(0x1AB0, 0x1B00), range(0x1DC0, 0x1E00)
_SILENT = "-_\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
MARKUP = frozenset("<>=#|~^")
_HALVES = ".1", ".2"
_FEWEST_NAMINGS = 10


def letters_of(word: str, digraphs: Sequence[str] = ()) -> tuple[str, ...]:
    """An accent stays with its letter. Vowel signs, and the parts of a Hangul block, are apart."""
    rest, units = _apart(word), list[str]()
    longest_first = sorted(map(_apart, digraphs), key=len, reverse=True)
    while rest:
        unit = next((each for each in longest_first if each and rest.startswith(each)), rest[0])
        if units and any(ord(unit[0]) in block for block in _ACCENTS):
            units[-1] += unit
        elif unit not in _SILENT and unit not in MARKUP:
            units.append(unit)
        rest = rest[len(unit) :]
    return tuple(unicodedata.normalize("NFC", unit) for unit in units)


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


def naming_phones(phones: Iterable[str]) -> int:
    return sum(phone.endswith(_HALVES) for phone in phones)


def _apart(text: str) -> str:
    return unicodedata.normalize("NFD", text.lower())
