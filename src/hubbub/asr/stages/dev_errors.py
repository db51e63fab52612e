"""Where dev's errors are: in which utterances, speakers and words."""

from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import kaldialign
import numpy as np

from hubbub.asr.data.examples import Example
from hubbub.formats.corpora.utterance import Utterance
from hubbub.scoring.wer import edits

_WORST, _MOST_SPEAKERS = 10, 50
_BENEFIT = 20  # letters that count as right, or the worst would all be of one word


def dev_errors(
    dev: list[Example], found: Sequence[tuple[str, ...]], seen: Container[str]
) -> dict[str, Any]:
    """``seen`` has the words of the training transcripts."""
    speakers: defaultdict[str, Any] = defaultdict(lambda: np.zeros(3, int))
    kinds, rows = {"seen": [0, 0], "unseen": [0, 0]}, []
    for example, words in zip(dev, found, strict=True):
        true, letters = (list("".join(own)) for own in (example.words, words))
        speakers[example.speaker] += 1, len(example.words), sum(edits(example.words, words))
        for said, heard in kaldialign.align([*example.words], [*words], ""):
            if said:
                kinds["seen" if said in seen else "unseen"][0] += 1
                kinds["seen" if said in seen else "unseen"][1] += said != heard
        if wrong := sum(edits(true, letters)):
            row = {"reference": " ".join(example.words), "hypothesis": " ".join(words)}
            rows.append((wrong / (len(true) + _BENEFIT), {"id": example.key} | row))
    named = speakers if len(speakers) < len(dev) else {}
    by_rate = sorted(named.items(), key=lambda own: -own[1][2] / max(own[1][1], 1))
    return {
        "worst": [row for _, row in sorted(rows, key=lambda own: -own[0])[:_WORST]],
        "by_speaker": [
            [name.partition("/")[2], *own.tolist()] for name, own in by_rate[:_MOST_SPEAKERS]
        ],
        "by_familiarity": kinds,
    }


def audio_of(worst: list[dict[str, str]], utterances: list[Utterance]) -> dict[str, Any]:
    """By id, where the report finds their audio."""
    wanted = {row["id"] for row in worst}
    return {
        u.key: {"file": str(u.audio.absolute()), "start": u.start, "end": u.end}
        | {"channel": u.channel}
        for u in utterances
        if u.key in wanted and isinstance(u.audio, Path)
    }
