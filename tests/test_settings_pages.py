"""Run this file to write the tables of the settings pages anew."""

import json
from pathlib import Path

import pytest

from hubbub.asr import settings as asr
from hubbub.asr.kaldi.settings import SequenceTrainSettings
from hubbub.base.config import Settings
from hubbub.diarization import settings as diarization
from hubbub.diarization.thresholds import Thresholds
from hubbub.gcn import settings as gcn

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "settings.md": asr.TrainSettings(),
    "kaldi-settings.md": SequenceTrainSettings(),
    "graph-settings.md": gcn.TrainSettings(),
    "diarization-settings.md": diarization.TrainSettings(),
    "who-spoke.md": Thresholds(),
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


def up_to_date(page):
    return (DOCS / page).read_text().partition(HEADING)[0] + HEADING + "".join(rows(PAGES[page]))


@pytest.mark.parametrize("page", PAGES)
def test_the_page_lists_every_setting_as_it_is(page):
    assert (DOCS / page).read_text() == up_to_date(page)


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(up_to_date(page))
