"""How words were really said: which pronunciation, and whether a pause followed.

After Chen, Xu, Wu, Povey and Khudanpur (2015), without their term for the word after a pause.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary

_PRIOR_WORDS = 2  # said with the corpus's own share of pauses


@dataclass(frozen=True)
class PronunciationStats:
    said: Counter[tuple[str, tuple[int, ...]]]
    """Counts by word and phones."""
    paused: Counter[str]

    @classmethod
    def of(cls, system: HmmSystem, aligned: Iterable[tuple[Sequence[str], Array]]) -> Self:
        """Count in transcripts and their alignments."""
        stats = cls(Counter(), Counter())
        for words, tids in aligned:
            phones = np.append(system.transitions.phone[tids[system.phone_starts(tids)]], 0)
            ends = np.flatnonzero(system.phones.ends_word[phones])
            for word, run, end in zip(words, np.split(phones, ends + 1)[:-1], ends, strict=True):
                stats.said[word, tuple(run[run != SILENCE].tolist())] += 1
                stats.paused[word] += int(phones[end + 1] == SILENCE)
        return stats

    def applied_to(self, vocabulary: Vocabulary) -> Vocabulary:
        """A word's commonest pronunciation keeps its cost, so having several is no handicap."""
        usual = (self.paused.total() + 1) / (self.said.total() + 2)
        pronunciations, pauses = vocabulary.pronunciations[:1], vocabulary.pauses[:1]
        for word, variants in zip(vocabulary.words[1:], vocabulary.pronunciations[1:], strict=True):
            counts = [self.said[word, phones] for phones, _ in variants]
            pronunciations.append(
                [
                    (phones, cost + math.log((max(counts) + 1) / (count + 1)))
                    for (phones, cost), count in zip(variants, counts, strict=True)
                ]
            )
            pauses.append((self.paused[word] + _PRIOR_WORDS * usual) / (sum(counts) + _PRIOR_WORDS))
        return replace(vocabulary, pronunciations=pronunciations, pauses=pauses)
