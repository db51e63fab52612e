"""The demo: synthesise a corpus, train on it, and transcribe voices that training never heard."""

import shlex
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.decoding.transcription import transcribe
from hubbub.asr.demos import corpus as synthetic
from hubbub.asr.lang.espeak import espeak
from hubbub.base.errors import HubbubError
from hubbub.base.files import atomic_folder
from hubbub.base.progress import log
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.scoring import word_errors

_NOTICE = "The speech is synthetic (eSpeak NG, with noise), and far easier than real speech."
_PARTS = {  # voices, and utterances in each
    "train": (
        "m1 m2 m3 m4 m5 f1 f2 f3 klatt klatt2 klatt4 Andy Annie Denis Gene Lee adam aunty belinda "
        "boris david edward iven linda max norbert paul rob shelby steph",
        12,
    ),
    "dev": ("m6 f4 Hugo anika quincy victor", 15),
    "test": ("m7 m8 f5 klatt3 Andrea Michael benjamin zac", 20),
}
_SHOWN = 6


def demo(out: str | PathLike[str] = "hubbub-demo", *, workers: int | None = None) -> dict[str, Any]:
    """Returns the error rates on unseen voices, and some transcripts. A second call resumes."""
    espeak()  # a missing extra is reported before anything is written
    from hubbub.asr.recipe import train

    corpus, run = Path(out) / "synthetic-corpus", Path(out) / "run"
    log.info(_NOTICE)
    if not corpus.is_dir():
        if run.exists():
            raise HubbubError(f"{run} exists and is not the demo's: name another folder with --out")
        log.info("synthesising %s", corpus)
        with atomic_folder(corpus) as partial:
            synthetic.write_pronunciations(partial / "lexicon.txt")
            rng = np.random.default_rng(0)
            for name, (voices, each) in _PARTS.items():
                synthetic.write_corpus(partial / name, voices.split(), each, rng)
    train(
        corpus / "train", run, dev=corpus / "dev", lexicon=corpus / "lexicon.txt", workers=workers
    )

    said = {key: " ".join(words) for key, words in read_transcripts(corpus / "test/text").items()}
    before, after = (
        {found.id: found.text for found in transcribe(model, corpus / "test", workers=workers)}
        for model in (run / "ce", run)
    )
    # One utterance from each of some voices, whatever became of it.
    shown = list({key.rpartition("-")[0]: key for key in said}.values())[:_SHOWN]
    errors = word_errors(said, after)
    return {
        "wer": errors.wer,
        "synthetic": True,
        "before": word_errors(said, before).to_dict(),
        "after": errors.to_dict(),
        "examples": [
            {"id": key, "said": said[key], "before": before[key], "after": after[key]}
            for key in shown
        ],
        "model": str(run),
        "audio": str(corpus / "test" / "audio"),
    }


def describe(summary: dict[str, Any]) -> str:
    lines = []
    for example in summary["examples"]:
        lines += [f"{example['id']}", f"  said:         {example['said']}"]
        lines += [f"  before sMBR:  {example['before']}", f"  after sMBR:   {example['after']}"]
    lines.append(f"\nOn {summary['after']['words']} words in voices that training never heard:")
    for name in ("before", "after"):
        wer, (low, high) = summary[name]["wer"], summary[name]["interval"]
        lines.append(
            f"  WER {name + ' sMBR:':12} {wer:5.2f}% (95% interval {low:.2f} to {high:.2f})"
        )
    lines += [
        _NOTICE,
        f"Try: hubbub asr transcribe {shlex.join([summary['model'], summary['audio']])}",
    ]
    return "\n".join(lines)
