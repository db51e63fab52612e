"""``hubbub asr``."""

import json
import shlex
import sys
from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import asr
from hubbub.base.errors import HubbubError
from hubbub.base.files import atomic_file
from hubbub.base.progress import log
from hubbub.cli import options

app = options.command_group("Train a speech recognizer, and transcribe with it.")


class Format(StrEnum):
    text = "text"
    json = "json"


@app.command()
def train(
    corpus: Annotated[Path, typer.Argument(help="A Kaldi data directory: wav.scp and text.")],
    out: options.Out,
    dev: Annotated[
        Path | None, typer.Option(metavar="CORPUS", help="To tune on. Else some is held out.")
    ] = None,
    lexicon: Annotated[
        Path | None, typer.Option(metavar="FILE", help="'word phones' lines. Else letters serve.")
    ] = None,
    lm: Annotated[
        Path | None, typer.Option(metavar="ARPA", help="Else an n-gram of the transcripts.")
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    sync: options.Sync = None,
    device: options.Devices = "auto",
    seed: options.Seed = None,
    redo: options.Redo = False,
    as_json: options.Json = False,
) -> None:
    """From audio and transcripts to a sequence-trained recognizer."""
    summary = asr.train(
        corpus, out, dev=dev, lexicon=lexicon, lm=lm, config=config, overrides=overrides or (),
        workers=workers, sync=sync and sync.value, device=device, seed=seed, redo=redo,
    )  # fmt: skip
    options.show(summary, as_json, _describe(summary, out))


@app.command()
def transcribe(
    model: Annotated[Path, typer.Argument(help="A run folder, or its 'ce' folder.")],
    inputs: Annotated[list[Path], typer.Argument(help="Audio files, folders or corpora.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Else standard output.")] = None,
    form: Annotated[
        Format, typer.Option("--format", help="'id words' lines, or a JSON list.")
    ] = Format.text,
    workers: options.Workers = None,
) -> None:
    """Write down what is said. Audio may have any sample rate."""
    transcripts = asr.transcribe(model, inputs, workers=workers)
    first = list(islice(transcripts, 2))
    if len(first) == 1 and first[0].error:
        raise HubbubError(first[0].error)
    seen = []
    with atomic_file(out) if out else nullcontext(sys.stdout.buffer) as file:
        for transcript in chain(first, transcripts):
            seen.append(transcript)
            if transcript.error:
                log.warning("skipping %s: %s", transcript.id, transcript.error)
            elif form == Format.text:
                file.write(f"{transcript.id} {transcript.text}".rstrip().encode() + b"\n")
                file.flush()
        if form == Format.json:
            entries = [asdict(transcript) for transcript in seen]
            file.write(json.dumps(entries, indent=1, ensure_ascii=False).encode() + b"\n")
    if failures := sum(1 for transcript in seen if transcript.error):
        raise HubbubError(f"{failures} of {len(seen)} inputs were skipped: the rest are written")


def _describe(summary: dict[str, Any], out: Path) -> str:
    def line(name: str, result: dict[str, Any]) -> str:
        low, high = result["interval"]
        return f"{name} dev WER {result['wer']:.2f}% (95% interval {low:.2f} to {high:.2f})"

    lines = [line("cross-entropy:", summary["ce"])]
    if summary["chosen"] == "sequence":
        lines.append(line(f"sequence, pass {summary['sequence']['best_pass']}:", summary["dev"]))
    return "\n".join(
        [*lines, f"To use the model: hubbub asr transcribe {shlex.quote(str(out))} AUDIO"]
    )
