"""Words, whatever their case, the punctuation around them and their Unicode form."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

RESERVED_WORDS = frozenset({"<eps>", "<s>", "</s>", "#0"})
_TAG = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\])")
_NOTE = re.compile(r"\[[^\[\]\s]+(?: [^\[\]\s]+){1,3}\]")  # a longer one is an aside that is said
_DOTLESS_LANGUAGES = "tr", "az", "tur", "aze"
_DOTTED = str.maketrans("I\u0130", "\u0131i"), str.maketrans("i", "\u0130")
_QUOTED = re.compile(r"(?<![\w'])'(?=\w)(.{1,200}?)(?<=\S)'(?![\w'])")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)([.,:/])(?=\d)")
_APOSTROPHES = "'`\N{ACUTE ACCENT}\u2018\u2019\u02bc\uff07"
_SPOKEN = "%&@#_"  # Unicode counts them as punctuation
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
# Thai and Lao, Tibetan and Myanmar, Khmer, kana, and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_LONGEST_WORDS = 7  # letters on average, beyond which runs between spaces are not words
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
    text = _NOTE.sub(lambda note: "_".join(note[0].split()), text) if "[" in text else text
    plain = "".join(
        f" {part} " if number % 2 else _without_punctuation(part)
        for number, part in enumerate(_TAG.split(text))
    )
    return tuple(word for word in cased(plain, upper).split() if word.strip("'_"))


def plain_apostrophes(text: str) -> str:
    return text.translate(dict.fromkeys(map(ord, _APOSTROPHES), "'"))


def cased(text: str, upper: bool = False) -> str:
    text = text.upper() if upper else text.lower().replace("i\N{COMBINING DOT ABOVE}", "i")
    return unicodedata.normalize("NFC", text)


def cased_as(language: str | None, text: str, upper: bool = False) -> str:
    """Settle the case of the letters whose capitals differ in that language."""
    if (language or "").lower().partition("-")[0] not in _DOTLESS_LANGUAGES:
        return text
    return unicodedata.normalize("NFC", text).translate(_DOTTED[upper])


def headword(entry: str, upper: bool = False) -> str:
    """Normalise a lexicon's or LM's word. One that a transcript would split gets hyphens."""
    return "-".join(words_of(entry, upper)) or entry


@dataclass(frozen=True)
class Normaliser:
    """How a corpus's text becomes words."""

    upper: bool = False
    """Whether words are kept in capitals, as all of the corpus was."""
    characters: bool = False
    """Whether each character of a script without spaces, such as Chinese or Thai, is a word."""

    @classmethod
    def of(cls, sentences: Iterable[str]) -> Self:
        text = _TAG.sub(" ", _NOTE.sub(" ", " ".join(sentences)))
        runs = [sum(map(str.isalpha, run)) for run in _UNSPACED_RUN.findall(text)]
        mostly = 2 * sum(runs) > sum(map(str.isalpha, text)) if runs else False
        return cls(text.isupper(), mostly and sum(runs) > _LONGEST_WORDS * len(runs))

    def words(self, said: Iterable[str]) -> tuple[str, ...]:
        found = words_of(" ".join(said), self.upper)
        if self.characters:
            found = tuple(_UNSPACED_RUN.sub(_spaced, " ".join(found)).split())
        return tuple(word for word in found if word.lower() not in RESERVED_WORDS)

    def headword(self, entry: str) -> str:
        return headword(entry, self.upper)

    def text(self, words: Sequence[str]) -> str:
        """Words as they are written together."""
        return _NEEDLESS_SPACE.sub("", " ".join(words)) if self.characters else " ".join(words)


def _spaced(run: re.Match[str]) -> str:
    """A mark stays with the character before it."""
    return "".join(c if unicodedata.category(c)[0] == "M" else f" {c}" for c in run[0]) + " "


def is_tag(word: str) -> bool:
    return bool(_TAG.fullmatch(word))


def _without_punctuation(text: str) -> str:
    parts = _BETWEEN_DIGITS.split(text)
    parts[::2] = [part.translate(_PLAIN) for part in parts[::2]]
    return _QUOTED.sub(r"\1", "".join(parts))
