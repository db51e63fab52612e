"""The transcripts that disagree with their audio."""

from pathlib import Path
from typing import Any

from hubbub.asr.decoding.forced_alignment import aligner_of
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.transcription import in_order
from hubbub.base.files import StrPath
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.timed import Word
from hubbub.runtime.machines import Machines


def suspects(
    model: Path, given: list[Utterance], lexicon: StrPath | None, workers: int | None
) -> list[dict[str, Any]]:
    """The worst first. One that will not align has a doubt of 1."""
    aligner, rows = aligner_of(model_folder(model), given, lexicon), list[dict[str, Any]]()
    found = in_order("aligning", aligner, aligner.model, given, Machines(), workers)
    for transcript, u in zip(found, given, strict=True):
        whole = Word(" ".join(u.words or ()), u.start, round(u.start + transcript.seconds, 3))
        rows += [
            {"doubt": round(1 - (own.confidence or 0), 3), "id": u.key.partition("/")[2]}
            | {"where": u.where, "start": own.start, "end": own.end, "text": own.text}
            for own in transcript.segments or [whole]
        ]
    return sorted(rows, key=lambda row: -row["doubt"])
