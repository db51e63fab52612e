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


class Target(StrEnum):
    vosk = "vosk"
    kaldi = "kaldi"
    onnx = "onnx"


def _table(description: str) -> Any:
    return typer.Option(metavar="TABLE", help=description)


def _file(description: str) -> Any:
    return typer.Option(metavar="FILE", help=description)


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
    cluster: options.Cluster = None,
    seed: options.Seed = None,
    redo: options.Redo = False,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """From audio and transcripts to a sequence-trained recognizer."""
    with options.pipes(allow_pipes):
        summary = asr.train(
            corpus, out, dev=dev, lexicon=lexicon, lm=lm, config=config, overrides=overrides or (),
            workers=workers, sync=sync and sync.value, device=device, cluster=cluster, seed=seed,
            redo=redo,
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
    cluster: options.Cluster = None,
    allow_pipes: options.AllowPipes = False,
) -> None:
    """Write down what is said. Audio may have any sample rate."""
    with options.pipes(allow_pipes):
        transcripts = asr.transcribe(model, inputs, workers=workers, cluster=cluster)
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


@app.command(cls=options.KaldiCommand)
def sequence_train(
    model: Annotated[str, typer.Option(metavar="NNET", help="A Kaldi nnet1 network.")],
    transitions: Annotated[str, typer.Option(metavar="MDL", help="Its final.mdl.")],
    feats: Annotated[list[str], _table("The features, before CMVN and the transform.")],
    alignments: Annotated[list[str], _table("The references, such as ali.*.gz.")],
    lattices: Annotated[list[str], _table("The competitors, such as lat.*.gz.")],
    out: options.Out,
    feature_transform: Annotated[str | None, _file("As final.feature_transform.")] = None,
    class_frame_counts: Annotated[str | None, _file("The priors. Else they are counted.")] = None,
    cmvn: Annotated[str | None, _table("Statistics, as apply-cmvn takes them.")] = None,
    utt2spk: Annotated[str | None, _file("If those are by speaker.")] = None,
    norm_vars: Annotated[bool, typer.Option("--norm-vars", help="As in apply-cmvn.")] = False,
    silence_phones: options.SilencePhones = None,
    dev: Annotated[
        Path | None, typer.Option(metavar="KEYS", help="Utterances to hold out.")
    ] = None,
    as_kaldi: Annotated[
        bool, typer.Option("--as-kaldi", help="Kaldi's own steps: plain SGD, by utterance.")
    ] = False,
    config: options.Config = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    cluster: options.Cluster = None,
    seed: options.Seed = None,
    redo: options.Redo = False,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Sequence-train the network of a Kaldi nnet1 recipe, on that recipe's lattices."""
    with options.pipes(allow_pipes):
        summary = asr.sequence_train(
            model, transitions, feats, alignments, lattices, out,
            feature_transform=feature_transform, class_frame_counts=class_frame_counts, cmvn=cmvn,
            utt2spk=utt2spk, norm_vars=norm_vars, silence_phones=options.phones(silence_phones),
            dev=dev, as_kaldi=as_kaldi, config=config, overrides=overrides or (), workers=workers,
            device=device, cluster=cluster, seed=seed, redo=redo,
        )  # fmt: skip
    whose = "held-out" if summary["held_out"] else "training"
    gain = "{dev_accuracy_before:.2%} before, {dev_accuracy:.2%} after".format(**summary)
    text = (
        f"expected frame accuracy on {whose} lattices: {gain}\nThe network is {out / 'final.nnet'}"
    )
    options.show(summary, as_json, text)


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A run folder, or its 'ce' folder.")],
    to: Annotated[Target, typer.Option(help="The program that will read it.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A new folder; for ONNX, a file.")],
    every_frame: Annotated[
        bool,
        typer.Option("--every-frame", help="For Vosk: our own scores, but times 3 times ours."),
    ] = False,
) -> None:
    """Write a recognizer for Vosk, Kaldi or ONNX Runtime."""
    asr.export(model, to.value, out, every_frame=every_frame)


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
