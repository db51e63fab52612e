"""Who said what: the recognizer's words, with diarization's speakers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from hubbub.asr.decoding.segments import as_segment, in_segments
from hubbub.asr.decoding.transcription import Transcript
from hubbub.base.errors import UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.diarization.pipeline.diarizer import Pipeline
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Turn
from hubbub.formats.timed import Word

__all__ = ["with_speakers"]


def with_speakers(
    transcripts: Iterable[Transcript],
    inputs: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    speakers: int | tuple[int, int] | None = None,
    enroll: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
) -> Iterator[Transcript]:
    """The transcripts of ``inputs``, with each word's speaker. The options are ``Diarizer``'s."""
    recordings = whole_recordings(paths(inputs))
    pipeline = Pipeline(model, speakers, enroll or {}, None, (), "auto")

    @lru_cache(1000)
    def turns_of(recording: str) -> list[Turn]:
        return pipeline.turns(Waveform.read(recordings[recording]))

    def named(transcript: Transcript) -> Transcript:
        if transcript.recording not in recordings and transcript.source:  # an ELAN file's link
            recordings[transcript.recording] = Path(transcript.source[0])
        try:
            turns = turns_of(transcript.recording) if transcript.words else []
        except UtteranceError as error:
            return replace(transcript, text="", words=(), segments=(), error=str(error))
        words, segments = _spoken_in(transcript.words, turns), transcript.segments
        if segments:
            span, text = (segments[0].start, segments[-1].end), transcript.text
            if len(segments) == 1 and transcript.id != transcript.recording:  # the user's own
                segments = (as_segment(words, text, span, segments[0].speaker),)
            else:
                segments = in_segments(words, text, span, None)
        return replace(transcript, words=words, segments=segments)

    return map(named, transcripts)


def _spoken_in(words: Sequence[Word], turns: list[Turn]) -> tuple[Word, ...]:
    """A word goes to the turn that shares most time with it, or else to the nearest."""
    turns = turns or [Turn(0, 0, "speaker1")]
    starts, ends = np.transpose([turn[:2] for turn in turns])
    best = ((np.minimum(ends, w.end) - np.maximum(starts, w.start)).argmax() for w in words)
    return tuple(replace(w, speaker=turns[n].speaker) for w, n in zip(words, best, strict=True))
