"""The commands that work on Kaldi's tables: features, their transform, and lattices."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import asr, features
from hubbub.base.errors import HubbubError
from hubbub.cli import options

lattice_app = options.command_group("Work on Kaldi's lattices.")

KALDIS_OPTIONS = {"ignore_unknown_options": True}


class Kind(StrEnum):
    fbank = "fbank"
    mfcc = "mfcc"


class Criterion(StrEnum):
    smbr = "smbr"
    mpe = "mpe"
    mmi = "mmi"


def compute_features(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="CORPUS... [--KALDI-OPTION=VALUE]...",
            help="Corpora, folders, audio files or a wav.scp; and options such as --dither=0.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="TABLE", help="A path, or a Kaldi specifier.")],
    kind: Annotated[Kind, typer.Option(help="Filter banks or MFCC.")] = Kind.fbank,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Kaldi's options, as in conf/fbank.conf.")
    ] = None,
    compress: Annotated[bool, typer.Option("--compress", help="Store a byte a value.")] = False,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Filter banks or MFCC, with the options and defaults of Kaldi's programs."""
    inputs, given = _split_arguments(arguments)
    with options.pipes(allow_pipes):
        summary = features.extract(
            inputs, out, kind=kind.value, config=config, options=given, compress=compress,
            workers=workers, cluster=cluster,
        )  # fmt: skip
    _show(summary, as_json, "{utterances} utterances, {frames} frames of {width}", out)
    if skipped := len(summary["skipped"]):
        raise HubbubError(f"{skipped} utterances were skipped: the rest are written")


def global_transform(
    tables: Annotated[
        list[str], typer.Argument(metavar="TABLE...", help="Kaldi tables, or HTK script files.")
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A .nerv, .nnet, .stats, .txt or .safetensors file."),
    ],
    splice: Annotated[int, typer.Option(metavar="K", help="Frames joined on either side.")] = 0,
    by_coefficient: Annotated[
        bool, typer.Option("--by-coefficient", help="For NERV: each coefficient's frames together.")
    ] = False,
    decimals: Annotated[
        int | None, typer.Option(min=0, max=40, metavar="N", help="For NERV, which writes 8.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, metavar="N", help="Threads. By default one a core."),
    ] = None,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """The shift and scale that standardise features, for NERV or Kaldi."""
    with options.pipes(allow_pipes):
        summary = features.global_transform(
            tables[0] if len(tables) == 1 else tables, out, splice=splice,
            by_coefficient=by_coefficient, decimals=decimals, workers=workers,
        )  # fmt: skip
    _show(summary, as_json, "{utterances} utterances, {frames} frames of {width}", str(out))


@lattice_app.command(cls=options.KaldiCommand)
def posteriors(
    model: Annotated[str, typer.Argument(metavar="MDL", help="A transition model.")],
    alignments: Annotated[str, typer.Argument(help="A table.")],
    lattices: Annotated[str, typer.Argument(help="A table, or a pattern such as 'lat.*.gz'.")],
    out: Annotated[str, typer.Argument(help="The table of posteriors to write.")],
    criterion: Annotated[Criterion, typer.Option(help="What to differentiate.")] = Criterion.smbr,
    acoustic_scale: Annotated[float, typer.Option(metavar="X", help="Acoustic weight.")] = 1.0,
    lm_scale: Annotated[float, typer.Option(metavar="X", help="Weight of graph costs.")] = 1.0,
    silence_phones: options.SilencePhones = None,
    one_silence_class: Annotated[
        bool, typer.Option(help="Any silence matches any other. Else none scores.")
    ] = False,
    boost: Annotated[float, typer.Option(metavar="B", help="For boosted MMI.")] = 0.0,
    drop_frames: Annotated[
        bool, typer.Option(help="For MMI: drop frames whose reference pdf the lattice lacks.")
    ] = True,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """sMBR, MPE or MMI occupancies by transition-id, as lattice-to-smbr-post gives them."""
    with options.pipes(allow_pipes):
        summary = asr.lattice_posteriors(
            model, alignments, lattices, out, criterion=criterion.value,
            acoustic_scale=acoustic_scale, lm_scale=lm_scale,
            silence_phones=options.phones(silence_phones) or (),
            one_silence_class=one_silence_class, boost=boost, drop_frames=drop_frames,
        )  # fmt: skip
    text = "{utterances} lattices, {frames} frames, expected accuracy {accuracy:.6f}"
    _show(summary, as_json, text + f"; {len(summary['skipped'])} skipped", out)


def _split_arguments(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Split inputs from Kaldi's options: ``--name=value``, ``--name value`` or ``--name``."""
    from hubbub.features.options import KINDS

    switches = {
        n for kind in KINDS.values() for n, f in kind.model_fields.items() if f.annotation is bool
    }
    inputs, given, rest = [], {}, iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if not argument.startswith("--"):
            inputs.append(argument)
        else:
            bare = name[2:].replace("-", "_") in switches or name.startswith("--allow")
            given[name] = value if equals else "true" if bare else next(rest, "")
    if not inputs:
        raise HubbubError("name a corpus, a folder of audio, or a wav.scp")
    return inputs, given


def _show(summary: dict[str, Any], as_json: bool, text: str, out: str) -> None:
    """Print the summary, on standard error if the table goes to standard output."""
    taken = (
        out.rpartition(":")[2].strip() in ("-", "/dev/stdout") or "|" in out or out.endswith(",-")
    )
    print(
        json.dumps(summary) if as_json else text.format(**summary),
        file=sys.stderr if taken else None,
    )
