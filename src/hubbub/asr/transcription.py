"""Transcribing files, folders and corpora, in parallel when there is enough to do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from hubbub.asr.recognizer import Decoder
from hubbub.base.errors import UtteranceError
from hubbub.base.progress import progress
from hubbub.features.recordings import Recording, map_recordings, recording_batches
from hubbub.formats.corpus import Utterance, read_inputs
from hubbub.runtime.local import default_workers
from hubbub.runtime.machines import Machines

_BATCHES_WORTH_A_TEAM = 4


@dataclass(frozen=True)
class Transcript:
    id: str
    text: str
    seconds: float
    """Of audio."""
    error: str | None = None
    """Why the audio could not be read. The text is then empty."""


def transcribe(
    model: str | PathLike[str],
    inputs: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> Iterator[Transcript]:
    """A transcript for each audio file, or each utterance of a corpus, in order."""
    paths = [inputs] if isinstance(inputs, str | PathLike) else inputs
    decoder = Decoder.load(Path(model))
    return _transcripts(decoder, read_inputs(map(Path, paths)), Machines(cluster), workers)


def _transcripts(
    decoder: Decoder, utterances: list[Utterance], machines: Machines, workers: int | None
) -> Iterator[Transcript]:
    batches, most = recording_batches(utterances), workers or default_workers()
    first = list(islice(batches, max(most, _BATCHES_WORTH_A_TEAM)))
    workers = workers if machines.cluster else min(most, len(first))
    early: dict[str, Transcript] = {}
    due = 0
    with (
        machines.helpers(workers, needed=len(first) >= _BATCHES_WORTH_A_TEAM) as team,
        progress("transcribing", len(utterances)) as advance,
    ):
        for found in map_recordings(team, _transcribe, decoder, chain(first, batches)):
            early |= {transcript.id: transcript for transcript in found}
            advance(len(found))
            while due < len(utterances) and utterances[due].key in early:
                yield early.pop(utterances[due].key)
                due += 1


def _transcribe(decoder: Decoder, batch: list[Recording]) -> list[Transcript]:
    front_end, transcripts = decoder.model.front_end, []
    for recording in batch:
        for utterance, samples in recording.cut(front_end.sample_rate):
            if isinstance(samples, UtteranceError):
                transcripts.append(Transcript(utterance.key, "", 0.0, str(samples)))
            else:
                text = " ".join(decoder.words(front_end(samples)))
                transcripts.append(
                    Transcript(utterance.key, text, len(samples) / front_end.sample_rate)
                )
    return transcripts
