"""Transcribing files, folders and corpora, in parallel when there is enough to do."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from hubbub.asr.recognizer import Decoder
from hubbub.base.errors import UtteranceError
from hubbub.base.progress import progress
from hubbub.features.recordings import Recording, recording_batches
from hubbub.formats.corpus import Utterance, read_inputs
from hubbub.runtime.local import LocalTeam, default_workers
from hubbub.runtime.mapping import parallel_map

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
) -> Iterator[Transcript]:
    """A transcript for each audio file, or each utterance of a corpus, in order."""
    paths = [inputs] if isinstance(inputs, str | PathLike) else inputs
    decoder = Decoder.load(Path(model))
    return _transcripts(decoder, read_inputs(map(Path, paths)), workers or default_workers())


def _transcripts(decoder: Decoder, utterances: list[Utterance], most: int) -> Iterator[Transcript]:
    batches = recording_batches(utterances)
    first = list(islice(batches, max(most, _BATCHES_WORTH_A_TEAM)))
    parallel = most > 1 and len(first) >= _BATCHES_WORTH_A_TEAM
    early: dict[str, Transcript] = {}
    due = 0
    with (
        LocalTeam(min(most, len(first))) if parallel else nullcontext() as team,
        progress("transcribing", len(utterances)) as advance,
    ):
        for found in parallel_map(team, _transcribe, decoder, chain(first, batches)):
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
