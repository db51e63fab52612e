"""What was released keeps working. Each archive in stored/ has a tiny run, its data and answers."""

import json
import tarfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from hubbub import asr, diarization, gcn
from hubbub.report import write_report
from support.interface import promises

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def unpack(name):
        with tarfile.open(STORED / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)
        assert "Learning curves" in write_report("run").read_text()
        return json.loads(Path("answers.json").read_text())

    return unpack


def test_the_interface_is_as_promised_and_grows_only_on_purpose():
    promised, found = set((STORED / "interface.txt").read_text().splitlines()), set(promises())
    assert not promised - found, "programs that use these would break"
    assert not found - promised, "add these to interface.txt, if they are to be kept for ever"
    assert (files("hubbub") / "py.typed").is_file()


def test_a_stored_recognizer_transcribes_aligns_and_trains_on(opened, caplog):
    answers = opened("asr-1")
    assert [found.text for found in asr.transcribe("run", "corpus")] == answers["texts"]
    starts = [word.start for found in asr.align("run", "corpus") for word in found.words]
    assert np.mean(np.isclose(starts, answers["starts"], atol=0.011)) > 0.95
    with caplog.at_level("INFO", "hubbub"):
        summary = asr.train(
            "corpus", "unfinished", config="run/config.yaml", workers=1, device="cpu"
        )
    assert "tuning: already done" in caplog.text and "resuming where" in caplog.text
    assert len(summary["sequence"]["passes"]) == 2


def test_a_stored_sond_diarizes_and_trains_on(opened, caplog):
    answers = opened("diar-1")
    (found,) = diarization.diarize("talk.ogg", model="run", speakers=2, device="cpu")
    assert [turn.speaker for turn in found.turns] == [turn[2] for turn in answers["turns"]]
    np.testing.assert_allclose(
        [t[:2] for t in found.turns], [t[:2] for t in answers["turns"]], atol=0.17
    )
    with caplog.at_level("INFO", "hubbub"):
        terms = {"config": "run/config.yaml", "overrides": ["joint.epochs=2"], "device": "cpu"}
        summary = diarization.train("speakers", "run", **terms)
    assert "resuming after epoch 1" in caplog.text and summary["stages"]["joint"]["epochs"] == 2


def test_a_stored_graph_model_predicts_and_a_stopped_run_ends_as_it(opened, caplog):
    answers = opened("gcn-1")
    with caplog.at_level("INFO", "hubbub"):
        gcn.train("graph.npz", "unfinished", config="run/config.yaml", device="cpu")
    assert "resuming after epoch" in caplog.text
    for run in ("run", "unfinished"):
        found = gcn.predict(run, "graph.npz").probabilities
        np.testing.assert_allclose(found, answers["probabilities"], atol=1e-3)
