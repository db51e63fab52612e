"""Run this file to write the reference pages anew."""

import inspect
import json
import textwrap
from pathlib import Path

import pytest

from hubbub.asr import settings as asr
from hubbub.asr.kaldi.settings import SequenceTrainSettings
from hubbub.base.config import Settings
from hubbub.diarization import settings as diarization
from hubbub.diarization.thresholds import Thresholds
from hubbub.gcn import settings as gcn
from support.interface import choices, commands, is_option, names, signature

DOCS = Path(__file__).parents[1] / "docs/reference"
PAGES = {
    "asr-settings.md": asr.TrainSettings(),
    "kaldi-settings.md": SequenceTrainSettings(),
    "graph-settings.md": gcn.TrainSettings(),
    "diarization-settings.md": diarization.TrainSettings(),
    "diarization-thresholds.md": Thresholds(),
}
HEADING = "| Setting | Default | Meaning |\n|---|---|---|\n"


def rows(settings, prefix=""):
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from rows(value, f"{prefix}{name}.")
        else:
            shown = value if isinstance(value, str) else json.dumps(value)
            shown = shown.replace("|", r"\|")
            yield f"| `{prefix}{name}` | {shown} | {field.description} |\n"


def commands_page():
    text = "# Commands\n\nResults go to standard output, and progress to standard error. "
    text += "Bad input gives one message,\nand the exit status 1.\n"
    for name, command in commands():
        given = [p.name.upper() + "..." * (p.nargs < 0) for p in command.params if not is_option(p)]
        text += f"\n## `{' '.join([name, *given])}`\n\n{command.help}\n\n| | |\n|---|---|\n"
        for p in command.params:
            value = p.metavar or "|".join(choices(command, p))
            shown = f"{p.opts[0]} {value}".strip() if is_option(p) else p.name.upper()
            told = " ".join(filter(None, [p.help, p.required and is_option(p) and "Required."]))
            text += "| `{}` | {} |\n".format(*(cell.replace("|", r"\|") for cell in (shown, told)))
    return text


def api_page():
    text = "# Python\n\nBad input raises `hubbub.HubbubError`. "
    text += "Progress goes to the `hubbub` logger, at level `INFO`.\n"
    for name, thing in names():
        told = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
        if told.startswith(f"{name.rpartition('.')[2]}("):  # what a dataclass says of itself
            told = ""
        shown = textwrap.fill(name + signature(thing), 100, subsequent_indent="    ")
        text += f"\n### `{name}`\n\n```\n{shown}\n```\n" + (told and f"\n{told}\n")
    return text


def up_to_date(page):
    if page in WHOLE:
        return WHOLE[page]()
    return (DOCS / page).read_text().partition(HEADING)[0] + HEADING + "".join(rows(PAGES[page]))


WHOLE = {"commands.md": commands_page, "api.md": api_page}


@pytest.mark.parametrize("page", [*PAGES, *WHOLE])
def test_the_page_lists_everything_as_it_is(page):
    assert (DOCS / page).read_text() == up_to_date(page)


if __name__ == "__main__":
    for page in [*PAGES, *WHOLE]:
        (DOCS / page).write_text(up_to_date(page))
