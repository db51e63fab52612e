"""Words as numbers, each with its pronunciations as phones."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hubbub.formats.lexicon import Lexicon
from hubbub.hmm.phones import PhoneSet

UNKNOWN = "<UNK>"
"""Stands in training for the words that the lexicon lacks."""
SPELT = "<spelt>"
"""Stands in decoding for any word that is spelt from its phones. It has no pronunciation."""

_RARER_HOMOPHONE = 0.95


@dataclass(frozen=True)
class Vocabulary:
    words: list[str]
    """The words by id. Id 0 is no word."""
    ids: dict[str, int]
    pronunciations: list[list[tuple[tuple[int, ...], float]]]
    """By id, each pronunciation's phones and cost."""
    pauses: list[float]
    """By id, the probability of a silence after the word; for id 0, of one before the first."""

    @classmethod
    def of(cls, lexicon: Lexicon, phones: PhoneSet, words: Iterable[str]) -> Self:
        chosen = sorted(set(words))
        spelt = [
            [(phones.spell(sounds), -math.log(p)) for sounds, p in lexicon[word].items()]
            for word in chosen
        ]
        ids = {word: number for number, word in enumerate(chosen, 1)}
        return cls(["<eps>", *chosen], ids, [[], *spelt], [0.5] * (len(chosen) + 1))

    def pause_costs(self, word: int) -> tuple[float, float]:
        """The costs of going straight on after the word, and of a silence."""
        return -math.log(1 - self.pauses[word]), -math.log(self.pauses[word])


def with_ties_broken(lexicon: Lexicon, counts: Counter[str]) -> Lexicon:
    """Favour the commonest of words that sound alike, too slightly to overrule a language model."""
    commonest: Counter[tuple[str, ...]] = Counter()
    for word, variants in lexicon.items():
        for sounds in variants:
            commonest[sounds] = max(commonest[sounds], counts[word])
    return {
        word: {
            sounds: p * (_RARER_HOMOPHONE if counts[word] < commonest[sounds] else 1)
            for sounds, p in variants.items()
        }
        for word, variants in lexicon.items()
    }
