"""FunASR's config, unchanged, on real meetings."""

import json
import subprocess
import time

import torch

from hubbub.diarization.model import Model
from support.commands import COMMAND, hubbub


def test_it_trains_is_killed_resumes_and_averages(data, finetune, tmp_path):
    ami, run = data / "data/meetings/ami", tmp_path / "run"
    dev = tmp_path / "dev"
    dev.mkdir()
    (dev / "wav.scp").write_text(f"dev00 {ami}/dev/audio/dev00.flac\n")
    (dev / "ref.rttm").write_text(
        "".join(line for line in (ami / "dev/ref.rttm").open() if "dev00" in line)
    )
    (dev / "all.uem").write_text("dev00 1 4 10\n")
    short = (
        "max_epoch=3 num_iters_per_epoch=1 keep_nbest_models=2 batch_bins=300 data.chunk_seconds=2"
    )
    command = ["diar", "train", ami / "test", "--dev", dev, "--config", finetune, "--json"]
    command += [
        part for entry in [*short.split(), f"output_dir={run}"] for part in ("--set", entry)
    ]
    with subprocess.Popen([*COMMAND, *map(str, command)], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not (run / "stages/tuning/checkpoint.safetensors").exists():
            time.sleep(0.05)
        first.kill()
    assert not (run / "model.safetensors").exists()

    done = hubbub(*command)
    for notice in ("resuming after epoch", "warm-up of 30000 steps outlasts", "another job's"):
        assert notice in done.stderr
    assert "ctc_conf" in (run / "translation.txt").read_text()
    epochs = json.loads(done.stdout)["stages"]["tuning"]["averaged"]
    files = [run, *(run / f"stages/tuning/epoch-{epoch}.safetensors" for epoch in epochs)]
    final, one, other = (Model.load(file).sond.decoder.conv1d.weight for file in files)
    assert final.shape == (2517, 512, 1)
    assert not torch.equal(one, other)
    assert torch.equal(final, (one + other) / 2)
