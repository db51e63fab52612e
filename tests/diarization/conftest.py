import os
from pathlib import Path

import pytest
import yaml

from support.sond import write_recording, write_speakers


@pytest.fixture(scope="session")
def finetune(data):
    return data / "sond" / "finetune.yaml"


@pytest.fixture(scope="session")
def their_config(finetune):
    return yaml.safe_load(finetune.read_text())


@pytest.fixture(scope="session")
def funasr():
    """Builds FunASR's own model from a config."""
    if not os.environ.get("HUBBUB_FUNASR"):
        pytest.skip("set HUBBUB_FUNASR to a folder in which funasr 0.8.8 is unpacked")
    from _funasr import build

    return lambda config: build(Path(os.environ["HUBBUB_FUNASR"]), config)


@pytest.fixture(scope="session")
def speakers(tmp_path_factory):
    return write_speakers(tmp_path_factory.mktemp("speakers"))


@pytest.fixture(scope="session")
def meetings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meetings")
    write_recording(folder, "one", [(0.5, 3, 0), (2.5, 6, 3), (6.5, 9, 0)], 9.37)
    return write_recording(folder, "two", [(0, 2, 1), (2.2, 5, 5), (4, 4.6, 2)], 6)
