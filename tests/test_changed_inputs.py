"""A run notices when its inputs change, wherever in a file, and goes on when they have not."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, asr, diarization, gcn
from hubbub.formats import read_kaldi, write_kaldi


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def extract(name):
        with tarfile.open(Path(__file__).parent / f"stored/{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")

    monkeypatch.chdir(tmp_path)
    return extract


@pytest.mark.parametrize("table", ["system/feats.scp", "ark:cat system/feats.ark |"])
def test_features_recomputed_behind_a_script_file_or_a_pipe(unpack, table):
    unpack("sequence-train-1")
    files = "system/final.nnet", "system/final.mdl", table, "system/ali.ark", "system/lat.ark"
    options = {"feature_transform": "system/final.feature_transform", "config": "run/config.yaml"}
    options |= {"workers": 1, "device": "cpu"}
    before = asr.sequence_train(*files, "new", **options)
    script = Path("system/feats.scp").read_text()
    halved = {key: rows / 2 for key, rows in read_kaldi("system/feats.ark")}
    write_kaldi("ark,scp:system/feats.ark,system/feats.scp", halved)
    assert Path("system/feats.scp").read_text() == script
    with pytest.raises(HubbubError, match="--feats changed"):
        asr.sequence_train(*files, "new", **options)
    after = asr.sequence_train(*files, "new", redo=True, **options)
    assert after["dev_accuracy_before"] != before["dev_accuracy_before"]


@pytest.mark.parametrize(
    ("stored", "folder", "train"),
    [("asr-1", "corpus", asr.train), ("diar-1", "speakers", diarization.train)],
)
def test_audio_silenced_in_the_middle(unpack, stored, folder, train):
    unpack(stored)
    samples, rate = soundfile.read(short := Path(folder, "m1/m1-00.ogg"))
    short.unlink()
    samples = np.resize(np.pad(samples, (0, 10 * rate), "wrap"), 12 * rate)
    soundfile.write(short.with_suffix(".wav"), samples, rate)
    quick = ["ce.epochs=1", "sequence.passes=0"] if train is asr.train else ["refining.epochs=0"]
    options = {"config": "run/config.yaml", "overrides": quick, "workers": 1, "device": "cpu"}
    train(folder, "new", **options)
    train(shutil.copytree(folder, "moved"), "new", **options)
    samples[5 * rate : 10 * rate] = 0
    soundfile.write(short.with_suffix(".wav"), samples, rate)
    with pytest.raises(HubbubError, match=r"the (corpus|voices) changed"):
        train(folder, "new", **options)


def test_the_method_of_syncing_may_change_in_mid_run(unpack, caplog):
    """All-reduce advises this when it loses a worker."""
    unpack("gcn-1")
    with caplog.at_level("INFO", "hubbub"):
        summary = gcn.train(
            "graph.npz", "unfinished", config="run/config.yaml", sync="allreduce", device="cpu"
        )
    assert "resuming after epoch" in caplog.text and summary["sync"] == "allreduce"
