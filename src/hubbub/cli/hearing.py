"""The commands that use a recognizer: ``asr transcribe`` and ``asr align``."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import asr
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.cli import options


class Format(StrEnum):
    text = "text"
    json = "json"
    ctm = "ctm"
    srt = "srt"
    vtt = "vtt"
    textgrid = "textgrid"


_FOR_ONE = Format.srt, Format.vtt, Format.textgrid

Model = Annotated[Path, typer.Argument(help="A run folder, or its 'ce' folder.")]
MoreWords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="More words, in the model's phones.")
]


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
    lm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another vocabulary: ARPA, or sentences.")
    ] = None,
    lexicon: MoreWords = None,
    tier: options.Tiers = None,
    diarize: Annotated[bool, typer.Option("--diarize", help="Say who said each word.")] = False,
    speakers: options.Speakers = None,
    enroll: options.Enroll = None,
    diar_model: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="For --diarize: a run of 'diar train'.")
    ] = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    allow_pipes: options.AllowPipes = False,
) -> None:
    """Write down what is said, and when. Audio may have any sample rate, and last for hours."""
    if (speakers or enroll or diar_model) and not diarize:
        raise HubbubError("--speakers, --enroll and --diar-model are for --diarize: add that")
    if out and out.is_file() and any(given.exists() and out.samefile(given) for given in inputs):
        raise HubbubError(f"{out} is an input: name another file with --out")
    with options.pipes(allow_pipes):
        _check_room(inputs, out, form)
        found = asr.transcribe(
            model, inputs, lm=lm, lexicon=lexicon, tier=tier or (), workers=workers, cluster=cluster
        )
        if diarize:
            from hubbub.dialogue import with_speakers

            count, voices = options.bounds(speakers, "--speakers"), options.voices(enroll)
            found = with_speakers(found, inputs, model=diar_model, speakers=count, enroll=voices)
        if len(first := list(islice(found, 2))) == 1 and first[0].error:
            raise HubbubError(first[0].error)
        errors: list[bool] = []
        asr.write(_told(chain(first, found), errors), out, form and form.value)
    if any(errors):
        raise HubbubError(
            f"{sum(errors)} of {len(errors)} inputs were skipped: the rest are written"
        )


def align(
    model: Model,
    corpus: Annotated[Path, typer.Argument(help="A corpus, or one recording beside its text.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For TextGrids and CTM files.")],
    lexicon: MoreWords = None,
    tier: options.Tiers = None,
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
            model, corpus, lexicon=lexicon, tier=tier or (), workers=workers, cluster=cluster
        )
        asr.write_alignments(_told(found, errors), out)
    summary = {"aligned": errors.count(False), "failed": sum(errors)}
    options.show(summary, as_json, f"{summary['aligned']} utterances are aligned in {out}")
    if any(errors):
        raise HubbubError(f"{sum(errors)} of {len(errors)} failed: see {out / 'failed.jsonl'}")


def _told(transcripts: Iterable[Any], errors: list[bool]) -> Iterator[Any]:
    for transcript in transcripts:
        errors.append(bool(transcript.error))
        if transcript.error:
            log.warning("skipping %s: %s", transcript.id, transcript.error)
        yield transcript


def _check_room(inputs: list[Path], out: Path | None, form: Format | None) -> None:
    """Subtitles and TextGrids hold one recording each, so several need a folder."""
    from hubbub.formats.corpus import whole_recordings

    ending = out.suffix[1:].lower() if out else ""
    folder = out and (out.is_dir() or not (out.exists() or ending in _FOR_ONE))
    if (form or ending) in _FOR_ONE and not folder and (count := len(whole_recordings(inputs))) > 1:
        raise HubbubError(
            f"{count} recordings need a file each: name a folder with --out, and give --format"
        )
