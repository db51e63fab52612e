import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from _faults import same_weights
from safetensors.numpy import load_file

from hubbub import HubbubError, asr
from hubbub.asr.data.batches import Shuffler
from hubbub.asr.data.examples import Example, hold_out
from hubbub.asr.demos import corpus as synthetic
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.batcher import Batcher
from hubbub.features.transform import InputTransform
from hubbub.formats.arpa import write_arpa
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.lm.estimation import unigram
from hubbub.scoring import word_errors
from hubbub.training.checkpoints import Checkpoints
from support.commands import COMMAND, hubbub


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def test_the_recipe_learns_and_keeps_the_best_model(trained):
    summary = summary_of(trained)
    passes = summary["sequence"]["passes"]
    assert summary["sample_rate"] == 8000
    assert (
        max(p["dev_accuracy"] for p in passes) > summary["sequence"]["dev_accuracy_before"] + 0.001
    )
    assert summary["wer"] == min(summary["ce"]["wer"], *(p["dev"]["wer"] for p in passes)) < 40
    assert all(0 < entry["most_staleness"] <= 32768 and entry["kept"] < 0.9 for entry in passes)


@pytest.mark.parametrize("method", ["gossip", "allreduce"])
def test_cross_entropy_on_replicas_is_as_good(training, trained, tmp_path, method):
    run = shutil.copytree(trained, tmp_path / "run")
    hubbub(*training, "--out", run, "--redo", "--sync", method, "--set", "sequence.passes=0")
    ours, alone = summary_of(run)["ce"], summary_of(trained)["ce"]
    assert ours["dev_accuracy"] > 0.9 * alone["dev_accuracy"] and ours["wer"] < 40
    assert (0 < ours["replica_distance"] < 0.1) == (method == "gossip")


@pytest.mark.parametrize(
    "batcher", [Batcher(), Batcher(None, 3, (4, 2), 10), Batcher(None, 2, None, 50)]
)
@pytest.mark.parametrize("replicas", [0, 2])
@pytest.mark.parametrize("distortions", [1, 3])
def test_an_epoch_holds_every_output_frame_once_beside_its_input(batcher, replicas, distortions):
    rng, step = np.random.default_rng(0), batcher.subsampling
    examples = [Example(str(n), "", (), int(rng.integers(5, 400))) for n in range(50)]
    plain = InputTransform(np.zeros(1, int), np.zeros(1, "f4"), np.ones(1, "f4"))
    size = batcher.rows_in(64)
    shuffler = Shuffler(
        replace(batcher, transform=plain), lambda *given: given[:2], size, distortions
    )
    pools = (
        shuffler.small_pools(examples, 2, rng) if replicas else shuffler.large_pools(examples, rng)
    )
    assert sum(len(pool.rows) % size > 0 for pool in pools) <= distortions
    assert len(pools) >= max(4 * replicas, distortions)

    def numbers(example):
        return 1000 * int(example.key) + np.arange(example.frames)

    found = []
    for pool in pools:
        given = [(numbers(e)[:, None].astype("f4"), numbers(e)[::step]) for e in pool.examples]
        for batch in shuffler.minibatches(pool, given, rng):
            left, right = batcher.context or (0, 0)
            own = batch.inputs[:, left : batch.inputs.shape[1] - right : step].ravel()
            assert (own == batch.targets)[batch.targets >= 0].all()
            found += batch.targets[batch.targets >= 0].tolist()
    assert sorted(found) == [n for example in examples for n in numbers(example)[::step]] != found


def test_the_same_command_does_nothing_again_and_another_is_refused(training, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    assert "epoch" not in hubbub(*training, "--out", run).stderr
    assert "epoch" not in hubbub(*training, "--out", run, "--config", run / "config.yaml").stderr
    assert "null" not in (run / "config.yaml").read_text()
    assert summary_of(run)["sequence"] == summary_of(trained)["sequence"]
    done = hubbub(*training, "--out", run, "--set", "ce.dropout=0.3", fails=True)
    assert "ce.dropout changed" in done.stderr
    assert (run / "config.yaml").read_text() == (trained / "config.yaml").read_text()
    assert (run / "model/model.json").exists()


def test_a_new_language_model_needs_no_new_network(training, trained, corpus, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    sentences = read_transcripts(corpus / "train/text").values()
    write_arpa(tmp_path / "lm", unigram([*sentences, ("unsayable",)]))
    more = "--lm", tmp_path / "lm", "--redo", "--set", "sequence.passes=0"
    done = hubbub(*training, "--out", run, *more)
    assert "cross-entropy: already done" in done.stderr and "unsayable" in done.stderr
    assert summary_of(run)["chosen"] == "ce"
    old, new = (WordGraph.load(own / "ce/graph.safetensors").fst for own in (trained, run))
    assert new.states < old.states / 2 and summary_of(run)["wer"] < 60


@pytest.mark.parametrize("rate", [0.03, 1e30])
def test_a_ruinous_rate_cannot_make_the_model_worse(training, trained, tmp_path, rate):
    run = shutil.copytree(trained, tmp_path / "run")
    done = hubbub(*training, "--out", run, "--redo", "--set", f"sequence.rate={rate}")
    assert "going back to the last checkpoint" in done.stderr
    assert summary_of(run)["wer"] <= summary_of(trained)["ce"]["wer"]


@pytest.mark.parametrize(
    "changes",
    [
        "criterion=smbr",
        "criterion=mpe randomization=trainer",
        "criterion=mmi",
        "criterion=mmi boost=0.05",
    ],
)
def test_each_criterion_learns_by_its_own_gradient(training, trained, tmp_path, changes):
    """Without smoothing, and on the same lattices, a zero gradient would gain exactly nothing."""
    run = shutil.copytree(trained, tmp_path / "run")
    changes = f"smoothing=0 lattices=once {changes}"
    hubbub(*training, "--out", run, "--redo", *(f"--set=sequence.{c}" for c in changes.split()))
    result = summary_of(run)["sequence"]
    first, second = result["passes"]
    assert second["lattice_depth"] == first["lattice_depth"]
    assert second["train_accuracy"] > first["train_accuracy"] + 0.001
    assert not result["setbacks"] and second["dev"]["wer"] < 40


def test_lattices_can_be_made_before_each_pass(training, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    hubbub(*training, "--out", run, "--redo", "--set=sequence.lattices=each-pass")
    first, second = summary_of(run)["sequence"]["passes"]
    assert second["lattice_depth"] != first["lattice_depth"] and second["lattice_seconds"] > 0


@pytest.mark.cuda
def test_a_gpu_trains_as_well_as_a_cpu_by_both_criteria(training, trained, tmp_path):
    done = hubbub(*training, "--out", tmp_path, "--device", "cuda")
    assert "on cuda" in done.stderr
    on_gpu, on_cpu = summary_of(tmp_path), summary_of(trained)
    assert on_gpu["ce"]["dev_loss"] == pytest.approx(on_cpu["ce"]["dev_loss"], rel=0.1)
    ours, theirs = (summary["sequence"] for summary in (on_gpu, on_cpu))
    assert max(p["dev_accuracy"] for p in ours["passes"]) > ours["dev_accuracy_before"] + 0.001
    assert ours["dev_accuracy"] == pytest.approx(theirs["dev_accuracy"], abs=0.03)
    assert not ours["setbacks"] and on_gpu["wer"] < 40


def test_a_model_goes_on_with_little_audio_and_keeps_its_words(trained, corpus, tmp_path):
    """Twelve utterances of a new voice, which alone would teach next to nothing."""
    synthetic.write_corpus(tmp_path / "few", ["m7"], 12, np.random.default_rng(1), rate=8000)
    options = {"overrides": ["sequence.passes=1"], "workers": 1, "device": "cpu"}
    asr.train(tmp_path / "few", tmp_path / "run", init=trained, **options)
    old, new = (
        load_file(run / "model/acoustic.safetensors") for run in (trained, tmp_path / "run")
    )
    assert {key.split(".")[0] for key in old if not np.array_equal(old[key], new[key])} == {
        "layer",
        "log_priors",
    }
    said = read_transcripts(corpus / "dev/text")
    found = {each.id: each.text for each in asr.transcribe(tmp_path / "run", corpus / "dev")}
    assert word_errors(said, found).wer < 40
    taught = set().union(*read_transcripts(tmp_path / "few/text").values())
    assert set(" ".join(found.values()).split()) - taught
    asr.train(tmp_path / "few", tmp_path / "run", init=trained, config=tmp_path / "run/config.yaml")
    for changes, message in (
        ({"init": shutil.copytree(tmp_path / "run/model", tmp_path / "other")}, "--init changed"),
        ({"overrides": ["network.width=77"]}, r"keeps its model's network\.width, 128"),
        ({"language": "en"}, "leave out --language"),
        ({"init": tmp_path / "run/ce"}, "would replace"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.train(tmp_path / "few", tmp_path / "run", **options | {"init": trained} | changes)


@pytest.fixture
def damaged(corpus, tmp_path):
    folder = shutil.copytree(corpus / "train", tmp_path / "damaged")
    audio, texts = folder / "audio", read_transcripts(folder / "text")
    (audio / "m1-00.wav").unlink()
    (audio / "m1-01.wav").write_bytes((audio / "m1-01.wav").read_bytes()[:9000])
    (audio / "m1-02.wav").write_bytes(b"no audio" * 500)
    soundfile.write(audio / "m1-03.wav", np.zeros(0), 8000)
    texts |= {"m2-00": (), "m2-01": 30 * texts["m2-01"], "m2-02": ("zorp", *texts["m2-02"][1:])}
    del texts["m2-03"]
    (folder / "text").write_text("".join(f"{k} {' '.join(w)}\n" for k, w in texts.items()))
    return folder


def test_bad_utterances_are_skipped_named_and_counted(corpus, damaged, tmp_path):
    run, quick = tmp_path / "run", ("--config", corpus / "quick.yaml", "--set", "sequence.passes=1")
    done = hubbub(
        "asr", "train", damaged, "--lexicon", corpus / "lexicon.txt", "--out", run, *quick
    )
    rows = [line.split("\t") for line in (run / "skipped.tsv").read_text().splitlines()]
    assert {key.removeprefix("train/"): kind for key, kind, _ in rows} == {
        "m1-00": "missing audio",
        "m1-01": "truncated audio",
        "m1-02": "corrupt audio",
        "m1-03": "too short",
        "m2-00": "empty transcript",
        "m2-01": "will not align",
        "m2-03": "no transcript",
    }
    assert all(f"skipping {key}: {kind}" in done.stderr for key, kind, _ in rows)
    assert "skipped 7 utterances" in done.stderr.splitlines()[-1]
    assert (run / "unknown_words.txt").read_text() == "zorp 1\n"
    assert "holding out 1 speakers" in done.stderr and summary_of(run)["wer"] < 40


def test_too_many_failures_stop_the_run(corpus, damaged, tmp_path):
    more = "--lexicon", corpus / "lexicon.txt", "--set", "data.most_skipped=0.02"
    done = hubbub("asr", "train", damaged, "--out", tmp_path / "run", *more, fails=True)
    assert "6 of the 144 train utterances cannot be used" in done.stderr.splitlines()[-1]


def test_the_wrong_lexicon_is_refused_before_any_work(corpus, tmp_path):
    (tmp_path / "lexicon").write_text("zorp z o r p")
    more = "--lexicon", tmp_path / "lexicon", "--out", tmp_path / "run"
    assert (
        "lexicon of this corpus"
        in hubbub("asr", "train", corpus / "train", *more, fails=True).stderr
    )
    assert not (tmp_path / "run").exists()


def test_ctrl_c_leaves_nothing_behind_and_the_run_resumes(training, tmp_path):
    def shared_memory():
        """Semaphores come and go with the tests beside this one."""
        return {path for path in Path("/dev/shm").glob("*") if not path.name.startswith("sem.")}

    arguments, before = [*training, "--out", tmp_path / "run"], shared_memory()
    for moment in ("epoch 3:", "expected frame accuracy"):
        command = [*COMMAND, *map(str, arguments)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as run:
            told = ""
            while moment not in told:
                told += (line := run.stderr.readline())
                assert line, told
            workers = psutil.Process(run.pid).children(recursive=True)
            os.killpg(run.pid, signal.SIGINT)
            assert "Traceback" not in run.stderr.read()
        assert run.returncode == 130 and len(workers) == 2
        assert not any(worker.is_running() for worker in workers)
        assert shared_memory() == before and not list(tmp_path.rglob("*.partial"))
    assert "resuming" in told and "epoch 1:" not in told
    assert json.loads(hubbub(*arguments).stdout)["wer"] < 40


def test_a_run_stopped_within_epochs_and_passes_ends_the_same(
    training, trained, tmp_path, monkeypatch
):
    class Stop(Exception):
        pass

    def train(run):
        corpus = training[2].parent
        given = ["ce.epochs=2", "sequence.passes=1", "sequence.buffer=4000"]
        terms = {"lexicon": corpus / "lexicon.txt", "config": corpus / "quick.yaml", "workers": 1}
        given.append("faults.checkpoint_seconds=0")
        asr.train(
            corpus / "train",
            run,
            dev=corpus / "dev",
            overrides=given,
            device="cpu",
            redo=True,
            **terms,
        )

    def save_and_stop(checkpoints, arrays, notes, save=Checkpoints.save):
        save(checkpoints, arrays, notes)
        place = notes["own"].get("place", {})
        moment = notes["epochs"], place.get("seen"), len(place.get("done", ""))
        if (moment[1] == 5 * 1024 or moment[2] == 3) and moment not in stops:
            stops.add(moment)
            raise Stop

    stops = set()
    whole, broken = (shutil.copytree(trained, tmp_path / name) for name in ("whole", "broken"))
    train(whole)
    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    for _ in range(3):
        with pytest.raises(Stop):
            train(broken)
    train(broken)
    assert same_weights(*(run / "stages/sequence/pass-1.safetensors" for run in (whole, broken)))


@pytest.mark.parametrize(("speakers", "whole"), [(20, True), (3, False), (1, False)])
def test_speakers_are_held_out_unless_they_are_few(speakers, whole):
    examples = [Example(str(n), str(n % speakers), ("x",), 100) for n in range(200)]
    train, dev = hold_out(examples, 0.1, 10**6)
    assert sorted(train + dev, key=lambda example: int(example.key)) == examples
    assert 18 <= len(dev) <= 20
    assert {e.speaker for e in train}.isdisjoint(e.speaker for e in dev) == whole
