"""Run this file to print the table of ``docs/settings.md``."""

import json
from pathlib import Path

from hubbub.asr.settings import TrainSettings
from hubbub.base.config import Settings


def rows(settings, prefix=""):
    for name, field in type(settings).model_fields.items():
        if isinstance(value := getattr(settings, name), Settings):
            yield from rows(value, f"{prefix}{name}.")
        else:
            shown = value if isinstance(value, str) else json.dumps(value)
            yield f"| `{prefix}{name}` | {shown} | {field.description} |"


def test_the_page_lists_every_setting_as_it_is():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert [line for line in page.splitlines() if line[:3] == "| `"] == list(rows(TrainSettings()))


if __name__ == "__main__":
    print(*rows(TrainSettings()), sep="\n")
