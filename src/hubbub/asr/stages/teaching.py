"""The stage in which a trained model labels recordings that have no transcripts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from hubbub.asr.data.examples import TAUGHT, fingerprint, under
from hubbub.asr.data.phrases import sure_parts
from hubbub.asr.decoding.locating import is_pretrained, model_folder
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.decoding.transcription import Transcript, in_order, recognized
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths
from hubbub.base.fingerprint import digest, sampled, whole
from hubbub.base.progress import log
from hubbub.base.skips import Skip
from hubbub.formats.corpora.manifest import write_manifest
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_inputs
from hubbub.formats.store import Record, Store, store_writer
from hubbub.formats.timed import Word
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import batches
from hubbub.training.run import Run

UNTRANSCRIBED = "untranscribed"

_FILE_SECONDS = 600  # of audio: a run that is stopped loses no more


@dataclass(frozen=True)
class Teacher:
    folder: Path
    lm: list[Path]
    """For a hub's CTC model, which has no words of its own."""
    recordings: list[Utterance]

    @classmethod
    def of(
        cls,
        model: StrPath | None,
        untranscribed: StrPath | Sequence[StrPath],
        lm: StrPath | Sequence[StrPath] | None,
    ) -> Self | None:
        if bool(model) != bool(places := paths(untranscribed)):
            raise HubbubError("--teacher labels the audio of --untranscribed: give both")
        if not model:
            return None
        if not (recordings := under(UNTRANSCRIBED, read_inputs(places))):
            raise HubbubError(f"there is no recording in {places[0]}: check the path")
        own = paths(lm or ()) if is_pretrained(Path(model)) else []
        return cls(model_folder(Path(model)), own, recordings)

    def taught(
        self, run: Run, least: float, machines: Machines, workers: int | None, device: str
    ) -> tuple[list[Utterance], list[Skip]]:
        """The utterances with a confidence of at least ``least``, and the unreadable recordings."""

        def label(folder: Path) -> list[Skip]:
            decoder, done = Decoder.load(self.folder, self.lm), _labels(folder)
            left = [u for u in self.recordings if u.key not in done]
            recognize = partial(recognized, decoder, 0)
            found = in_order("labelling", recognize, decoder.model, left, machines, workers, device)
            failures: list[Skip] = []
            for batch in batches(found, lambda transcript: transcript.seconds, _FILE_SECONDS):
                with store_writer(folder / f"{digest([batch[0].id])}.store") as add:
                    for each in batch:
                        if each.error:
                            kind, _, detail = each.error.partition(": ")
                            failures.append((each.id, kind, detail))
                        else:
                            add(each.id, _record(each))
            return failures

        files = sorted(self.folder.iterdir())
        inputs = {"--teacher": digest([*map(sampled, files), *map(whole, self.lm)])}
        failures = run.stage(
            "teacher", inputs | {"--untranscribed": fingerprint(self.recordings)}, label
        )
        labels, parts, total = _labels(run.folder("teacher")), list[Utterance](), 0.0
        for recording in (u for u in self.recordings if u.key in labels):
            record = labels[recording.key][recording.key]
            total += (seconds := float(record["seconds"][0]))
            parts += sure_parts(recording, seconds, _words(record), least)
        if not parts:
            cause = (
                f"can read nothing ({': '.join(failures[0][1:])})"
                if not labels
                else "is sure of nothing"
            )
            raise HubbubError(
                f"the teacher {cause} in --untranscribed: check that it is speech in the teacher's "
                "language, or lower teacher.confidence"
            )
        kept = sum((u.end or 0) - u.start for u in parts)
        log.info("  it is sure of %.2f of the %.2f hours", kept / 3600, total / 3600)
        write_manifest(run.path / "taught.jsonl", parts)
        return [replace(u, key=TAUGHT + u.key.removeprefix(UNTRANSCRIBED)) for u in parts], failures


def _labels(folder: Path) -> dict[str, Store]:
    """The file that has each recording's words."""
    stores: Iterable[Store] = map(Store, sorted(folder.glob("*.store")))
    return {key: store for store in stores for key in store}


def _record(transcript: Transcript) -> Record:
    text = "\n".join(word.text for word in transcript.words)
    return {
        "words": np.frombuffer(text.encode(), np.uint8),
        "values": np.array([(w.start, w.end, w.confidence) for w in transcript.words]),
        "seconds": np.array([transcript.seconds]),
    }


def _words(record: Record) -> list[Word]:
    texts = record["words"].tobytes().decode().split("\n")
    return [Word(text, *own) for text, own in zip(texts, record["values"].tolist(), strict=False)]
