"""What was released keeps working. Each archive in stored/ has a tiny run, its data and answers."""

import json
import tarfile
from ast import literal_eval
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.numpy import load_file

from hubbub import HubbubError, asr, diarization, gcn
from hubbub.asr.decoding import timed_alignment
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.settings import TrainSettings
from hubbub.base.files import read_json_lines
from hubbub.diarization.model import Model
from hubbub.diarization.pipeline.listener import Listener
from hubbub.diarization.pipeline.sond_pass import evidence_of
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import SondPass
from hubbub.formats.store import Store
from hubbub.report import write_report
from support.interface import promises

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def unpack(*names):
        for name in names:
            with tarfile.open(STORED / f"{name}.tar.xz") as archive:
                archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)
        assert "Learning curves" in write_report("run").read_text()
        return Path("answers.json").exists() and json.loads(Path("answers.json").read_text())

    return unpack


def test_the_interface_is_as_promised_and_grows_only_on_purpose():
    promised, found = set((STORED / "interface.txt").read_text().splitlines()), set(promises())
    needs = dict(line.split(" needs ") for line in found if " needs " in line)
    for line in promised - found:  # only to need less breaks nothing
        name, _, more = line.partition(" needs ")
        assert more and name in needs, f"programs would break: {line}"
        assert set(literal_eval(needs[name])) < set(literal_eval(more)), line
    assert not found - promised, "add these to interface.txt, if they are to be kept for ever"
    assert (files("hubbub") / "py.typed").is_file()


def test_a_stored_recognizer_transcribes_aligns_and_trains_on(opened, caplog, monkeypatch):
    """The answers' boundaries are the network's own, which ``align`` goes on to sharpen."""
    answers = opened("asr-1")
    monkeypatch.setattr(timed_alignment, "_mover", lambda *_: lambda word: word)
    assert [found.text for found in asr.transcribe("run", "corpus")] == answers["texts"]
    starts = [word.start for found in asr.align("run", "corpus") for word in found.words]
    assert np.mean(np.isclose(starts, answers["starts"], atol=0.011)) > 0.95
    with caplog.at_level("INFO", "hubbub"):
        summary = asr.train(
            "corpus", "unfinished", config="run/config.yaml", workers=1, device="cpu"
        )
    assert "tuning: already done" in caplog.text and "resuming where" in caplog.text
    assert len(summary["sequence"]["passes"]) == 2


def distance(path, answer, start):
    """How far some weights are from the answer's, over how far the answer is from the start."""
    ours, theirs, before = (
        np.concatenate([a.ravel() for key, a in sorted(load_file(p).items()) if "weight" in key])
        for p in (path, answer, start)
    )
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - before)


def go_on(run, caplog, **options):
    with caplog.at_level("INFO", "hubbub"):
        summary = asr.train("corpus", run, config=f"{run}/config.yaml", device="cpu", **options)
    assert "flat-start: already done" in caplog.text and "resuming where" in caplog.text
    return summary


def test_a_run_stopped_within_cross_entropy_ends_as_it_would_have(opened, caplog):
    opened("asr-1", "asr-stopped-1")
    assert go_on("within-ce", caplog, workers=1)["ce"]["epochs"] == 4
    assert "epoch 3:" not in caplog.text
    ours, theirs = (
        load_file(path)
        for path in ("within-ce/model/acoustic.safetensors", "answers/within-ce.safetensors")
    )
    for name in ("layer.0.weight", "layer.2.weight"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)


@pytest.mark.parametrize("sync", ["gossip", "allreduce", "none"])
def test_a_run_stopped_on_replicas_goes_on_by_any_method(opened, caplog, sync):
    opened("asr-1", "asr-stopped-1")
    summary = go_on("within-gossip", caplog, workers=2, overrides=[f"sync.method={sync}"])
    losses = [line["dev_loss"] for line in read_json_lines(Path("within-gossip/metrics.jsonl"))]
    assert len(losses) == 4 and summary["ce"]["dev_loss"] == losses[3] < losses[1]


def test_a_run_stopped_within_smbr_on_stored_lattices_ends_as_it_would_have(opened, caplog):
    opened("asr-1", "asr-stopped-1")
    assert len(go_on("within-smbr", caplog, workers=1)["sequence"]["passes"]) == 2
    first, second = (f"within-smbr/stages/sequence/pass-{n}.safetensors" for n in (1, 2))
    assert distance(second, "answers/within-smbr.safetensors", first) < 0.01


def test_a_stored_sequence_train_is_done_and_a_stopped_one_finishes(opened, caplog):
    opened("sequence-train-1")
    files = "final.nnet", "final.mdl", "feats.scp", "ali.ark", "lat.ark"
    options = {"feature_transform": "system/final.feature_transform", "config": "run/config.yaml"}
    options |= {"class_frame_counts": "system/ali_train_pdf.counts", "workers": 1, "device": "cpu"}
    answer, found = json.loads(Path("run/summary.json").read_text()), {}
    with caplog.at_level("INFO", "hubbub"):
        for run in ("run", "unfinished"):
            found[run] = asr.sequence_train(*(f"system/{name}" for name in files), run, **options)
    assert "sequence: already done" in caplog.text and "resuming where" in caplog.text
    assert found["run"]["passes"] == answer["passes"]
    first, second = found["unfinished"]["passes"]
    assert first["dev_accuracy"] == answer["passes"][0]["dev_accuracy"]
    assert second["frames"] == 1085
    assert second["dev_accuracy"] == pytest.approx(answer["dev_accuracy"], abs=0.003)


def test_a_stored_run_knows_its_language_model_again(opened, caplog):
    """The model has words in two spellings, which the first release merged before it hashed."""
    opened("asr-1", "asr-lm-1")
    options = {"lm": "lm.arpa", "config": "with-lm/config.yaml", "workers": 1, "device": "cpu"}
    whole = Path("lm.arpa").read_text()
    Path("lm.arpa").write_text(whole.replace("\tSend", "1\tSend", 1))
    with pytest.raises(HubbubError, match="the language model changed"):
        asr.train("corpus", "with-lm", **options)
    Path("lm.arpa").write_text(whole)
    with caplog.at_level("INFO", "hubbub"):
        asr.train("corpus", "with-lm", **options)
    assert "sequence: already done" in caplog.text


def test_a_stored_model_rescores_and_spells(opened):
    opened("asr-1", "asr-vocabulary-2")
    found = asr.transcribe("open", "corpus")
    answers = json.loads(Path("open/answers.json").read_text())
    assert np.mean([t.text == text for t, text in zip(found, answers["texts"], strict=True)]) > 0.9


def test_a_stored_tdnnf_hears_what_it_did_as_surely_and_its_run_is_done(opened, caplog):
    opened("asr-1", "asr-tdnnf-2")
    answers = json.loads(Path("taught/answers.json").read_text())
    found = list(asr.transcribe("taught", "corpus", workers=1))
    assert [each.text for each in found] == answers["texts"]
    sure = [word.confidence for each in found for word in each.words]
    np.testing.assert_allclose(sure, answers["confidences"], atol=0.03)
    terms = {"teacher": "run", "untranscribed": "corpus/f2", "config": "taught/config.yaml"}
    with caplog.at_level("INFO", "hubbub"):
        asr.train("corpus", "taught", workers=1, device="cpu", **terms)
    assert "teacher: already done" in caplog.text and "sequence: already done" in caplog.text


def test_a_new_setting_does_not_stop_a_stored_run(opened, caplog, monkeypatch):
    """The stored run predates ``network.kind``."""
    opened("asr-1")
    assert "network.kind" not in Path("run/run.json").read_text()
    with monkeypatch.context() as patch, pytest.raises(HubbubError, match=r"network\.kind changed"):
        patch.setattr(TrainSettings, "LEGACY", {"network.kind": "another"})
        asr.train("corpus", "run", config="run/config.yaml", workers=1, device="cpu")
    with caplog.at_level("INFO", "hubbub"):
        asr.train("corpus", "run", config="run/config.yaml", workers=1, device="cpu")
    assert "sequence: already done" in caplog.text


def test_a_stored_run_keeps_the_defaults_that_it_began_with(opened, caplog):
    opened("asr-1")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["lattices"], config["ce"]["dropout"], config["ce"]["weight_decay"]
    for _ in range(2):  # the first time writes the new settings into run.json
        caplog.clear()
        with caplog.at_level("INFO", "hubbub"):
            asr.train("corpus", "run", config=config, workers=1, device="cpu")
        assert "sequence: already done" in caplog.text


def test_a_stored_sond_diarizes_and_trains_on(opened, caplog):
    answers = opened("diar-1")
    options = {"model": "run", "speakers": 2, "device": "cpu"}
    assert diarization.diarize("talk.ogg", **options)[0].turns
    (found,) = diarization.diarize("talk.ogg", overrides=["first_pass=vad"], **options)
    assert [turn.speaker for turn in found.turns] == [turn[2] for turn in answers["turns"]]
    np.testing.assert_allclose(
        [t[:2] for t in found.turns], [t[:2] for t in answers["turns"]], atol=0.17
    )
    with caplog.at_level("INFO", "hubbub"):
        terms = {"config": "run/config.yaml", "overrides": ["joint.epochs=2"], "device": "cpu"}
        summary = diarization.train("speakers", "run", **terms)
    assert "resuming after epoch 1" in caplog.text and summary["stages"]["joint"]["epochs"] == 2


def test_stored_thresholds_keep_their_first_pass(opened):
    opened("diar-1", "diar-tuned-1-2")
    first, second = (Model.load(Path(f"tuned-{n}.safetensors")).thresholds for n in (1, 2))
    assert (first.sond.trust, first.wants_segmenter) == (0.8, False)
    assert (second.segmenter.pause, second.wants_segmenter) == (0.5, True)


def test_a_stored_refiner_and_its_evidence_mean_what_they_did(opened, data):
    opened("diar-1", "diar-refiner-3")
    answers = json.loads(Path("refined/answers.json").read_text())
    (record,), model = Store(Path("refined/train.store")).values(), Model.load(Path("refined"))
    logits = model.refiner(*(torch.tensor(record[key][None]) for key in ("frames", "speakers")))
    np.testing.assert_allclose(logits[0].mean(0).detach(), answers["logits"], atol=1e-3)
    waveform = Waveform.read(Path("talk.ogg"))
    evidence = evidence_of(model, waveform, Listener(None).speakers(waveform, True), {}, SondPass())
    frames, speakers = evidence.rows(0, len(evidence.shares))
    speakers = speakers[np.argsort(-evidence.shares.sum(0))]
    for found, key in ((frames, "frames"), (speakers, "speakers")):
        assert np.abs(found - record[key]).reshape(-1, found.shape[-1]).mean(0).max() < 0.1


def test_a_stored_model_keeps_its_rules(opened):
    opened("asr-1", "asr-rules-3")
    answers = json.loads(Path("ruled/answers.json").read_text())
    assert [each.text for each in asr.transcribe("ruled", "corpus/f2")] == answers["texts"]
    assert Dictionary.load(Path("ruled")).g2p.completed({}, ["xʰee"]) == {
        "xʰee": {("k", "sʰ", "i"): 1}
    }


def test_a_stored_residual_model_predicts_and_its_run_is_done(opened, caplog):
    answers, tables = opened("gcn-2"), {"features": "nodes.csv"}
    with caplog.at_level("INFO", "hubbub"):
        gcn.train("edges.csv", "run", labels="nodes.csv", config="run/config.yaml", **tables)
    assert "search: already done" in caplog.text and "training: already done" in caplog.text
    for model in ("run", "residual.safetensors"):
        found = gcn.predict(model, "edges.csv", **tables)
        np.testing.assert_allclose(found.labels, answers[model], atol=1e-2)


def test_a_stored_graph_run_is_done_by_its_own_command_without_a_search(opened, caplog):
    opened("gcn-1")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["adjacency"], config["network"]["layers"], config["network"]["dropout"]
    with caplog.at_level("INFO", "hubbub"):
        assert gcn.train("graph.npz", "run", config=config, device="cpu")["form"] == "plain"
    assert "training: already done" in caplog.text


def test_a_stored_graph_model_predicts_and_a_stopped_run_ends_as_it(opened, caplog):
    answers = opened("gcn-1")
    with caplog.at_level("INFO", "hubbub"):
        gcn.train("graph.npz", "unfinished", config="run/config.yaml", device="cpu")
    assert "resuming after epoch" in caplog.text
    for run in ("run", "unfinished"):
        found = gcn.predict(run, "graph.npz").probabilities
        np.testing.assert_allclose(found, answers["probabilities"], atol=1e-3)
