"""How unlike training a dev set is, and so how far its error rate can be trusted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hubbub.asr.data.examples import Example

_MANY_REPEATED = 0.05


@dataclass(frozen=True)
class DevNovelty:
    unseen_words: float
    """The share of dev's words that are not in the vocabulary."""
    repeated_sentences: float
    """The share of dev's sentences that training has too."""
    new_speakers: int | None
    """The speakers whom training lacks; None if the corpus names no speakers."""

    @classmethod
    def of(cls, train: Sequence[Example], dev: Sequence[Example], more: Collection[str]) -> Self:
        """The vocabulary is training's words and ``more``."""
        sentences = {example.words for example in train}
        known = {word for words in sentences for word in words}.union(more)
        words = [word for example in dev for word in example.words]
        old, own = ({e.speaker.partition("/")[2] for e in part} for part in (train, dev))
        return cls(
            sum(word not in known for word in words) / len(words),
            sum(example.words in sentences for example in dev) / len(dev),
            len(own - old) if len(old) < len(train) else None,
        )

    def to_json(self) -> dict[str, Any]:
        shares = {"unseen_words": self.unseen_words, "repeated_sentences": self.repeated_sentences}
        return shares | {"new_speakers": self.new_speakers}

    def __str__(self) -> str:
        told = (
            f"{self.unseen_words:.1%} of dev's words are unseen, and training has "
            f"{self.repeated_sentences:.1%} of its sentences"
        )
        if self.repeated_sentences > _MANY_REPEATED:
            told += ": expect more errors on new sentences"
        if self.new_speakers == 0:
            told += "; dev has no new speaker, so expect more errors on one"
        return told if self.new_speakers is not None else told + "; no speakers are named"
