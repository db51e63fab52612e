"""Grapheme-to-phoneme conversion: how words are normalised, and how they are pronounced."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from hubbub.asr.lang.espeak import espeak
from hubbub.base.words import headword, is_tag, words_of
from hubbub.formats.arpa import BEGIN, END, Ngram, NgramModel
from hubbub.formats.lexicon import RESERVED_WORDS, Lexicon
from hubbub.hmm.graphemes import letters_of
from hubbub.hmm.phone_mapping import Sounds, phone_mapping

LONGEST_WORD = 100  # letters: a longer one is a sentence without spaces, or no word
_MOST_EXAMPLES = 20_000


@dataclass(frozen=True)
class G2p:
    upper: bool = False
    """Whether words are kept in capitals, as all of the corpus was."""
    language: str | None = None
    """The language by whose rules eSpeak NG pronounces. Without one, letters serve."""
    digraphs: Sequence[str] = ()
    own_phones: bool = False
    """Whether the phones are those of the user's lexicon."""

    @property
    def guesses(self) -> bool:
        """Whether a word that the lexicon lacks gets a pronunciation good enough to train on."""
        return bool(self.language) or not self.own_phones

    def words(self, said: Iterable[str]) -> tuple[str, ...]:
        found = words_of(" ".join(said), self.upper)
        return tuple(word for word in found if word.lower() not in RESERVED_WORDS)

    def lexicon(self, given: Lexicon) -> Lexicon:
        found: Lexicon = {}
        for word, variants in given.items():
            own = found.setdefault(headword(word, self.upper), {})
            own |= {sounds: max(p, own.get(sounds, 0)) for sounds, p in variants.items()}
        return found

    def ngrams(self, given: NgramModel) -> NgramModel:
        """The model respelt. A word's spellings add up; of a history's, the likelier counts."""
        spelt = cache(lambda word: word if word in (BEGIN, END) else headword(word, self.upper))
        if all(spelt(word) == word for word in given.words):
            return given
        orders = []
        for entries in given.orders:
            by_history: dict[Ngram, tuple[float, float]] = {}
            for ngram, scores in entries.items():
                key = *ngram[:-1], spelt(ngram[-1])
                by_history[key] = _either(by_history[key], scores) if key in by_history else scores
            merged: dict[Ngram, tuple[float, float]] = {}
            for ngram, scores in by_history.items():
                key = tuple(map(spelt, ngram))
                merged[key] = max(scores, merged.get(key, scores))
            orders.append(merged)
        return NgramModel(orders)

    def completed(self, lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
        """The lexicon, with guesses for those of the words that it lacks, where any can be made."""
        lacking = sorted(word for word in set(words).difference(lexicon) if _sayable(word))
        guess = self._in_phones_of(lexicon) if self.own_phones and lacking else self._plain
        return lexicon | {word: {sounds: 1.0} for word in lacking if (sounds := guess(word))}

    def _plain(self, word: str) -> Sounds:
        if self.language:
            return espeak("g2p").phones(word.lower().replace("_", " "), self.language)
        return letters_of(word, self.digraphs)

    def _in_phones_of(self, lexicon: Lexicon) -> Callable[[str], Sounds]:
        known = sorted(filter(_sayable, lexicon))[:: len(lexicon) // _MOST_EXAMPLES + 1]
        table = phone_mapping([(self._plain(word), next(iter(lexicon[word]))) for word in known])
        return lambda word: tuple(p for unit in self._plain(word) for p in table.get(unit, ()))


def _sayable(word: str) -> bool:
    return not is_tag(word) and len(word) <= LONGEST_WORD and any(map(str.isalnum, word))


def _either(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    return min(math.log10(10 ** one[0] + 10 ** other[0]), 0), max(one, other)[1]
