"""Short utterances out of long recordings, before there is any model to align them."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from hubbub.asr.lang.g2p import G2p
from hubbub.base.arrays import Array
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.lexicon import Lexicon
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.rough_alignment import STEP, Chain, rough_words

Seed = tuple[tuple[str, ...], Array]
"""Words and their filter banks."""

_FRAMES, _LONGEST, _MARGIN = 18_000, 2000, 20  # frames
_LEAST_AGREED = 0.7  # trials that have found no hold may agree on over a half
_ENDS_A_CLAUSE = re.compile(r"[.,;:!?\u0964\u2026\u3001\u3002\u060c\u061f\uff0c]\W*\Z")


def cued_seeds(written: Utterance, feats: Array, g2p: G2p) -> Iterator[Seed]:
    """Each subtitle, with the audio that it is shown in."""
    for (start, end), (a, b) in zip(written.cues, pairwise((0, *written.breaks)), strict=True):
        first, last = (round(time * FRAMES_PER_SECOND) for time in (start, end))
        rows = feats[max(first - _MARGIN, 0) : last + _MARGIN]
        if (words := g2p.words((written.words or ())[a:b])) and 2 * _MARGIN < len(rows) <= _LONGEST:
            yield words, rows


def rough_seeds(
    recordings: Sequence[tuple[Utterance, Array]], g2p: G2p, lexicon: Lexicon
) -> list[Seed]:
    """From their beginnings, or else their ends: many begin with talk that nobody wrote down."""
    names = ["-", *PhoneSet.of(lexicon).bases]
    classes = {name: number for number, name in enumerate(names)} | {"sil": 1}
    for step in (1, -1):
        texts, chains = [], []
        for written, feats in recordings:
            words = g2p.words(written.words or ())
            marks = _marks(written, g2p, len(words))
            sounds = (next(iter(lexicon[word]))[::step] for word in words)
            phones = [[classes[name] for name in own] for own in sounds]
            marks = marks if step > 0 else np.roll(marks[::-1], -1)
            texts.append(words[::step])
            chains.append(Chain.of(feats[::step], phones[::step], marks, _FRAMES))
        found = zip(recordings, texts, chains, rough_words(chains, names), strict=True)
        seeds = [
            (words[said][::step], feats[::step][frames][::step])
            for (_, feats), words, chain, numbers in found
            if (numbers >= 0).sum() > _LEAST_AGREED * (~chain.quiet).sum()
            for said, frames in _stretches(numbers, chain.quiet)
        ]
        if seeds:
            return seeds
    return []


def _marks(written: Utterance, g2p: G2p, count: int) -> Array:
    """Which of its ``count`` words end a clause or a line."""
    tokens, marks = written.words or (), np.zeros(count, bool)
    ends = np.array([0, *accumulate(len(g2p.words([token])) for token in tokens)])
    clauses = [n for n, token in enumerate(tokens, 1) if _ENDS_A_CLAUSE.search(token)]
    marks[(ends[clauses or list(written.breaks)] - 1).clip(0, len(marks) - 1)] = True
    return marks


def _stretches(numbers: Array, quiet: Array) -> Iterator[tuple[slice, slice]]:
    """The words and the filter banks between pauses that surely lie between two words."""
    sure = np.flatnonzero(numbers >= 0)
    pauses, sounds = (np.diff(np.cumsum(own)[sure]) for own in (quiet, ~quiet))
    places = np.flatnonzero((pauses > 2) & (sounds < 8) & (np.diff(numbers[sure]) == 1))
    cuts = [(numbers[sure[at + 1]], STEP * (sure[at] + sure[at + 1]) // 2) for at in places]
    for (a, start), (b, end) in pairwise(cuts):
        if a < b and end - start <= _LONGEST:
            yield slice(a, b), slice(start, end)
