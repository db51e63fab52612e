"""One utterance's alignment as timed words, phones and segments, and how well those fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from hubbub.asr.data.examples import fault_of_transcript
from hubbub.asr.decoding.segments import LONGEST, in_segments, speaker_of
from hubbub.asr.decoding.transcription import Transcript
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.features.change_points import sharpened
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.timed import Word
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.long_alignment import Alignment, align_stream
from hubbub.hmm.phones import SILENCE

_WORST_MISFIT, _WORST_CTC_MISFIT = 5.0, 1.0  # most of CTC's frames are blank, whatever is said
_STRETCH = 0.5  # seconds
_LAG = 0.0075  # from the start of a frame of 25 ms to the start of its middle 10


@dataclass(frozen=True)
class TimedAligner:
    model: AcousticModel
    aligner: Aligner
    g2p: G2p
    exact: bool = False
    """Whether boundaries are moved to where the spectrum changes."""
    cutting: bool = False
    """Whether every utterance counts as long, and so is given as its phrases."""

    @property
    def _worst(self) -> float:
        return _WORST_CTC_MISFIT if self.model.system.topology.blank else _WORST_MISFIT

    def __call__(self, utterance: Utterance, scored: Pieces) -> Transcript:
        """The utterance has its words as they were written."""
        words, model = self.g2p.words(utterance.words or ()), self.model
        if fault := fault_of_transcript(replace(utterance, words=utterance.words and words)):
            raise fault
        whole = slice(0, scored.spans[-1].stop)
        frames, seconds = (
            model.output_frames(whole.stop),
            whole.stop * model.front_end.frame_seconds,
        )
        long = self.cutting or seconds > LONGEST or bool(utterance.cues)
        found = align_stream(self.aligner, words, iter(scored.arrays), frames, self._worst, long)
        spans, numbers = found.said(model.system)
        # Beside a gap, words have had their pick of the audio, so a short one counts against them.
        misfits = found.misfits[~found.gaps] if long else found.misfits.clip(max=2 * self._worst)
        own = found.misfits[model.system.transitions.phone[found.tids] != SILENCE]
        squeezed = found.gaps.any() and own.sum() > 2 * self._worst * len(own)
        if 2 * len(spans) < len(words) or squeezed or misfits.mean() > self._worst:
            raise UtteranceError(
                "will not align",
                "the audio does not sound like its words: check that the transcript belongs to the "
                "recording, and that the model suits it",
            )
        phones, written = model.timed_phones(found.tids, whole), utterance.words or ()
        times = zip(numbers.tolist(), model.seconds(spans, whole).tolist(), strict=True)
        timed = {n: Word(words[n], *span) for n, span in times}
        if self.exact and scored.samples is not None:
            move = _mover(scored.samples, model.front_end.sample_rate, [*phones, *timed.values()])
            phones, timed = list(map(move, phones)), {n: move(word) for n, word in timed.items()}
        segments: tuple[Word, ...] = (
            Word(" ".join(written), 0, seconds, None, speaker_of(utterance)),
        )
        if long:
            gaps = model.seconds(np.flatnonzero(found.gaps), whole)
            segments = self._phrases(utterance, words, timed, gaps, seconds)
        return Transcript(
            "", self.g2p.text(words), 0, words=tuple(timed.values()),
            phones=tuple(phones),
            segments=tuple(self._judged(own, found) for own in segments),
        )  # fmt: skip

    def _phrases(
        self, u: Utterance, words: tuple[str, ...], timed: dict[int, Word], gaps: Array, end: float
    ) -> tuple[Word, ...]:
        """Of the words as they were written, where each can be told apart in that."""
        written, counts = list[str](), list[int]()
        for token in u.words or ():
            if (count := len(self.g2p.words([token]))) or not written:
                written.append(token)
                counts.append(count)
            else:
                written[-1] += f" {token}"
        if sum(counts) != len(words) or self.g2p.characters:
            written, counts = list(words), len(words) * [1]
        said = [
            (first, stop, Word(token, timed[first].start, timed[stop - 1].end))
            for token, (first, stop) in zip(
                written, pairwise(accumulate([0, *counts])), strict=True
            )
            if first in timed and stop - 1 in timed
        ]
        tokens = [token for _, _, token in said]
        edges = [0.0, *(time for token in tokens for time in (token.start, token.end)), end]
        apart = np.diff(np.searchsorted(gaps, edges))[::2] > 0
        text = self.g2p.text([token.text for token in tokens])
        return in_segments(
            tokens, text, (0, end), speaker_of(u), set(np.flatnonzero(apart).tolist())
        )

    def _judged(self, segment: Word, found: Alignment) -> Word:
        """Its confidence falls with its mean misfit, and with that of its worst stretch."""
        step = self.model.front_end.frame_seconds * self.model.network.subsampling
        own = found.misfits[int(segment.start / step) : int(segment.end / step) + 1]
        size = min(round(_STRETCH / step), len(own))
        misfit = (own.mean() + np.convolve(own, np.ones(size) / size, "valid").max()) / 2
        return replace(segment, confidence=round(float(np.exp(-misfit / self._worst)), 3))


def _mover(samples: Array, rate: int, parts: list[Word]) -> Callable[[Word], Word]:
    old = np.unique([(part.start, part.end) for part in parts])
    new = dict(zip(old.tolist(), sharpened(samples, rate, old + _LAG).tolist(), strict=True))
    return lambda part: replace(part, start=part.start and new[part.start], end=new[part.end])
