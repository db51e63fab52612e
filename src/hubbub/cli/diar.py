"""``hubbub diar``."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import diarization
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_text
from hubbub.base.foreign import check_ending
from hubbub.base.guard import check_output
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.cli import options
from hubbub.formats.rttm import read_rttm, rttm_text

app = options.command_group("Who spoke when, overlaps included, with SOND.")


class Preset(StrEnum):
    small = "small"
    full = "full"


Turns = Annotated[
    Path | None, typer.Option(metavar="RTTM", help="Real turn-taking to imitate: a file or folder.")
]


ModelPath = Annotated[
    Path | None, typer.Option("--model", metavar="MODEL", help="A run of 'diar train'.")
]


@app.command()
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Audio files, folders or corpora.")],
    out: Annotated[Path | None, typer.Option(metavar="RTTM", help="By default stdout.")] = None,
    model: ModelPath = None,
    embedder: options.Embedder = None,
    speakers: options.Speakers = None,
    enroll: options.Enroll = None,
    channels: Annotated[
        str, typer.Option(metavar="mix|split|N", help="With split, each is one speaker. N from 0.")
    ] = "mix",
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="A PNG, SVG or PDF.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="RTTM", help="The true turns, to draw underneath.")
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    device: options.Device = "auto",
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Say who spoke when, overlaps included. It needs nothing trained."""
    if reference and not plot:
        raise HubbubError("--reference is for the plot: add --plot, or use 'hubbub score der'")
    with options.pipes(allow_pipes):
        _check_outputs(inputs, out, plot, reference)
        timelines = diarization.diarize(
            inputs, model=model, speakers=options.bounds(speakers, "--speakers"),
            enroll=options.voices(enroll), channels=channels, config=config,
            overrides=overrides or (), device=device, embedder=embedder,
        )  # fmt: skip
    failed = [timeline for timeline in timelines if timeline.error]
    if len(failed) == len(timelines) == 1:
        raise HubbubError(failed[0].error)
    for timeline in failed:
        log.warning("skipping %s: %s", timeline.id, timeline.error)
    if done := [timeline for timeline in timelines if not timeline.error]:
        _write(done, out, as_json)
        if plot:
            diarization.plot(done, plot, reference=reference)
    if failed:
        raise HubbubError(f"{len(failed)} of {len(timelines)} recordings were skipped")


@app.command()
def tune(
    data: Annotated[list[Path], typer.Argument(help="Folders of dev recordings with RTTM.")],
    model: ModelPath = None,
    embedder: options.Embedder = None,
    out: Annotated[Path | None, typer.Option(metavar="YAML", help="For run's --config.")] = None,
    device: options.Device = "auto",
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Choose the thresholds of 'diar run', and store them with the model."""
    with options.pipes(allow_pipes):
        summary = diarization.tune(data, model=model, out=out, device=device, embedder=embedder)
    text = "DER {der:.2f}% on these data; {der_before:.2f}% with the defaults".format(**summary)
    options.show(
        summary, as_json, "\n".join([*(f"{k}={v}" for k, v in summary["changed"].items()), text])
    )


@app.command()
def train(
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Corpora of single speakers, and folders of recordings with RTTM."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. A run in it is resumed.")
    ] = None,
    dev: Annotated[
        list[Path] | None, typer.Option(metavar="DATA", help="Validation data. Repeatable.")
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A run, or a FunASR checkpoint.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(metavar="AUDIO", help="Recordings without RTTM, to adapt to. Repeatable."),
    ] = None,
    preset: Annotated[Preset | None, typer.Option(help="The size. By default small.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML: Hubbub's or FunASR's.")
    ] = None,
    overrides: options.Overrides = None,
    turns: Turns = None,
    rooms: options.Rooms = None,
    noises: options.Noises = None,
    workers: options.Workers = None,
    sync: options.Sync = None,
    device: options.Devices = "auto",
    cluster: options.Cluster = None,
    seed: options.Seed = None,
    redo: options.Redo = False,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Pretrain the encoder, train on simulated conversations, and tune on real ones."""
    with options.pipes(allow_pipes):
        summary = diarization.train(
            data or (), out, dev=dev or (), init=init, preset=preset and preset.value,
            config=config, overrides=overrides or (), turns=turns, rooms=rooms, noises=noises,
            workers=workers, sync=sync and sync.value, device=device, cluster=cluster, seed=seed,
            redo=redo, unlabelled=unlabelled or (),
        )  # fmt: skip
    lines = [_stage_line(name, stage) for name, stage in summary["stages"].items()]
    options.show(summary, as_json, "\n".join([*lines, f"The model is {summary['model']}"]))


@app.command()
def simulate(
    corpora: Annotated[list[Path], typer.Argument(help="Corpora of single speakers.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for audio and RTTM.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many to make.")] = 100,
    seconds: Annotated[float, typer.Option(metavar="S", help="Each one's length.")] = 60,
    speakers: Annotated[
        str | None, typer.Option(metavar="N[-N]", help="Speakers a conversation. By default 2-4.")
    ] = None,
    overlap: Annotated[
        str | None, typer.Option(metavar="X-Y", help="Overlapped share of speech, as 0.15-0.25.")
    ] = None,
    turns: Turns = None,
    rooms: options.Rooms = None,
    noises: options.Noises = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    seed: options.Seed = None,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """Write conversations, their references, and other audio of each speaker for enrolment."""
    with options.pipes(allow_pipes):
        summary = diarization.simulate(
            corpora, out, count=count, seconds=seconds,
            speakers=options.bounds(speakers, "--speakers"),
            overlap=options.bounds(overlap, "--overlap"), turns=turns, rooms=rooms, noises=noises,
            config=config, overrides=overrides or (), workers=workers, seed=seed,
        )  # fmt: skip
    text = "{conversations} conversations of {speakers} speakers, with {overlap:.1f}% overlap"
    options.show(summary, as_json, f"{text.format(**summary)}, are in {out}")


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
) -> None:
    """Write a model as FunASR's checkpoint and config."""
    diarization.export(model, out)


def _check_outputs(
    inputs: list[Path], out: Path | None, plot: Path | None, reference: Path | None
) -> None:
    """Refuse bad output paths before the work, which may take minutes."""
    from hubbub.diarization.pipeline.plotting import check_plot
    from hubbub.formats.corpus import whole_recordings

    recordings = whole_recordings(inputs)
    if out and out.is_dir():
        raise HubbubError(f"--out {out} is a folder: name a file")
    if out:
        check_ending(out, (".rttm",))
    if plot:
        check_plot(plot, len(recordings))
    if reference and not recordings.keys() & read_rttm(reference).keys():
        raise HubbubError(f"{reference} names none of {some(list(recordings))}: use the same ids")
    for path in filter(None, (out, plot)):
        check_output(path)


def _write(timelines: list["diarization.Timeline"], out: Path | None, as_json: bool) -> None:
    text = rttm_text({timeline.id: timeline.turns for timeline in timelines})
    if out:
        write_text(out, text)
    elif not as_json:
        sys.stdout.buffer.write(text.encode())
    found = {}
    for timeline in timelines:
        names = list(dict.fromkeys(turn.speaker for turn in timeline.turns))
        log.info("%s: %s", timeline.id, ", ".join(names) or "no speech")
        found[timeline.id] = {"seconds": timeline.seconds, "speakers": names}
        found[timeline.id]["turns"] = [
            {"start": start, "end": end, "speaker": speaker}
            for start, end, speaker in timeline.turns
        ]
    if as_json:
        options.show({"recordings": found}, as_json, "")


def _stage_line(name: str, stage: dict[str, Any]) -> str:
    words = {
        "eer": "dev EER {:.2f}%",
        "sure_seconds": "{:.0f} s of sure speech",
        "der": "dev DER {:.2f}%" + " with true profiles" * (name != "refining"),
        "first_pass_der": "the first pass gets {:.2f}%",
        "der_before": "{:.2f}% before",
        "nearest_profile_der": "the nearest profile within true speech gets {:.2f}%",
    }
    found = [text.format(stage[key]) for key, text in words.items() if key in stage]
    return f"{name}: " + "; ".join([f"{stage['epochs']} epochs", *found])
