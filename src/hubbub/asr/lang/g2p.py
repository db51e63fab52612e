"""Grapheme-to-phoneme conversion: how words are normalised, and how they are pronounced."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from hubbub.asr.lang.espeak import espeak
from hubbub.asr.lang.headwords import spellings, unsplittable
from hubbub.base.words import Normaliser, cased, cased_as, is_tag, plain_apostrophes
from hubbub.formats.lexicon import Lexicon
from hubbub.formats.rules import Rules
from hubbub.hmm.graphemes import ACCENTS, letters_of
from hubbub.hmm.phone_mapping import Sounds, phone_mapping

LONGEST_WORD = 100  # letters: a longer one is a sentence without spaces, or no word
_MOST_EXAMPLES = 20_000
_HIDDEN = 0xF0000  # a private plane, where punctuation passes for letters


@dataclass(frozen=True)
class G2p(Normaliser):
    language: str | None = None
    """The language by whose rules eSpeak NG pronounces. Without one, letters serve."""
    digraphs: Sequence[str] = ()
    own_phones: bool = False
    """Whether the phones are those of the user's lexicon."""
    whole: frozenset[str] = frozenset()
    """Words of the lexicon that keep their punctuation."""
    rules: Rules = ()
    modifiers: bool = False
    """Whether raised letters and tone letters stay with their base. Older models part them."""

    def heeding(self, entries: Collection[str], written: Iterable[str] | None = None) -> Self:
        """Keep whole the entries that need it, or only those among the ``written`` tokens."""
        whole = set(map(self._cased, unsplittable(entries)))
        if whole and written is not None:
            whole &= {own for token in set(written) for own in spellings(self._cased(token))}
        return replace(self, whole=self.whole | whole)

    def words(self, said: Iterable[str]) -> tuple[str, ...]:
        text = cased_as(self.language, " ".join(said), self.upper)
        if not self.whole:
            return self._split(text)
        found, run = list[str](), list[str]()
        for token in text.split():
            if word := next(filter(self.whole.__contains__, spellings(self._cased(token))), None):
                found, run = [*found, *self._split(" ".join(run)), word], []
            else:
                run.append(token)
        return *found, *self._split(" ".join(run))

    def _split(self, text: str) -> tuple[str, ...]:
        """Punctuation to which the rules give a sound stays in its word."""
        if not self._sounding:
            return super().words([text])
        pattern, hidden = self._sounding
        text = unicodedata.normalize("NFD", plain_apostrophes(text))
        text = pattern.sub(lambda own: own[0].translate(hidden), text)
        shown = {new: old for old, new in hidden.items()}
        found = (word.translate(shown) for word in super().words([text]))
        return tuple(word for word in found if any(map(str.isalnum, word)))

    @cached_property
    def _sounding(self) -> tuple[re.Pattern[str], dict[int, int]] | None:
        keys = [unicodedata.normalize("NFD", letters) for letters, sounds in self.rules if sounds]
        marks = {c for key in keys for c in key if unicodedata.category(c)[0] == "P"}
        keys = sorted((key for key in keys if marks.intersection(key)), key=len, reverse=True)
        pattern = re.compile("|".join(f"[{ACCENTS}]*".join(map(re.escape, k)) for k in keys), re.I)
        return (pattern, {ord(c): _HIDDEN + n for n, c in enumerate(marks)}) if marks else None

    def headword(self, entry: str) -> str:
        if self.whole and (word := self._cased(entry)) in self.whole:
            return word
        if self._sounding:
            return "-".join(self._split(entry)) or entry
        return super().headword(cased_as(self.language, entry, self.upper))

    def _cased(self, text: str) -> str:
        return cased(cased_as(self.language, text, self.upper), self.upper)

    @property
    def guesses(self) -> bool:
        """Whether a word that the lexicon lacks gets a pronunciation good enough to train on."""
        return bool(self.language or self.rules) or not self.own_phones

    def lexicon(self, given: Lexicon) -> Lexicon:
        found: Lexicon = {}
        for word, variants in given.items():
            own = found.setdefault(self.headword(word), {})
            own |= {sounds: max(p, own.get(sounds, 0)) for sounds, p in variants.items()}
        return found

    def completed(self, lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
        """The lexicon, with guesses for those of the words that it lacks, where any can be made."""
        lacking = sorted(word for word in set(words).difference(lexicon) if _sayable(word))
        foreign = self.own_phones and not self.rules
        guess = self._in_phones_of(lexicon) if foreign and lacking else self._plain
        return lexicon | {word: {sounds: 1.0} for word in lacking if (sounds := guess(word))}

    def letters(self, lexicon: Lexicon, phones: Iterable[str]) -> dict[str, str]:
        """How each phone is written: as itself, or as the lexicon's words most often write it."""
        table = {phone: phone for phone in phones}
        if self.language or self.own_phones or self.rules:
            pairs = [(next(iter(lexicon[word])), letters_of(word)) for word in _examples(lexicon)]
            table |= {phone: "".join(own) for phone, own in phone_mapping(pairs).items()}
        return {
            phone: text.upper() if self.upper else text.lower() for phone, text in table.items()
        }

    def _plain(self, word: str) -> Sounds:
        if self.language:
            return espeak("g2p").phones(word.lower().replace("_", " "), self.language)
        return letters_of(word, self.digraphs, self.modifiers, self.rules)

    def _in_phones_of(self, lexicon: Lexicon) -> Callable[[str], Sounds]:
        known = _examples(lexicon)
        table = phone_mapping([(self._plain(word), next(iter(lexicon[word]))) for word in known])
        return lambda word: tuple(p for unit in self._plain(word) for p in table.get(unit, ()))


def _examples(lexicon: Lexicon) -> list[str]:
    return sorted(filter(_sayable, lexicon))[:: len(lexicon) // _MOST_EXAMPLES + 1]


def _sayable(word: str) -> bool:
    return not is_tag(word) and len(word) <= LONGEST_WORD and any(map(str.isalnum, word))
