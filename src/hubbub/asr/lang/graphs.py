"""The words of a run: their pronunciations, those that have none, and the graphs over them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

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

Sentences = Sequence[Sequence[str]]

_MOST_UNSPOKEN = 50_000


def is_unknown_word(word: str) -> bool:
    return word.upper() == UNKNOWN


@dataclass(frozen=True)
class Language:
    lexicon: Lexicon
    """It has the unknown word, if training needs that."""
    phones: PhoneSet
    counts: Counter[str]
    """The training transcripts' words, after unknown ones are replaced."""
    inherited: bool = True
    """Whether the phones are those of a model that has been trained already."""

    @classmethod
    def of(cls, lexicon: Lexicon, train: Sentences, phones: PhoneSet | None = None) -> Self:
        """Without ``phones``, they are those that the lexicon uses."""
        counts = Counter(w if w in lexicon else UNKNOWN for words in train for w in words)
        if counts[UNKNOWN]:
            lexicon = {UNKNOWN: {(phones.noise if phones else SPOKEN_NOISE,): 1.0}, **lexicon}
        return cls(lexicon, phones or PhoneSet.of(lexicon), counts, bool(phones))

    def pronounceable(self, words: Sequence[str]) -> tuple[str, ...] | None:
        """The words with the unknown word for those that the lexicon lacks; None if it has none."""
        replaced = tuple(word if word in self.lexicon else UNKNOWN for word in words)
        return replaced if all(word in self.lexicon for word in replaced) else None

    def vocabulary(self, sentences: Sentences) -> Vocabulary:
        return Vocabulary.of(self.lexicon, self.phones, chain.from_iterable(sentences))

    def denominator_graph(
        self, system: HmmSystem, train: Sentences, stats: PronunciationStats
    ) -> Fst:
        """HCLG with a unigram, which is weak enough to leave the acoustic model its errors."""
        return build_decoding_graph(
            system, stats.applied_to(self.vocabulary(train)), unigram(train)
        )

    def ngram(self, train: Sentences, order: int) -> NgramModel:
        """An n-gram of the transcripts. The lexicon's other words get what smoothing spares."""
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
        return kneser_ney(train, order, unspoken)

    def decoding_graph(
        self, system: HmmSystem, model: NgramModel, stats: PronunciationStats
    ) -> tuple[Fst, list[str]]:
        """HCLG, and its words by id."""
        vocabulary = stats.applied_to(self._decoding_vocabulary(model, system.phones))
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
        if not self.inherited and (new := sorted(self._sounds(usable) - self._sounds(self.counts))):
            log.warning("no training word has the phones %s: they are untrained", some(new))
        return Vocabulary.of(with_ties_broken(self.lexicon, self.counts), phones, usable)

    def _sounds(self, words: Iterable[str]) -> set[str]:
        return {phone for word in words for sounds in self.lexicon[word] for phone in sounds}
