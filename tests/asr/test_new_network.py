"""A new kind of network is one class and one line in a table. Run as a script, this is hubbub."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from torch import nn

from hubbub import HubbubError, asr
from hubbub.asr.models.kinds import NETWORKS
from hubbub.asr.models.network import Network
from hubbub.hmm.topology import ONE_STATE


class Conv(Network):
    kind, subsampling, context, topology = "conv", 3, (5, 5), ONE_STATE
    chunk_frames = 60

    def __init__(self, **config):
        super().__init__(**config)
        width = config["width"]
        self.layers = nn.ModuleList(
            [
                nn.Conv1d(config["inputs"], width, 5),
                nn.Conv1d(width, width, 3, stride=3),
                nn.Conv1d(width, width, 3),
            ]
        )
        self.output = nn.Linear(width, config["pdfs"])

    def hidden(self, feats, lengths):
        values = feats.transpose(1, 2)
        for layer in self.layers:
            values = self.drop(layer(values).relu())
        return values.transpose(1, 2)

    @property
    def head(self):
        return self.output.weight, self.output.bias


def command(*arguments):
    return [sys.executable, __file__, *map(str, arguments)]


def hubbub(*arguments):
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done


def killed_at(checkpoint, *arguments):
    """Kill training once it has written this checkpoint. Returns what it printed."""
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        while not checkpoint.exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.01)
        process.kill()
        return process.stderr.read()


@pytest.fixture(scope="module")
def conv(training, tmp_path_factory):
    """A run that was killed within cross-entropy and within sMBR, and what each command said."""
    run = tmp_path_factory.mktemp("conv") / "run"
    changes = "network.kind=conv", "sequence.passes=3", "sequence.rate=1e-4", "sequence.smoothing=0"
    arguments = [*training, "--out", run, "--workers", 1, *(f"--set={c}" for c in changes)]
    told = [
        killed_at(
            run / "stages" / stage / "previous-midway-checkpoint.safetensors",
            *arguments,
            f"--set=faults.checkpoint_seconds={seconds}",
        )
        for stage, seconds in (("cross-entropy", 0), ("sequence", 0.2))
    ]
    return run, [*told, hubbub(*arguments).stderr]


def test_it_trains_by_both_criteria_and_resumes(conv):
    run, (first, second, third) = conv
    assert "conv of" in first and "resuming" not in first
    assert "resuming where" in second and "cross-entropy: already done" not in second
    assert "resuming where" in third and "cross-entropy: already done" in third
    summary = json.loads((run / "summary.json").read_text())
    sequence, frames = summary["sequence"], summary["train_hours"] * 360_000
    assert summary["ce"]["wer"] < 40 and summary["wer"] < 40
    assert (
        max(p["dev_accuracy"] for p in sequence["passes"]) > sequence["dev_accuracy_before"] + 0.001
    )
    for entry in sequence["passes"]:  # every output frame once, through the feed
        assert entry["frames"] == pytest.approx(frames / 3, rel=0.01) and entry["items"] > 0


def test_it_decodes_and_aligns_at_the_right_times(conv, trained, corpus, tmp_path):
    """A minute of known utterances at known places, against the times that the MLP finds."""
    clips, expected = [], []
    for each in 2 * list(asr.align(trained, corpus / "dev")):
        offset = sum(map(len, clips)) / 8000
        expected += [(word.text, offset + word.start, offset + word.end) for word in each.words]
        clips.append(soundfile.read(corpus / f"dev/audio/{each.id}.wav")[0])
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/long.wav", np.concatenate(clips), 8000)
    (tmp_path / "in/long.txt").write_text(" ".join(word for word, _, _ in expected))
    assert expected[-1][1] > 60

    hubbub("asr", "align", conv[0], tmp_path / "in/long.wav", "--out", tmp_path / "aligned")
    rows = [line.split() for line in (tmp_path / "aligned/words.ctm").read_text().splitlines()]
    assert [row[4] for row in rows] == [word for word, _, _ in expected]
    found = np.array([[float(row[2]), float(row[2]) + float(row[3])] for row in rows])
    errors = np.abs(found - [times for _, *times in expected])
    assert np.median(errors) < 0.031 and np.quantile(errors, 0.9) < 0.1
    assert len(set(np.rint(1000 * found[:, 0]) % 30)) >= 6  # finer than its frames

    done = hubbub("asr", "transcribe", conv[0], tmp_path / "in/long.wav", "--format", "json")
    (transcript,) = json.loads(done.stdout)
    right = [
        any(w["text"] == word and abs(w["start"] - start) < 0.1 for w in transcript["words"])
        for word, start, _ in expected
    ]
    assert np.mean(right) > 0.6


def test_a_stored_model_and_a_stopped_run_of_the_second_formats(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(NETWORKS, Conv.kind, Conv)
    monkeypatch.chdir(tmp_path)
    for name in ("asr-1", "asr-2"):
        with tarfile.open(Path(__file__).parents[1] / f"stored/{name}.tar.xz") as archive:
            archive.extractall(filter="data")
    found = [each.text for each in asr.transcribe("conv", "corpus", workers=1)]
    answers = json.loads(Path("conv/answers.json").read_text())["texts"]
    assert np.mean(np.array(found) == answers) > 0.9
    with caplog.at_level("INFO", "hubbub"):
        summary = asr.train(
            "corpus", "stopped", config="stopped/config.yaml", workers=1, device="cpu"
        )
    assert "resuming where" in caplog.text and len(summary["sequence"]["passes"]) == 2


def test_it_trains_on_replicas(conv, training, tmp_path):
    run = shutil.copytree(conv[0], tmp_path / "run")
    more = "--set=network.kind=conv", "--set=sequence.passes=0", "--sync=gossip", "--redo"
    summary = json.loads(hubbub(*training, "--out", run, *more).stdout)
    assert summary["ce"]["replica_distance"] > 0 and summary["wer"] < 40


def test_where_it_is_unknown_or_cannot_be_exported_the_message_says_so(conv, tmp_path, monkeypatch):
    with pytest.raises(HubbubError, match="'conv' network, which is unknown here"):
        asr.Recognizer(conv[0])
    with pytest.raises(HubbubError, match=r"network\.kind cannot be 'conv': use mlp"):
        asr.train(tmp_path, tmp_path / "run", overrides=["network.kind=conv"])
    monkeypatch.setitem(NETWORKS, Conv.kind, Conv)
    with pytest.raises(HubbubError, match="only an MLP or a TDNN-F can be exported"):
        asr.export(conv[0], "vosk", tmp_path / "vosk")


if __name__ == "__main__":
    from hubbub.cli.main import main

    NETWORKS[Conv.kind] = Conv
    main()
