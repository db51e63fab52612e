"""Words, whatever their case, the punctuation around them and their Unicode form."""

import re
import unicodedata

_TAG = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\])")
_QUOTED = re.compile(r"(?<![\w'])'(?=\w)(.{1,200}?)(?<=\S)'(?![\w'])")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)([.,:/])(?=\d)")
_APOSTROPHES = "'`\N{ACUTE ACCENT}\u2018\u2019\u02bc\uff07"
_SPOKEN = "%&@#_"  # Unicode counts them as punctuation
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_SHAPES = "<wide>", "<narrow>", "<compat>", "<initial>", "<medial>", "<final>", "<isolated>"


class _Plain(dict[int, str]):
    """A table for ``str.translate``. Superscripts stay, since they mark tone and breath."""

    def __missing__(self, code: int) -> str:
        plain, kind = chr(code), unicodedata.category(chr(code))
        if plain in _APOSTROPHES:
            plain = "'"
        elif unicodedata.decomposition(plain).startswith(_SHAPES):
            plain = unicodedata.normalize("NFKC", plain).translate(self)
        elif kind == "Cc" or (kind[0] == "P" and plain not in _SPOKEN):
            plain = " "
        elif kind == "Cf" and plain not in _JOINERS:
            plain = ""
        return self.setdefault(code, plain)


_PLAIN = _Plain()


def words_of(text: str, upper: bool = False) -> tuple[str, ...]:
    """The text's words in one case. Apostrophes, tone marks, numbers and ``[tags]`` stay whole."""
    plain = "".join(
        f" {part} " if number % 2 else _without_punctuation(part)
        for number, part in enumerate(_TAG.split(text))
    )
    plain = plain.upper() if upper else plain.lower().replace("i\N{COMBINING DOT ABOVE}", "i")
    return tuple(word for word in unicodedata.normalize("NFC", plain).split() if word.strip("'_"))


def headword(entry: str, upper: bool = False) -> str:
    """Normalise a lexicon's or LM's word. One that a transcript would split gets hyphens."""
    return "-".join(words_of(entry, upper)) or entry


def is_tag(word: str) -> bool:
    return bool(_TAG.fullmatch(word))


def _without_punctuation(text: str) -> str:
    parts = _BETWEEN_DIGITS.split(text)
    parts[::2] = [part.translate(_PLAIN) for part in parts[::2]]
    return _QUOTED.sub(r"\1", "".join(parts))
