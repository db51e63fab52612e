"""Segments: the stretches that a person corrects, and that training takes as utterances."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import fmean

from hubbub.asr.data.phrases import phrases
from hubbub.base.words import Normaliser
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.timed import Word

LONGEST = 60.0
"""Seconds. An utterance that lasts longer is given as its phrases."""

_PAUSE, _MARGIN, _TIGHT_MARGIN = 0.35, 0.4, 0.1


def speaker_of(utterance: Utterance) -> str | None:
    if utterance.speaker in (utterance.key, utterance.recording):
        return None
    return utterance.speaker.removeprefix(f"{utterance.recording}-")


def as_segment(
    words: Sequence[Word], text: str, span: Sequence[float], speaker: str | None
) -> Word:
    """It is as sure as its words are on average, and is of whoever says most of them."""
    sure = round(fmean([word.confidence or 0 for word in words] or [0]), 2)
    voices = Counter(word.speaker for word in words if word.speaker).most_common(1)
    return Word(text, span[0], span[1], sure, voices[0][0] if voices else speaker)


def in_segments(
    words: Sequence[Word],
    text: str,
    span: Sequence[float],
    speaker: str | None,
    gaps: Collection[int] = (),
) -> tuple[Word, ...]:
    """Cut at pauses, at turns, and before the words in ``gaps``, which other speech comes before.

    ``text`` is all the words, and shows how they are written together.
    """
    joined = Normaliser(characters=text != " ".join(word.text for word in words)).text
    turns = [n for n, (a, b) in enumerate(pairwise(words), 1) if a.speaker != b.speaker]
    cuts = [span[0], *((a.end + b.start) / 2 for a, b in pairwise(words)), span[1]]
    found = []
    for part in phrases(words, _PAUSE, [*turns, *gaps]):
        own = words[part.start : part.stop]
        before, after = (_TIGHT_MARGIN if n in gaps else _MARGIN for n in (part.start, part.stop))
        start = round(max(cuts[part.start], own[0].start - before), 3)
        end = round(min(cuts[part.stop], own[-1].end + after), 3)
        found.append(as_segment(own, joined([word.text for word in own]), (start, end), speaker))
    return tuple(found)
