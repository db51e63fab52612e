"""Timed words, cut into phrases at their pauses."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hubbub.formats.corpora.utterance import Utterance, part_id
from hubbub.formats.timed import Word

_PAUSE, _MARGIN, _LONGEST = 0.3, 0.5, 15.0  # seconds


def sure_parts(
    whole: Utterance, seconds: float, words: Sequence[Word], least: float
) -> Iterator[Utterance]:
    """The utterances that a teacher is sure of. Its phrases are joined where they are near."""
    parts: list[range] = []
    for phrase in phrases(words):
        if np.mean([words[n].confidence or 0 for n in phrase]) < least:
            continue
        if (
            parts
            and parts[-1].stop == phrase.start
            and words[phrase.start].start - words[phrase.start - 1].end <= 2 * _MARGIN
            and words[phrase[-1]].end - words[parts[-1].start].start <= _LONGEST
        ):
            phrase = range(parts.pop().start, phrase.stop)
        parts.append(phrase)
    cuts = [
        whole.start,
        *((a.end + b.start) / 2 for a, b in pairwise(words)),
        whole.start + seconds,
    ]
    for part in parts:
        start = round(max(cuts[part.start], words[part.start].start - _MARGIN), 3)
        end = round(min(cuts[part.stop], words[part[-1]].end + _MARGIN), 3)
        yield replace(
            whole, key=part_id(whole.key, start), words=tuple(words[n].text for n in part),
            start=start, end=end, recording=whole.recording or whole.key,
        )  # fmt: skip


def phrases(
    words: Sequence[Word], pause: float = _PAUSE, breaks: Iterable[int] = ()
) -> Iterator[range]:
    """They also begin at ``breaks``. One that is too long is cut in its longest gap."""
    gaps = np.array([b.start - a.end for a, b in pairwise(words)])
    bounds = sorted({0, *(np.flatnonzero(gaps >= pause) + 1).tolist(), *breaks, len(words)})
    waiting = [range(*own) for own in pairwise(bounds)][::-1]
    while waiting:
        phrase = waiting.pop()
        if len(phrase) == 1 or words[phrase[-1]].end - words[phrase.start].start <= _LONGEST:
            yield phrase
        else:
            near = -1e-6 * np.abs(np.arange(1, len(phrase)) - len(phrase) / 2)  # to the middle
            cut = phrase.start + 1 + int((gaps[phrase.start : phrase[-1]] + near).argmax())
            waiting += [range(cut, phrase.stop), range(phrase.start, cut)]
