"""Each speaker's words in a recording, and the pairing of speakers that cpWER takes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.text import own_lines, tokens
from hubbub.formats.corpora.utterance import Utterance

Dialogues = dict[str, dict[str, list[str]]]
"""By recording and speaker, the words in the order of their times."""

_CURE = "write 'id speaker: words' lines, as 'asr transcribe --diarize' does"


def read_dialogues(path: Path) -> Dialogues:
    found: Dialogues = {}
    for number, line in own_lines(path, _CURE):
        if not (fields := tokens(line)):
            continue
        speakers = found.setdefault(fields[0], {})
        if fields[1:] and not fields[1].endswith(":"):
            raise HubbubError(f"{path}:{number}: '{line.strip()[:40]}' names no speaker: {_CURE}")
        if fields[1:]:
            speakers.setdefault(fields[1], []).extend(fields[2:])
    return found


def dialogues_of(utterances: Iterable[Utterance]) -> Dialogues:
    found: Dialogues = defaultdict(dict)
    for u in sorted(utterances, key=lambda own: own.start):
        found[u.recording or u.key].setdefault(u.speaker, []).extend(u.words or ())
    return dict(found)


def fewest_edits(
    reference: Sequence[Sequence[str]],
    hypothesis: Sequence[Sequence[str]],
    edits: Callable[[Sequence[str], Sequence[str]], tuple[int, int, int]],
) -> Array:
    """Summed over the best pairs of speakers. One who is left over is paired with silence."""
    from scipy.optimize import linear_sum_assignment

    size = max(len(reference), len(hypothesis), 1)
    true, found = ([*own, *(size - len(own)) * [()]] for own in (reference, hypothesis))
    table = np.array([[edits(a, b) for b in found] for a in true])
    return table[linear_sum_assignment(table.sum(axis=2))].sum(axis=0)
