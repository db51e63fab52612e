"""Transcribing files, folders and corpora, in parallel when there is enough to do."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from hubbub.asr.decoding.recognizer import Decoder, Lms, chosen_device
from hubbub.asr.decoding.segments import LONGEST, as_segment, in_segments, speaker_of
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.base.guard import Inputs, guarded, protect
from hubbub.base.progress import progress
from hubbub.base.text import names
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_inputs
from hubbub.formats.timed import Word
from hubbub.runtime.local import default_workers
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team

if TYPE_CHECKING:
    from hubbub.asr.lang.hotwords import Hotwords
    from hubbub.asr.lang.sentences import Phrases

Recognition = Callable[[Utterance, Pieces], "Transcript"]
"""From scores to a transcript's text and words, timed from the utterance's start."""

_BATCHES_WORTH_A_TEAM, _MOST_TEXTS, _MOST_IDS = 4, 1000, 100_000
_INPUTS: OrderedDict[str, Inputs] = OrderedDict()
"""By id, what was read for the latest transcript that had it."""


@dataclass(frozen=True)
class Transcript:
    id: str
    text: str
    seconds: float
    """The length of the utterance's audio."""
    error: str | None = None
    """Why there is no result. The text is then empty."""
    words: tuple[Word, ...] = ()
    phones: tuple[Word, ...] = ()
    recording: str = ""
    """The id of what the times count from: the utterance, or the recording that it is cut from."""
    recording_seconds: float = 0.0
    nbest: tuple[tuple[str, float], ...] = ()
    """The best texts, if asked for, each with how much more it costs than the first, in nats."""
    segments: tuple[Word, ...] = ()
    """The utterance with its times, or else its phrases. The lowest confidences need a person."""
    source: tuple[str, ...] = field(default=(), compare=False)
    """The audio's file, and for a segment that is filled in, its annotations' file and tier."""


def transcribe(
    model: StrPath,
    inputs: StrPath | Sequence[StrPath],
    *,
    lm: Lms = None,
    lexicon: StrPath | None = None,
    hotwords: "Hotwords | None" = None,
    grammar: "Phrases | None" = None,
    rejection: float | None = None,
    nbest: int = 0,
    tier: str | Sequence[str] = (),
    fill: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    device: str = "cpu",
) -> Iterator[Transcript]:
    """A transcript for each audio file, or each utterance of a corpus, in order.

    ``lm``, ``lexicon``, ``hotwords``, ``grammar`` and ``rejection`` are as for ``Recognizer``.
    ``nbest`` asks for up to so many texts. With ``tier``, only the stretches that such tiers
    annotate are transcribed. To ``fill`` is to transcribe only the blank segments of ELAN and
    TextGrid files, which ``write`` then copies. On a GPU as ``device``, this process scores the
    audio and the workers search.
    """
    if not 0 <= nbest <= _MOST_TEXTS:
        raise HubbubError(f"--nbest cannot be {nbest}: give 1 to {_MOST_TEXTS}")
    with guarded() as read:
        utterances = read_inputs(paths(inputs), names(tier), fill)
        decoder = Decoder.load(Path(model), lm, lexicon, hotwords, grammar, rejection)
    remember_inputs(utterances, read)
    recognize, machines = partial(recognized, decoder, nbest), Machines(cluster)
    hear = partial(in_order, "transcribing", recognize, decoder.model)
    hear = partial(hear, machines=machines, workers=workers, device=chosen_device(device))
    return Transcription(utterances, hear, decoder.text)


@dataclass
class Transcription(Iterator[Transcript]):
    """Nothing is heard until the first is asked for, so who said what can cut the audio anew."""

    utterances: list[Utterance]
    hear: Callable[[list[Utterance]], Iterator[Transcript]]
    text: Callable[[Sequence[str]], str]
    begun: Iterator[Transcript] | None = None

    def __next__(self) -> Transcript:
        self.begun = self.begun or self.hear(self.utterances)
        return next(self.begun)

    def close(self) -> None:
        """Let the workers go."""
        self.begun = iter(())


def remember_inputs(utterances: list[Utterance], inputs: Inputs) -> None:
    for utterance in utterances[:_MOST_IDS]:
        _INPUTS[utterance.key] = inputs
        _INPUTS.move_to_end(utterance.key)
    while len(_INPUTS) > _MOST_IDS:  # or a server would grow for ever
        _INPUTS.popitem(last=False)


def with_inputs_protected(transcripts: Iterable[Transcript]) -> Iterator[Transcript]:
    """Transcripts are written by another call than the one that read their corpus."""
    last = None
    for transcript in transcripts:
        if (inputs := _INPUTS.get(transcript.id, last)) and inputs is not last:
            protect(*(last := inputs).paths)
        yield transcript


def in_order(
    label: str,
    recognize: Recognition,
    model: AcousticModel,
    utterances: list[Utterance],
    machines: Machines,
    workers: int | None,
    device: str = "cpu",
) -> Iterator[Transcript]:
    here = None if device == "cpu" else copy.deepcopy(model).on(device)
    batches, most = recording_batches(utterances), workers or default_workers()
    first = list(islice(batches, max(most, _BATCHES_WORTH_A_TEAM)))
    workers = workers if machines.cluster else min(most, len(first))
    early: dict[str, Transcript] = {}
    due = 0
    with (
        machines.helpers(workers, needed=len(first) >= _BATCHES_WORTH_A_TEAM) as team,
        progress(label, len(utterances)) as advance,
    ):
        items = chain((first.pop(0) for _ in range(len(first))), batches)
        if here:
            scored = ([each.whole() for each in _scored(here, batch)] for batch in items)
            results = parallel_map(team, _transcripts, recognize, scored)
        else:
            results = map_recordings(team, _score_and_recognize, (recognize, model), items)
        for found in results:
            early |= {transcript.id: transcript for transcript in found}
            advance(len(found))
            while due < len(utterances) and utterances[due].key in early:
                yield early.pop(utterances[due].key)
                due += 1


def transcripts_on(
    team: Team, label: str, recognize: Recognition, model: AcousticModel, given: list[Utterance]
) -> Iterator[Transcript]:
    """In any order, by workers that are there already."""
    items = recording_batches(given)
    with progress(label, len(given)) as advance:
        for found in map_recordings(team, _score_and_recognize, (recognize, model), items):
            advance(len(found))
            yield from found


def recognized(decoder: Decoder, nbest: int, _: Utterance, scored: Pieces) -> Transcript:
    words, phones, texts = decoder.timed_words(scored, nbest)
    text = decoder.text([word.text for word in words])
    return Transcript("", text, 0, words=tuple(words), phones=tuple(phones), nbest=texts)


@dataclass(frozen=True)
class _Scored:
    utterance: Utterance
    empty: Transcript
    scores: Pieces | None = None
    """None if the transcript has an error."""

    def whole(self) -> "_Scored":
        """With all its scores computed, so that it can travel."""
        scores = self.scores and Pieces(self.scores.spans, list(self.scores.arrays))
        return replace(self, scores=scores)


def _scored(model: AcousticModel, batch: list[Recording]) -> Iterator[_Scored]:
    for recording in batch:
        for u, samples in recording.cut(rate := model.front_end.sample_rate):
            empty = Transcript(u.key, "", 0.0, recording=u.recording or u.key, source=_source(u))
            if isinstance(samples, UtteranceError):
                yield _Scored(u, replace(empty, error=str(samples)))
                continue
            empty = replace(empty, seconds=len(samples) / rate, recording_seconds=recording.seconds)
            yield _Scored(u, empty, model.scored(samples))


def _score_and_recognize(
    context: tuple[Recognition, AcousticModel], batch: list[Recording]
) -> list[Transcript]:
    recognize, model = context
    return _transcripts(recognize, _scored(model.on("cpu"), batch))


def _transcripts(recognize: Recognition, batch: Iterable[_Scored]) -> list[Transcript]:
    def transcript(u: Utterance, empty: Transcript, scores: Pieces | None) -> Transcript:
        if scores is None:
            return empty
        try:
            own = recognize(u, scores)
        except UtteranceError as error:
            return replace(empty, error=str(error))
        words, phones, parts = (_later(w, u.start) for w in (own.words, own.phones, own.segments))
        parts = parts or _segments(u, empty.seconds, words, own.text)
        return replace(
            empty, text=own.text, words=words, phones=phones, nbest=own.nbest, segments=parts
        )

    return [transcript(each.utterance, each.empty, each.scores) for each in batch]


def _source(u: Utterance) -> tuple[str, ...]:
    audio = str(u.audio.absolute()) if isinstance(u.audio, Path) else ""
    return audio, *(u.blank_in or ())


def _segments(u: Utterance, seconds: float, words: Sequence[Word], text: str) -> tuple[Word, ...]:
    """One that the user has made stays as it is, but for a TextGrid's long blanks."""
    span = u.start, u.end or round(u.start + seconds, 3)
    if u.recording and (seconds <= LONGEST or (u.blank_in or " ")[0].lower().endswith(".eaf")):
        return (as_segment(words, text, span, speaker_of(u)),)
    return in_segments(words, text, span, speaker_of(u))


def _later(words: Sequence[Word], by: float) -> tuple[Word, ...]:
    return tuple(replace(w, start=round(w.start + by, 3), end=round(w.end + by, 3)) for w in words)
