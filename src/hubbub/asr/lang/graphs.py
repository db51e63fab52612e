"""The words of a run: their pronunciations, those that have none, and the graphs over them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from hubbub.asr.data.examples import Example
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.arpa import NgramModel
from hubbub.formats.automata import Fst
from hubbub.formats.lexicon import RESERVED_WORDS, Lexicon
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.hmm.ngram import kneser_ney, unigram
from hubbub.hmm.phones import SPOKEN_NOISE, PhoneSet
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import UNKNOWN, Vocabulary, with_ties_broken

_MOST_UNSPOKEN = 50_000


def is_unknown_word(word: str) -> bool:
    return word.upper() == UNKNOWN


@dataclass(frozen=True)
class Language:
    lexicon: Lexicon
    """With the unknown word, if training needs it."""
    counts: Counter[str]
    """Of the training transcripts, after unknown words are replaced."""

    @classmethod
    def of(cls, lexicon: Lexicon, train: list[Example]) -> Self:
        counts = Counter(w if w in lexicon else UNKNOWN for example in train for w in example.words)
        if counts[UNKNOWN]:
            lexicon = {UNKNOWN: {(SPOKEN_NOISE,): 1.0}, **lexicon}
        return cls(lexicon, counts)

    @property
    def phones(self) -> PhoneSet:
        return PhoneSet.of(self.lexicon)

    def pronounceable(self, examples: list[Example]) -> list[Example]:
        """With the unknown word for those that the lexicon lacks; left out if there is none."""
        replaced = (
            replace(e, words=tuple(w if w in self.lexicon else UNKNOWN for w in e.words))
            for e in examples
        )
        return [e for e in replaced if all(word in self.lexicon for word in e.words)]

    def vocabulary(self, examples: list[Example]) -> Vocabulary:
        words = (word for example in examples for word in example.words)
        return Vocabulary.of(self.lexicon, self.phones, words)

    def denominator_graph(
        self, system: HmmSystem, train: list[Example], pronunciation_stats: PronunciationStats
    ) -> Fst:
        """Under a unigram, which is weak enough to leave the acoustic model its errors."""
        model = unigram(example.words for example in train)
        return build_decoding_graph(
            system, pronunciation_stats.applied_to(self.vocabulary(train)), model
        )

    def ngram(self, train: list[Example], order: int) -> NgramModel:
        """The lexicon's other words get what smoothing sets aside, so they can be recognized."""
        phones = self.phones
        unspoken = [
            word
            for word, variants in self.lexicon.items()
            if word not in self.counts
            and all(phones.is_speech[list(phones.spell(sounds))].any() for sounds in variants)
        ]
        if len(unspoken) > _MOST_UNSPOKEN:
            log.warning(
                "the lexicon has %d words beyond the transcripts', too many to guess at: to "
                "recognize them, give --lm",
                len(unspoken),
            )
            unspoken = []
        return kneser_ney((example.words for example in train), order, unspoken)

    def decoding_graph(
        self, system: HmmSystem, model: NgramModel, pronunciation_stats: PronunciationStats
    ) -> tuple[Fst, list[str]]:
        """And its words."""
        vocabulary = pronunciation_stats.applied_to(self._decoding_vocabulary(model, system.phones))
        return build_decoding_graph(system, vocabulary, model), vocabulary.words

    def _decoding_vocabulary(self, model: NgramModel, phones: PhoneSet) -> Vocabulary:
        words = sorted(w for w in model.words if w not in RESERVED_WORDS and not is_unknown_word(w))
        usable = [word for word in words if word in self.lexicon]
        if not usable:
            raise HubbubError(
                f"no word of the language model ({some(words)}) is in the lexicon: "
                "use a model of this language"
            )
        if mute := [word for word in words if word not in self.lexicon]:
            log.warning(
                "%d words of the language model have no pronunciation and cannot be recognized: %s",
                len(mute),
                some(mute),
            )
        if self.counts and (unheard := sorted(self._sounds(usable) - self._sounds(self.counts))):
            log.warning("no training word has the phones %s: they are untrained", some(unheard))
        return Vocabulary.of(with_ties_broken(self.lexicon, self.counts), phones, usable)

    def _sounds(self, words: Iterable[str]) -> set[str]:
        return {phone for word in words for sounds in self.lexicon[word] for phone in sounds}
