"""``hubbub asr``."""

import json
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import asr
from hubbub.asr.decoding.endpoints import PAUSE
from hubbub.base.errors import HubbubError
from hubbub.base.files import file_for
from hubbub.base.guard import check_output
from hubbub.base.progress import log
from hubbub.cli import options

app = options.command_group("Train a speech recognizer, and transcribe with it.")


class Target(StrEnum):
    vosk = "vosk"
    kaldi = "kaldi"
    onnx = "onnx"


class Format(StrEnum):
    text = "text"
    json = "json"
    ctm = "ctm"
    srt = "srt"
    vtt = "vtt"
    textgrid = "textgrid"
    eaf = "eaf"


class Annotations(StrEnum):
    textgrid = "textgrid"
    eaf = "eaf"


_FOR_ONE = Format.srt, Format.vtt, Format.textgrid, Format.eaf

Model = Annotated[Path, typer.Argument(help="A run folder, its 'ce' folder, or a hub's CTC model.")]
OtherLm = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Another vocabulary: a text or ARPA. Repeatable."),
]
MoreWords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="More words, in the model's phones.")
]
Hotwords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Phrases to favour: 'phrase :boost' lines.")
]
Grammar = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="All that can be said: JSGF, or a phrase a line."),
]
Rejection = Annotated[
    float | None,
    typer.Option(metavar="0..1", help="How readily other speech is rejected. By default 0.5."),
]


def _table(description: str) -> Any:
    return typer.Option(metavar="TABLE", help=description)


def _file(description: str) -> Any:
    return typer.Option(metavar="FILE", help=description)


@app.command()
def train(
    out: options.Out,
    corpus: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Folders of audio and transcripts, or manifests. With --teacher, or none."
        ),
    ] = None,
    dev: options.Dev = None,
    lexicon: options.Lexicon = None,
    language: options.Language = None,
    digraphs: options.Digraphs = "",
    rules: options.Rules = None,
    tier: options.Tiers = None,
    transcripts: options.Transcripts = None,
    speaker_pattern: options.SpeakerPattern = None,
    lm: options.Lm = None,
    open_vocabulary: Annotated[
        bool, typer.Option("--open-vocabulary", help="Spell the words that no text has.")
    ] = False,
    encoder: options.Encoder = None,
    network: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="mlp, or tdnnf: small, robust and for streams."),
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A run or a CTC model to go on from.")
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A run or a CTC model that labels audio.")
    ] = None,
    untranscribed: Annotated[
        list[Path] | None,
        typer.Option(metavar="AUDIO", help="Files or folders for the teacher. Repeatable."),
    ] = None,
    rooms: options.Rooms = None,
    noises: options.Noises = None,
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
            corpus, out, dev=dev, lexicon=lexicon, language=language, digraphs=digraphs,
            tier=tier or (), lm=lm, open_vocabulary=open_vocabulary, encoder=encoder, init=init,
            network=network, teacher=teacher, untranscribed=untranscribed or (), rooms=rooms,
            noises=noises, rules=rules, transcripts=transcripts, speaker_pattern=speaker_pattern,
            config=config, overrides=overrides or (), workers=workers, sync=sync and sync.value,
            device=device, cluster=cluster, seed=seed, redo=redo,
        )  # fmt: skip
    options.show(summary, as_json, _describe(summary, out))


@app.command()
def transcribe(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(help="Audio files, folders or corpora.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A file, or a folder for several recordings' subtitles."),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default as --out ends, or else text.")
    ] = None,
    lm: OtherLm = None,
    lexicon: MoreWords = None,
    hotwords: Hotwords = None,
    grammar: Grammar = None,
    rejection: Rejection = None,
    nbest: Annotated[
        int, typer.Option(metavar="N", help="Give up to N texts for each, as text or JSON.")
    ] = 0,
    tier: options.Tiers = None,
    fill: Annotated[
        bool | None,
        typer.Option(
            help="Only the blank segments of ELAN or TextGrid files, in copies. By default if "
            "such a file is read and written, and there is no --tier.",
            show_default=False,
        ),
    ] = None,
    doubts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TSV or CSV of segments, the worst first.")
    ] = None,
    diarize: Annotated[bool, typer.Option("--diarize", help="Say who said each word.")] = False,
    speakers: options.Speakers = None,
    enroll: options.Enroll = None,
    diar_model: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="For --diarize: a run of 'diar train'.")
    ] = None,
    embedder: options.Embedder = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="For an encoder: cpu, cuda[:N] or auto.")
    ] = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    allow_pipes: options.AllowPipes = False,
) -> None:
    """Write down what is said, and when. Audio may have any sample rate, and last for hours."""
    if (speakers or enroll or diar_model or embedder) and not diarize:
        raise HubbubError(
            "--speakers, --enroll, --embedder and --diar-model are for --diarize: add that"
        )
    if nbest and (
        diarize or (form or (out.suffix[1:].lower() if out else "")) in (Format.ctm, *_FOR_ONE)
    ):
        raise HubbubError("--nbest gives texts without times or speakers: write text or JSON")
    if fill is None:
        fill = not tier and _fills(inputs, out, form)
    with options.pipes(allow_pipes):
        found = asr.transcribe(
            model, inputs, lm=lm, lexicon=lexicon, hotwords=hotwords, nbest=nbest, tier=tier or (),
            grammar=grammar, rejection=rejection, workers=workers, cluster=cluster, device=device,
            fill=fill,
        )  # fmt: skip
        _check_outputs(inputs, out, form, doubts)
        if diarize:
            from hubbub.dialogue import with_speakers

            count, voices = options.bounds(speakers, "--speakers"), options.voices(enroll)
            found = with_speakers(
                found, inputs, model=diar_model, speakers=count, enroll=voices, embedder=embedder
            )
        if len(first := list(islice(found, 2))) == 1 and first[0].error:
            raise HubbubError(first[0].error)
        errors: list[bool] = []
        asr.write(_logged(chain(first, found), errors), out, form and form.value, doubts=doubts)
    if any(errors):
        raise HubbubError(
            f"{sum(errors)} of {len(errors)} inputs were skipped: the rest are written"
        )


@app.command()
def stream(
    model: Annotated[Path, typer.Argument(help="The run folder of a TDNN-F or an MLP.")],
    rate: Annotated[
        int, typer.Option(metavar="HZ", help="The sample rate of standard input.")
    ] = 16000,
    pause: Annotated[
        float, typer.Option(metavar="SECONDS", help="The silence that ends an utterance.")
    ] = PAUSE,
    grammar: Grammar = None,
    rejection: Rejection = None,
    lm: OtherLm = None,
    lexicon: MoreWords = None,
    hotwords: Hotwords = None,
) -> None:
    """Recognize 16-bit mono PCM from standard input as it comes. Each result is a line of JSON."""
    from hubbub.formats.pcm import pcm_blocks

    recognizer = asr.Recognizer(
        model, lm=lm, lexicon=lexicon, hotwords=hotwords, grammar=grammar, rejection=rejection
    )
    heard = asr.Stream(recognizer, rate, pause=pause)

    def show(results: list[Any]) -> None:
        for result in results:
            print(json.dumps(asdict(result), ensure_ascii=False), flush=True)

    try:
        for block in pcm_blocks(sys.stdin.buffer, "standard input"):
            show(heard.accept(block))
    finally:
        show(heard.finish())


@app.command()
def align(
    model: Model,
    corpus: Annotated[Path, typer.Argument(help="A corpus, or one recording beside its text.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For TextGrids and CTM files.")],
    form: Annotated[
        Annotations, typer.Option("--format", help="For Praat or for ELAN.")
    ] = Annotations.textgrid,
    lexicon: MoreWords = None,
    tier: options.Tiers = None,
    transcripts: options.Transcripts = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Find when each word and phone of known transcripts is said."""
    home = (corpus if corpus.is_dir() else corpus.parent).resolve()
    if out.is_file() or (out.is_dir() and home.is_relative_to(out.resolve())):
        raise HubbubError(f"{out} is a file, or holds the corpus: name another folder with --out")
    errors: list[bool] = []
    with options.pipes(allow_pipes):
        found = asr.align(
            model, corpus, lexicon=lexicon, tier=tier or (), transcripts=transcripts,
            workers=workers, cluster=cluster,
        )  # fmt: skip
        asr.write_alignments(_logged(found, errors), out, form.value)
    summary = {"aligned": errors.count(False), "failed": sum(errors)}
    options.show(summary, as_json, f"{summary['aligned']} utterances are aligned in {out}")
    if any(errors):
        raise HubbubError(f"{sum(errors)} of {len(errors)} failed: see {out / 'failed.jsonl'}")


@app.command(cls=options.KaldiCommand)
def sequence_train(
    model: Annotated[str, typer.Option(metavar="NNET", help="A Kaldi nnet1 network.")],
    transitions: Annotated[str, typer.Option(metavar="MDL", help="Its final.mdl.")],
    feats: Annotated[list[str], _table("The features, before CMVN and the transform.")],
    alignments: Annotated[list[str], _table("The references, such as ali.*.gz.")],
    lattices: Annotated[list[str], _table("The denominator lattices, such as lat.*.gz.")],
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
    model: Model,
    to: Annotated[Target, typer.Option(help="The program that will read it.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A new folder; for ONNX, a file.")],
    every_frame: Annotated[
        bool,
        typer.Option("--every-frame", help="For Vosk: our own scores, but times 3 times ours."),
    ] = False,
    lm: OtherLm = None,
    lexicon: MoreWords = None,
    size: Annotated[
        float | None, typer.Option(metavar="MB", help="Prune the graph's model to fit in this.")
    ] = None,
    grammar: Grammar = None,
    rejection: Rejection = None,
) -> None:
    """Write a recognizer for Vosk, Kaldi or ONNX Runtime."""
    asr.export(
        model, to.value, out, every_frame=every_frame, lm=lm, lexicon=lexicon, size=size,
        grammar=grammar, rejection=rejection,
    )  # fmt: skip


def _describe(summary: dict[str, Any], out: Path) -> str:
    from hubbub.asr.data.dev import DevNovelty

    def line(name: str, result: dict[str, Any]) -> str:
        low, high = result["interval"]
        return f"{name} dev WER {result['wer']:.2f}% (95% interval {low:.2f} to {high:.2f})"

    lines = [line(f"{summary['first_criterion']}:", summary["ce"])]
    if summary["chosen"] == "sequence":
        lines.append(line(f"sequence, pass {summary['sequence']['best_pass']}:", summary["dev"]))
    lines.append(str(DevNovelty(**summary["dev_novelty"])))
    if summary["dev_is_taught"]:
        lines.append("Dev's words are the teacher's, so this is how far the two differ: give --dev")
    if summary["first_criterion"] == "cross-entropy":
        lines.append("For far fewer errors, train with --encoder openai/whisper-base")
    lines.append(f"To use the model: hubbub asr transcribe {shlex.quote(str(out))} AUDIO")
    return "\n".join(lines)


def _logged(transcripts: Iterable[Any], errors: list[bool]) -> Iterator[Any]:
    for transcript in transcripts:
        errors.append(bool(transcript.error))
        if transcript.error:
            log.warning("skipping %s: %s", transcript.id, transcript.error)
        yield transcript


def _fills(inputs: list[Path], out: Path | None, form: Format | None) -> bool:
    """A TextGrid's blanks may all be pauses, so one has to be named."""
    from hubbub.asr.decoding.output import format_for

    named = {path.suffix.lower() for path in inputs} == {".textgrid"}
    chosen = format_for(out, form and form.value)
    return chosen == Format.eaf or (named and chosen == Format.textgrid)


def _check_outputs(
    inputs: list[Path], out: Path | None, form: Format | None, doubts: Path | None
) -> None:
    """Refuse before the work. Subtitles and annotations hold one recording each."""
    from hubbub.asr.decoding.output import SUFFIXES, format_for
    from hubbub.formats.corpus import whole_recordings

    chosen = format_for(out, form and form.value)
    folder = out and (out.is_dir() or not (out.exists() or out.suffix[1:].lower() in _FOR_ONE))
    if out and not out.is_dir():
        check_output(out)
    if doubts:
        check_output(doubts)
    if chosen not in _FOR_ONE:
        return
    if len(recordings := whole_recordings(inputs)) > 1 and not folder:
        raise HubbubError(
            f"{len(recordings)} recordings need a file each: name a folder with --out, and give "
            "--format"
        )
    for key in recordings if out and folder else ():
        check_output(file_for(Path(out or ""), key, SUFFIXES[chosen]))
