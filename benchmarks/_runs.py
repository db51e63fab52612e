"""Recognizers that a benchmark trains once and keeps, and their errors."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from _common import kept, measure

from hubbub import asr
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors

Results = tuple[dict[str, float], dict[str, Any]]
"""A part's ratios, and its details."""


def trained(run: Path, *arguments: object) -> dict[str, Any]:
    """The summary and the costs of a run, which is made once."""

    def train() -> dict[str, Any]:
        command = sys.executable, "-m", "hubbub", "asr", "train"
        done = measure(*command, *arguments, "--out", run, "--json")
        summary = json.loads(done.output)
        costs = {"minutes": done.wall_seconds / 60, "cpu_minutes": done.cpu_seconds / 60}
        dev = {"dev_wer": summary["wer"], "dev_cer": summary["dev"]["cer"]}
        dev |= {"first_dev_wer": summary["ce"]["wer"], "first_dev_cer": summary["ce"]["cer"]}
        return costs | dev | {"gib": done.peak_gib, "stages": summary["stage_seconds"]}

    return kept(run.with_name(f"{run.name}.json"), train)


def heard(model: Path | str, corpus: Path, **options: Any) -> dict[str, str]:
    return {each.id: each.text for each in asr.transcribe(model, corpus, **options)}


def errors(corpus: Path, found: Mapping[str, str], unlike: Path | None = None) -> dict[str, float]:
    """With ``unlike``, only of the speakers whom that corpus lacks."""
    known = {u.speaker for u in read_corpus(unlike)} if unlike else set()
    said = {u.key: u.words for u in read_corpus(corpus) if u.speaker not in known}
    found = {key: found[key] for key in said}
    return {
        "wer": word_errors(said, found).wer,
        "cer": word_errors(said, found, characters=True).wer,
    }


def manifest(path: Path, parts: Iterable[Utterance]) -> Path:
    rows = (
        {"id": u.key, "audio": str(u.audio), "text": " ".join(u.words), "speaker": u.speaker}
        for u in parts
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def english(data: Path) -> list[object]:
    """The arguments for Mini LibriSpeech's dev set, with the novels and their lexicon."""
    home, text = data / "data/librispeech_mini", data / "data/english_text"
    return [
        "--dev", home / "dev", "--lexicon", text / "lexicon.txt.gz", "--language", "en",
        "--lm", text / "novels.txt.xz", "--lm", home / "lm_text.txt",
    ]  # fmt: skip
