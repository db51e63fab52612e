"""Letters as phones, in any alphabet."""

import unicodedata
from collections.abc import Sequence

_ACCENTS = range(0x300, 0x370), range(0x1AB0, 0x1B00), range(0x1DC0, 0x1E00)
_SILENT = "-_\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


def letters_of(word: str, digraphs: Sequence[str] = ()) -> tuple[str, ...]:
    """An accent stays with its letter. Vowel signs, and the parts of a Hangul block, are apart."""
    rest, units = _apart(word), list[str]()
    longest_first = sorted(map(_apart, digraphs), key=len, reverse=True)
    while rest:
        unit = next((each for each in longest_first if each and rest.startswith(each)), rest[0])
        if units and any(ord(unit[0]) in block for block in _ACCENTS):
            units[-1] += unit
        elif unit not in _SILENT:
            units.append(unit)
        rest = rest[len(unit) :]
    return tuple(unicodedata.normalize("NFC", unit) for unit in units)


def _apart(text: str) -> str:
    return unicodedata.normalize("NFD", text.lower())
