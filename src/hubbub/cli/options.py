"""Options and output that commands share."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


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
Sync = Annotated[Method | None, typer.Option(help="How the workers' replicas are kept together.")]
Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="Of all random choices.")]
Redo = Annotated[
    bool, typer.Option("--redo", help="Replace a trained run's stages whose inputs have changed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]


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
