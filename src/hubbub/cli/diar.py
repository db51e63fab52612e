"""``hubbub diar``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import diarization
from hubbub.cli import options

app = options.command_group("Who spoke when, overlaps included, with SOND.")


class Preset(StrEnum):
    small = "small"
    full = "full"


Turns = Annotated[
    Path | None, typer.Option(metavar="RTTM", help="Real turn-taking to imitate: a file or folder.")
]
Rooms = Annotated[Path | None, typer.Option(metavar="DIR", help="Impulse responses, or their scp.")]
Noises = Annotated[Path | None, typer.Option(metavar="DIR", help="Noises, or their scp.")]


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
        list[Path] | None, typer.Option(metavar="DATA", help="To validate on. Repeatable.")
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A run, or a FunASR checkpoint.")
    ] = None,
    preset: Annotated[Preset | None, typer.Option(help="The size. By default small.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML: Hubbub's or FunASR's.")
    ] = None,
    overrides: options.Overrides = None,
    turns: Turns = None,
    rooms: Rooms = None,
    noises: Noises = None,
    workers: options.Workers = None,
    sync: options.Sync = None,
    device: options.Devices = "auto",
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
            workers=workers, sync=sync and sync.value, device=device, seed=seed, redo=redo,
        )  # fmt: skip
    lines = [_stage_line(name, stage) for name, stage in summary["stages"].items()]
    options.show(summary, as_json, "\n".join([*lines, f"The model is {summary['model']}"]))


@app.command()
def simulate(
    corpora: Annotated[list[Path], typer.Argument(help="Corpora of single speakers.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for audio and RTTM.")],
    count: Annotated[int, typer.Option(metavar="N", help="Conversations.")] = 100,
    seconds: Annotated[float, typer.Option(metavar="S", help="The length of each.")] = 60,
    speakers: Annotated[
        str | None, typer.Option(metavar="N[-N]", help="In each. By default 2-4.")
    ] = None,
    overlap: Annotated[
        str | None, typer.Option(metavar="X-Y", help="Its share of each one's speech: 0.15-0.25.")
    ] = None,
    turns: Turns = None,
    rooms: Rooms = None,
    noises: Noises = None,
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
            corpora, out, count=count, seconds=seconds, speakers=_bounds(speakers, "--speakers"),
            overlap=_bounds(overlap, "--overlap"), turns=turns, rooms=rooms, noises=noises,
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


def _bounds(text: str | None, flag: str) -> Any:
    if text is None:
        return None
    low, _, high = text.partition("-")
    try:
        return float(low), float(high or low)
    except ValueError:
        raise typer.BadParameter("give a number, or two with a dash", param_hint=flag) from None


def _stage_line(name: str, stage: dict[str, Any]) -> str:
    words = {
        "eer": "dev EER {:.2f}%",
        "der": "dev DER {:.2f}% with true profiles",
        "der_before": "{:.2f}% before",
        "nearest_profile_der": "the nearest profile within true speech gets {:.2f}%",
    }
    found = [text.format(stage[key]) for key, text in words.items() if key in stage]
    return f"{name}: " + "; ".join([f"{stage['epochs']} epochs", *found])
