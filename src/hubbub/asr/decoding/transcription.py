"""Transcribing files, folders and corpora, in parallel when there is enough to do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from hubbub.asr.decoding.recognizer import Decoder, Lms
from hubbub.asr.models.front_ends import FrontEnd
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath, paths
from hubbub.base.progress import progress
from hubbub.base.text import names
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_inputs
from hubbub.formats.timed import Word
from hubbub.runtime.local import default_workers
from hubbub.runtime.machines import Machines

if TYPE_CHECKING:
    from hubbub.asr.lang.hotwords import Hotwords

Recognition = Callable[[Utterance, Array], "Transcript"]
"""From features to a transcript's text and words, timed from the utterance's start."""

_BATCHES_WORTH_A_TEAM, _MOST_TEXTS = 4, 1000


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
    """The phones with their times, which only ``align`` gives."""
    recording: str = ""
    """The id of what the times count from: the utterance, or the recording that it is cut from."""
    recording_seconds: float = 0.0
    nbest: tuple[tuple[str, float], ...] = ()
    """The best texts, if asked for, each with how much more it costs than the first, in nats."""


def transcribe(
    model: StrPath,
    inputs: StrPath | Sequence[StrPath],
    *,
    lm: Lms = None,
    lexicon: StrPath | None = None,
    hotwords: "Hotwords | None" = None,
    nbest: int = 0,
    tier: str | Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
) -> Iterator[Transcript]:
    """A transcript for each audio file, or each utterance of a corpus, in order.

    ``lm``, ``lexicon`` and ``hotwords`` are as for ``Recognizer``. ``nbest`` asks for up to so many
    texts. With ``tier``, only the stretches that such tiers annotate are transcribed.
    """
    if not 0 <= nbest <= _MOST_TEXTS:
        raise HubbubError(f"--nbest cannot be {nbest}: give 1 to {_MOST_TEXTS}")
    utterances = read_inputs(paths(inputs), names(tier))
    decoder = Decoder.load(Path(model), lm, lexicon, hotwords)
    recognize, front_end = partial(_recognize, decoder, nbest), decoder.model.front_end
    return in_order("transcribing", recognize, front_end, utterances, Machines(cluster), workers)


def in_order(
    label: str,
    recognize: Recognition,
    front_end: FrontEnd,
    utterances: list[Utterance],
    machines: Machines,
    workers: int | None,
) -> Iterator[Transcript]:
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
        for found in map_recordings(team, _transcripts, (recognize, front_end), items):
            early |= {transcript.id: transcript for transcript in found}
            advance(len(found))
            while due < len(utterances) and utterances[due].key in early:
                yield early.pop(utterances[due].key)
                due += 1


def _recognize(decoder: Decoder, nbest: int, _: Utterance, feats: Array) -> Transcript:
    words, texts = decoder.timed_words(feats, nbest)
    return Transcript("", decoder.text([w.text for w in words]), 0, words=tuple(words), nbest=texts)


def _transcripts(context: tuple[Recognition, FrontEnd], batch: list[Recording]) -> list[Transcript]:
    (recognize, front_end), found = context, []
    for recording in batch:
        for u, samples in recording.cut(rate := front_end.sample_rate):
            empty = Transcript(u.key, "", 0.0, recording=u.recording or u.key)
            try:
                if isinstance(samples, UtteranceError):
                    raise samples
                empty = replace(
                    empty, seconds=len(samples) / rate, recording_seconds=recording.seconds
                )
                own = recognize(u, front_end(samples))
            except UtteranceError as error:
                found.append(replace(empty, error=str(error)))
            else:
                words, phones = _later(own.words, u.start), _later(own.phones, u.start)
                found.append(
                    replace(empty, text=own.text, words=words, phones=phones, nbest=own.nbest)
                )
    return found


def _later(words: Sequence[Word], by: float) -> tuple[Word, ...]:
    return tuple(replace(w, start=round(w.start + by, 3), end=round(w.end + by, 3)) for w in words)
