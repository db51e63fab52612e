"""SOND on a GPU, simulated or real."""

import json

import pytest

from support.commands import hubbub
from support.on_gpu import waiting
from support.sond import REFINING, TINY


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "tiny.yaml").write_text(json.dumps(TINY))
    return "--config", path


def test_every_stage_and_diarizing_run_there(gpu, speakers, meetings, config, tmp_path):
    changes = (f"--set={stage}.batches=3" for stage in ("speakers", "frozen", "joint", "tuning"))
    run = tmp_path / "run"
    hubbub("diar", "train", speakers, meetings, "--out", run, *config, *changes, "--set=loaders=0")
    if gpu.simulated:
        assert len(steps := gpu.steps()) == 15 and waiting(steps) <= 5 / 15  # five epochs' starts
    audio, out = meetings / "one.wav", tmp_path / "turns.rttm"
    hubbub("diar", "run", audio, "--model", run, "--out", out)
    assert out.is_file()


def test_the_refiner_trains_and_decides_there(gpu, data, config, tmp_path):
    video, run, out = data / "data/meetings/voxconverse", tmp_path / "run", tmp_path / "turns.rttm"
    idle = (f"{stage}.epochs=0" for stage in ("speakers", "frozen", "joint", "tuning"))
    changes = (f"--set={change}" for change in (*REFINING, *idle, "loaders=0"))
    hubbub("diar", "train", video, "--out", run, *config, *changes)
    if gpu.simulated:
        assert len(steps := gpu.steps()) == 3 and waiting(steps) <= 1 / 3
    hubbub("diar", "run", video, "--model", run, "--out", out)
    assert out.read_text()


def test_replicas_with_a_loader_do_not_wait_after_each_item(gpu, meetings, config, tmp_path):
    changes = "--set=tuning.batches=24", "--set=loaders=1", "--sync=allreduce"
    changes += tuple(f"--set={stage}.epochs=0" for stage in ("speakers", "frozen", "joint"))
    run = tmp_path / "run"
    twice = f"--device={gpu.name}:0,{gpu.name}:0"
    hubbub("diar", "train", meetings, "--out", run, twice, *config, *changes)
    assert (run / "summary.json").is_file()
    if gpu.simulated:
        steps = gpu.steps()
        assert len({step["process"] for step in steps}) == 2 and waiting(steps) <= 4 / 12
