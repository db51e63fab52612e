"""The words of a run: their pronunciations, those that have none, and the graphs over them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.base.words import RESERVED_WORDS
from hubbub.formats.automata import Fst
from hubbub.formats.lexicon import Lexicon
from hubbub.formats.ngrams import BEGIN, END, IMPOSSIBLE, NgramModel
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.hmm.grammar import ngram_grammar, with_spelling
from hubbub.hmm.graphemes import naming_phones
from hubbub.hmm.phones import SPOKEN_NOISE, PhoneSet
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import SPELT, UNKNOWN, Vocabulary, with_ties_broken
from hubbub.lm.estimation import kneser_ney, unigram
from hubbub.lm.mixing import mixed
from hubbub.lm.pruning import pruned
from hubbub.lm.sources import Sentences

FIRST_PASS_NGRAMS = 150_000
"""The most n-grams beyond the unigrams in a graph. A larger model is applied to its lattices."""

_MOST_UNSPOKEN, _MOST_WORDS = 50_000, 200_000
_SPELLING_ORDER, _SPELLING_NGRAMS = 5, 30_000
_FREE_LETTER = 1.5  # its cost
_NO_WORDS = {*RESERVED_WORDS, SPELT}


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
        vocabulary = stats.applied_to(self.vocabulary(train))
        return build_decoding_graph(system, vocabulary, ngram_grammar(vocabulary, unigram(train)))

    def unspoken(self, words: Iterable[str]) -> list[str]:
        """Those of these words of the lexicon that training lacks, unless they are too many."""
        phones, lexicon = self.phones, self.lexicon
        found = [
            word
            for word in words
            if word not in self.counts
            and all(phones.is_speech[list(phones.spell(sounds))].any() for sounds in lexicon[word])
        ]
        if len(found) <= _MOST_UNSPOKEN:
            return found
        log.warning(
            "the lexicon has %d words beyond the transcripts', too many to guess at: to "
            "recognize them, give --lm a text that has them",
            len(found),
        )
        return []

    def decoding_graph(
        self,
        system: HmmSystem,
        model: NgramModel,
        dictionary: Dictionary,
        unseen: float = 0.0,
        ngrams: int | None = None,
        freely: bool = False,
    ) -> WordGraph:
        """HCLG of the model, or of its best ``ngrams`` beyond the unigrams.

        ``unseen`` is the probability of a word that the model lacks, which is then spelt: like the
        known words, or else ``freely``, for a network that knows more of spelling than they show.
        """
        vocabulary = self._decoding_vocabulary(model, system.phones, bool(unseen))
        vocabulary, letters = dictionary.pronunciation_stats.applied_to(vocabulary), {}
        if unseen:
            only = NgramModel.of([BEGIN, END, SPELT], [])
            only.probs[1:3] = IMPOSSIBLE
            model = mixed([model, only], [1 - unseen, unseen])
        first = pruned(
            model, len(model.vocabulary) + (FIRST_PASS_NGRAMS if ngrams is None else ngrams)
        )
        log.info("  building a graph of %d words and %d n-grams", len(vocabulary.ids), first.size)
        grammar = ngram_grammar(vocabulary, first)
        if unseen:
            spelling = self._any_spelling() if freely else self._spelling(vocabulary.words[1:])
            grammar = with_spelling(grammar, vocabulary, system.phones, spelling)
            letters = dictionary.g2p.letters(self.lexicon, spelling.words)
        fst = build_decoding_graph(system, vocabulary, grammar)
        first_pass = None if first is model else first
        return WordGraph(
            fst, vocabulary.words, model, first_pass, letters, dictionary.g2p.characters
        )

    def _spelling(self, words: list[str]) -> NgramModel:
        """An n-gram of phones. Each word counts once, as a new word is most like the rare ones."""
        spoken = (sounds for word in words for sounds in self.lexicon.get(word, ()))
        plain = [
            sounds
            for sounds in spoken
            if self.phones.is_speech[list(self.phones.spell(sounds))].all()
            and not naming_phones(sounds)
        ]
        return pruned(kneser_ney(plain, _SPELLING_ORDER), _SPELLING_NGRAMS)

    def _any_spelling(self) -> NgramModel:
        names = [n for n in self.phones.bases if self.phones.is_speech[self.phones.spell((n,))[0]]]
        model = NgramModel.of([BEGIN, END, *names], [])
        model.probs[2:] = -_FREE_LETTER / math.log(10)
        return model

    def _decoding_vocabulary(self, model: NgramModel, phones: PhoneSet, spelt: bool) -> Vocabulary:
        words = [
            model.vocabulary[n] for n in np.argsort(-model.probs[model.levels[0]], kind="stable")
        ]
        words = [w for w in words if w not in _NO_WORDS and not is_unknown_word(w)]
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
        if rare := usable[_MOST_WORDS:]:
            log.warning("the %d rarest words cannot be recognized: %s", len(rare), some(rare))
        if not self.inherited and (new := sorted(self._sounds(usable) - self._sounds(self.counts))):
            log.warning("no training word has the phones %s: they are untrained", some(new))
        lexicon: Lexicon = with_ties_broken(self.lexicon, self.counts) | {SPELT: {}}
        return Vocabulary.of(lexicon, phones, usable[:_MOST_WORDS] + spelt * [SPELT])

    def _sounds(self, words: Iterable[str]) -> set[str]:
        return {phone for word in words for sounds in self.lexicon[word] for phone in sounds}
