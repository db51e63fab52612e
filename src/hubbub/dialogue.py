"""Who said what: the recognizer's words, with diarization's speakers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from hubbub.asr.decoding.segments import as_segment, in_segments
from hubbub.asr.decoding.transcription import Transcript, Transcription
from hubbub.base.errors import UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.diarization.pipeline.diarizer import Pipeline
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import whole_recordings
from hubbub.formats.rttm import Turn
from hubbub.formats.timed import Word

__all__ = ["with_speakers"]

_SHORTEST_TURN = 0.5  # seconds


def with_speakers(
    transcripts: Iterable[Transcript],
    inputs: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    speakers: int | tuple[int, int] | None = None,
    enroll: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
    embedder: StrPath | None = None,
) -> Iterator[Transcript]:
    """The transcripts of ``inputs``, with each word's speaker. The options are ``Diarizer``'s.

    If they come straight from ``asr.transcribe``, each turn is recognized by itself.
    """
    recordings = whole_recordings(paths(inputs))
    pipeline = Pipeline(model, speakers, enroll or {}, None, (), "auto", embedder)

    @cache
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

    if isinstance(transcripts, Transcription) and not transcripts.begun:
        for u in transcripts.utterances:
            recordings.setdefault(u.recording or u.key, u.audio or Path())
        transcripts = _by_turns(transcripts, turns_of)
    return map(named, transcripts)


def _by_turns(whole: Transcription, turns_of: Callable[[str], list[Turn]]) -> Iterator[Transcript]:
    """The user's own segments stay as they are."""

    def parts_of(u: Utterance) -> list[Utterance]:
        cuts = []
        with suppress(UtteranceError):  # the recognizer will name it
            cuts = [] if u.recording or u.start or u.end else _changes(turns_of(u.key))
        spans = zip([0.0, *cuts], [*cuts, None], strict=True)
        parts = [replace(u, key=f"{u.key} {a}", start=a, end=b, recording=u.key) for a, b in spans]
        return parts if cuts else [u]

    parts = list(map(parts_of, whole.utterances))
    found = whole.hear(list(chain.from_iterable(parts)))
    for u, own in zip(whole.utterances, parts, strict=True):
        first, *rest = heard = list(islice(found, len(own)))
        if rest and (failed := next((each for each in heard if each.error), None)):
            first = replace(failed, id=u.key)
        elif rest:
            words = tuple(word for each in heard for word in each.words)
            text, seconds = whole.text([word.text for word in words]), first.recording_seconds
            first = replace(
                first, id=u.key, text=text, seconds=seconds, words=words, nbest=(),
                phones=tuple(phone for each in heard for phone in each.phones),
                segments=(Word(text, 0, round(seconds, 3)),),
            )  # fmt: skip
        yield first


def _changes(turns: list[Turn]) -> list[float]:
    """When the floor passes on: amid the pause or the overlap. A brief word does not take it."""
    floor: list[Turn] = []
    for turn in turns:
        if turn.end - max([turn.start, *(last.end for last in floor[-1:])]) >= _SHORTEST_TURN:
            floor.append(turn)
    pairs = ((a, b) for a, b in pairwise(floor) if a.speaker != b.speaker)
    return sorted({round((a.end + max(a.start, b.start)) / 2, 2) for a, b in pairs})


def _spoken_in(words: Sequence[Word], turns: list[Turn]) -> tuple[Word, ...]:
    """A word goes to the turn that shares most time with it, or else to the nearest."""
    turns = turns or [Turn(0, 0, "speaker1")]
    starts, ends = np.transpose([turn[:2] for turn in turns])
    best = ((np.minimum(ends, w.end) - np.maximum(starts, w.start)).argmax() for w in words)
    return tuple(replace(w, speaker=turns[n].speaker) for w, n in zip(words, best, strict=True))
