"""Options and output that commands share."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from hubbub import formats


class Method(StrEnum):
    gossip = "gossip"
    allreduce = "allreduce"


Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder. A run in it is resumed.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in YAML.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="One setting. May be repeated."),
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=256, metavar="N", help="Worker processes. By default one a core."),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Devices = Annotated[
    str,
    typer.Option(
        metavar="NAMES", help="auto, cpu or cuda:N. With cuda:0,cuda:2, a worker on each."
    ),
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")
]
Sync = Annotated[Method | None, typer.Option(help="How the workers' replicas are kept together.")]
Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="Of all random choices.")]
Redo = Annotated[
    bool, typer.Option("--redo", help="Replace a trained run's stages whose inputs have changed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
AllowPipes = Annotated[
    bool, typer.Option("--allow-pipes", help="Run the commands in script files such as wav.scp.")
]
Dev = Annotated[
    Path | None, typer.Option(metavar="CORPUS", help="To tune on. Else some is held out.")
]
Lexicon = Annotated[
    Path | None, typer.Option(metavar="FILE", help="'word phones' lines. Else letters serve.")
]
Language = Annotated[
    str | None, typer.Option(metavar="CODE", help="Such as en: pronounce words with eSpeak NG.")
]
Encoder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A pretrained encoder, such as openai/whisper-base."),
]
Digraphs = Annotated[
    str, typer.Option(metavar="ch,sh", help="Letters that count as one sound.", show_default=False)
]
Lm = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="ARPA, or a text to mix with the transcripts. Repeatable."),
]
Tiers = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Of ELAN or TextGrid files. Repeatable.")
]
Transcripts = Annotated[
    str | None,
    typer.Option(metavar="PATTERN", help="The text of each audio file, such as '{stem}.words'."),
]
SpeakerPattern = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="The speaker in a file's name, such as '^[^_]+'."),
]
Rules = Annotated[
    Path | None, typer.Option(metavar="FILE", help="'letters sounds' lines, as Elpis has them.")
]
Speakers = Annotated[
    str | None, typer.Option(metavar="N[-N]", help="In each recording. Else they are counted.")
]
Embedder = Annotated[
    Path | None, typer.Option(metavar="ONNX", help="A speaker encoder of WeSpeaker or 3D-Speaker.")
]
Enroll = Annotated[
    list[str] | None, typer.Option(metavar="NAME=AUDIO", help="A known voice. Repeatable.")
]
Rooms = Annotated[Path | None, typer.Option(metavar="DIR", help="Impulse responses, or their scp.")]
Noises = Annotated[Path | None, typer.Option(metavar="DIR", help="Noises, or their scp.")]
SilencePhones = Annotated[str | None, typer.Option(metavar="1:2:3", help="By their numbers.")]


class KaldiCommand(TyperCommand):
    """Takes ``--switch=true`` as Kaldi does, and the many files that a shell makes of lat.*.gz."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        switches = {p.opts[0]: p for p in self.params if getattr(p, "is_flag", False)}
        repeatable = {p.opts[0] for p in self.params if getattr(p, "multiple", False)} - {"--set"}
        plain: list[str] = []
        for argument in args:
            name, _, value = argument.partition("=")
            if name in switches and value.lower() in ("true", "false"):
                plain += [name] if value.lower() == "true" else switches[name].secondary_opts
            elif len(plain) > 1 and plain[-2] in repeatable and not argument.startswith("--"):
                plain += [plain[-2], argument]
            else:
                plain.append(argument)
        return super().parse_args(ctx, plain)


def pipes(allowed: bool) -> AbstractContextManager[None]:
    return formats.allowing_pipes() if allowed else nullcontext()


def phones(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(n) for n in text.replace(",", ":").split(":") if n]
    except ValueError:
        raise typer.BadParameter("give numbers, as 1:2:3", param_hint="--silence-phones") from None


def voices(entries: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in entries or ():
        name, _, audio = entry.partition("=")
        if not name or not audio:
            raise typer.BadParameter(f"write NAME=AUDIO, not '{entry}'", param_hint="--enroll")
        found.setdefault(name, []).append(os.path.expanduser(audio))  # noqa: PTH111
    return found


def bounds(text: str | None, flag: str) -> Any:
    if text is None:
        return None
    low, _, high = text.partition("-")
    try:
        return float(low), float(high or low)
    except ValueError:
        raise typer.BadParameter("give a number, or two with a dash", param_hint=flag) from None


def command_group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def show(summary: dict[str, Any], as_json: bool, text: str) -> None:
    print(json.dumps(summary) if as_json else text)
