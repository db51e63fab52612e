"""The recipe on Whisper's smallest encoder, for a moment, and going on from CTC models."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
from safetensors.numpy import load_file

from hubbub import HubbubError, asr
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.demos import corpus as synthetic
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.features.distortion import without_speech
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.formats.corpus import read_corpus
from hubbub.formats.lexicon import read_lexicon
from hubbub.scoring import word_errors
from support.commands import COMMAND, hubbub, killed_at
from support.encoders import save_ctc_model

WHISPER = "openai/whisper-tiny"
QUICK = ["network.width=96", "network.layers=2", "ce.minibatch=400", "encoder.copies=1"]


def sets(*changes):
    return [f"--set={change}" for change in (*QUICK, *changes)]


@pytest.fixture(scope="module")
def whisper(data, corpus, tmp_path_factory):
    """A run on letters that was killed within CTC and within sMBR, and what each command said."""
    run = tmp_path_factory.mktemp("whisper") / "run"
    arguments = [
        *("asr", "train", corpus / "train", "--dev", corpus / "dev", "--encoder", WHISPER),
        *("--out", run, "--workers", 1, "--device", "cpu"),
        *sets("ce.epochs=14", "sequence.passes=1"),
    ]
    checkpoints = (
        run / f"stages/{s}/previous-midway-checkpoint.safetensors" for s in ("ctc", "sequence")
    )
    return run, [
        *(killed_at(path, *arguments, "--set=faults.checkpoint_seconds=0") for path in checkpoints),
        hubbub(*arguments).stderr,
    ]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    synthetic.write_corpus(folder, ["m7"], 14, np.random.default_rng(1), rate=8000)
    return folder


def texts(model, corpus):
    return {each.id: each.text for each in asr.transcribe(model, corpus, workers=1)}


def test_it_trains_by_ctc_and_smbr_and_resumes(whisper):
    run, (first, second, third) = whisper
    assert "the encoder's cache stays within 20 GiB" in first and "resuming" not in first
    assert "distortion: already done" in second and "resuming where" in second
    assert "ctc: already done" in third and "resuming where" in third
    summary = json.loads((run / "summary.json").read_text())
    assert summary["first_criterion"] == "CTC" and max(summary["wer"], summary["ce"]["wer"]) < 15
    (only,) = summary["sequence"]["passes"]
    assert only["frames"] == pytest.approx(summary["train_hours"] * 180_000, rel=0.05)


def test_the_model_stands_alone_and_decodes_as_training_reported(whisper, corpus, tmp_path):
    model = shutil.copytree(whisper[0] / "ce", tmp_path / "model")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    command = [*COMMAND, "asr", "transcribe", model, corpus / "dev"]
    (tmp_path / "found").write_bytes(subprocess.check_output(command, env=offline))
    reported = json.loads((whisper[0] / "summary.json").read_text())["ce"]["wer"]
    assert word_errors(corpus / "dev", tmp_path / "found").wer == pytest.approx(reported, abs=1)


def test_silence_and_noise_give_no_words_and_long_audio_gives_its_own(whisper, corpus):
    recognizer, rng = asr.Recognizer(whisper[0]), np.random.default_rng(7)
    quiet = [np.zeros(n) for n in (0, 100, 16000, 16000 * 40)]
    for samples in quiet + [without_speech(16000, rng) / 32768 for _ in range(6)]:
        assert recognizer.transcribe(samples, 16000) == ""
    parts = read_corpus(corpus / "dev")
    clips = [np.pad(soundfile.read(part.audio)[0], (0, 8000)) for part in parts]
    found = recognizer.words(soxr.resample(np.concatenate(clips), 8000, 44100), 44100)
    ends = np.cumsum(list(map(len, clips))) / 8000
    heard = {
        p.key: [w.text for w in found if np.searchsorted(ends, w.end) == n]
        for n, p in enumerate(parts)
    }
    assert ends[-1] > 40 and word_errors(corpus / "dev", heard).wer < 20


def test_its_onnx_gives_its_scores(whisper, corpus, tmp_path):
    asr.export(whisper[0], "onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    model = Decoder.load(whisper[0]).model
    for part in read_corpus(corpus / "dev")[:3]:
        samples = soxr.resample(soundfile.read(part.audio, dtype="float32")[0], 8000, 16000)
        ours = model.scores(model.front_end.on("cpu", "float32")(32768 * samples))
        ours += model.log_priors
        ours -= np.logaddexp.reduce(ours, axis=1, keepdims=True)
        np.testing.assert_allclose(session.run(None, {"samples": samples})[0], ours, atol=0.05)


def test_going_on_adds_letters_and_keeps_the_old_words(whisper, corpus, few, tmp_path):
    """The new speaker's language writes e as ε, in every other sentence."""
    shutil.copytree(few, tmp_path / "few")
    said = {key: " ".join(words) for key, words in read_transcripts(few / "text").items()}
    lines = (
        f"{k} {t.replace('e', 'ε') if n % 2 else t}\n" for n, (k, t) in enumerate(said.items())
    )
    (tmp_path / "few/text").write_text("".join(lines))
    changes = ["ce.epochs=4", "encoder.copies=0", "sequence.passes=0"]
    summary = asr.train(
        tmp_path / "few",
        tmp_path / "run",
        init=whisper[0],
        overrides=changes,
        workers=1,
        device="cpu",
    )
    old, new = (Decoder.load(run) for run in (whisper[0], tmp_path / "run"))
    assert new.model.system.phones.bases == (*old.model.system.phones.bases, "ε")
    assert (
        set(new.graph.words) > set(old.graph.words) and summary["ce"]["lm_weights"]["--init"] >= 0.2
    )
    found = {k: t.replace("ε", "e") for k, t in texts(tmp_path / "run", corpus / "dev").items()}
    assert word_errors(corpus / "dev", found).wer < 20


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_hubs_ctc_model_is_fine_tuned_with_the_trainer_scoring(few, tmp_path, device):
    """The model is random, and so can only be seen to learn its training audio."""
    save_ctc_model(tmp_path / "hub", "wavlm-large")
    changes = [
        "precision=float32",
        *QUICK,
        "ce.epochs=8",
        "encoder.tuned=1",
        "sequence.passes=1",
        "sequence.scoring=device",
        "sequence.least_gradient=0",
        "lattices.lattice_beam=11",  # so that many frames are contested
    ]
    changes += ["lattices.max_active=200", "decoding.max_active=200"]
    run, options = tmp_path / "run", {"overrides": changes, "workers": 1, "device": device}
    summary = asr.train(few, run, dev=few, init=tmp_path / "hub", **options)
    losses = [
        json.loads(line).get("dev_loss")
        for line in (run / "metrics.jsonl").read_text().splitlines()
    ]
    assert losses[7] < 0.8 * losses[0] and summary["ce"]["open_vocabulary"]
    (on_device,) = summary["sequence"]["passes"]
    assert on_device["kept"] > 0.1
    theirs = load_file(tmp_path / "hub/model.safetensors")
    ours = load_file(run / "model/acoustic.safetensors")
    name = "feed_forward.output_dense.weight"
    np.testing.assert_array_equal(
        ours[f"front_end.above.layers.1.{name}"], theirs[f"wavlm.encoder.layers.1.{name}"]
    )
    change = ours[f"network.upper.layers.0.{name}"] - theirs[f"wavlm.encoder.layers.2.{name}"]
    assert 0 < np.abs(change).max() < 0.05
    changes.append("sequence.scoring=workers")
    summary = asr.train(few, run, dev=few, init=tmp_path / "hub", redo=True, **options)
    (in_workers,) = summary["sequence"]["passes"]
    for key in ("train_accuracy", "dev_accuracy", "lattice_depth"):
        assert on_device[key] == pytest.approx(in_workers[key], rel=0.02)


def test_bf16_learns_as_float32_does(few, tmp_path):
    save_ctc_model(tmp_path / "hub", "xls-r")
    changes = ["network.width=16", "encoder.tuned=1", "encoder.copies=0", "ce.epochs=3"]
    changes += ["sequence.passes=1", "lattices.max_active=99", "decoding.vocabulary=closed"]
    exact, rough = (
        asr.train(
            few, tmp_path / precision, encoder=tmp_path / "hub", workers=1, device="cpu",
            overrides=[*changes, "ce.minibatch=400", f"precision={precision}"],
        )["ce"]["dev_loss"]
        for precision in ("float32", "bf16")
    )  # fmt: skip
    assert exact != rough == pytest.approx(exact, rel=0.1)


def test_a_lexicons_phones_are_learnt_and_its_variants_counted(corpus, few, tmp_path, monkeypatch):
    monkeypatch.setattr("hubbub.asr.recipe.LITTLE_HOURS", 0)
    save_ctc_model(tmp_path / "hub", "xls-r")
    said, lexicon = read_transcripts(few / "text"), read_lexicon(corpus / "lexicon.txt")
    word = next(iter(said.values()))[0]
    (real,) = lexicon[word]
    wrong = f"{word} {' '.join(2 * real)}\n"
    (tmp_path / "lexicon.txt").write_text((corpus / "lexicon.txt").read_text() + wrong)
    changes = ["network.width=48", "encoder.copies=0", "ce.epochs=40", "ce.minibatch=300"]
    changes += ["ce.dropout=0", "ce.rate=0.01", "sequence.passes=0", "precision=float32"]
    summary = asr.train(
        few, tmp_path / "run", dev=few, lexicon=tmp_path / "lexicon.txt", encoder=tmp_path / "hub",
        overrides=changes, workers=1, device="cpu",
    )  # fmt: skip
    counts = Dictionary.load(tmp_path / "run/model").pronunciation_stats.said
    assert [len(phones) for own, phones in counts if own == word] == [len(real)]
    assert summary["wer"] < 20


def test_an_mlp_learns_a_new_letter_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).parents[1] / "stored/asr-1.tar.xz") as archive:
        archive.extractall(filter="data")
    for path in Path("corpus").glob("**/*.txt"):
        path.write_text(path.read_text().replace("g", "ж"))
    changes = ["ce.epochs=10", "sequence.passes=0"]
    asr.train("corpus", "new", init="run", overrides=changes, workers=1, device="cpu")
    old, new = (Decoder.load(Path(run)).model.system for run in ("run", "new"))
    assert new.phones.bases == (*old.phones.bases, "ж") and new.pdfs == old.pdfs + 3
    assert "taжs" in " ".join(texts("new", "corpus").values())


def test_a_stored_model_hears_what_it_did(tmp_path, monkeypatch):
    """It is on a tiny random encoder, which knows only its training audio."""
    monkeypatch.chdir(tmp_path)
    for name in ("asr-1", "asr-encoder-2"):
        with tarfile.open(Path(__file__).parents[1] / f"stored/{name}.tar.xz") as archive:
            archive.extractall(filter="data")
    answers = json.loads(Path("on-encoder/answers.json").read_text())
    assert (
        all(answers.values())
        and word_errors(answers, texts("on-encoder", "corpus"), characters=True).wer < 10
    )
    with pytest.raises(HubbubError, match=r"cannot stream.*--teacher"):
        asr.Stream(asr.Recognizer("on-encoder"), 16000)


def test_it_trains_on_replicas(whisper, corpus, tmp_path):
    run = shutil.copytree(whisper[0], tmp_path / "run")
    summary = asr.train(
        corpus / "train", run, dev=corpus / "dev", config=run / "config.yaml", sync="gossip",
        overrides=["sequence.passes=0", "ce.epochs=8"], workers=2, device="cpu", redo=True,
    )  # fmt: skip
    assert summary["ce"]["replica_distance"] > 0 and summary["wer"] < 30


def test_the_cache_is_as_check_says_and_keeps_its_budget(whisper, corpus, tmp_path):
    options = {"encoder": WHISPER, "dev": corpus / "dev"}
    found = asr.check(corpus / "train", overrides=QUICK, **options)
    used = sum(
        f.stat().st_size
        for n in ("features", "distortion")
        for f in (whisper[0] / "stages" / n).iterdir()
    )
    assert used / 2**30 < found["estimate"]["disk_gib"] < 3 * used / 2**30
    for changes, message in (
        (["encoder.cache_gib=0.01"], r"take 0\.0\d+ GiB, and encoder.cache_gib is 0.01: raise"),
        (["encoder.layers=[2,9]"], "which has 4: give 1 to 4"),
        (["encoder.tuned=5"], "encoder.tuned is too many"),
        (["network.kind=mlp"], "leave that setting out"),
        (["features.sample_rate=8000"], "takes audio at 16000 Hz"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.train(corpus / "train", tmp_path / "run", overrides=changes, **options)
    with pytest.raises(HubbubError, match="leave out --encoder"):
        asr.train(corpus / "train", tmp_path / "run", init=whisper[0], **options)
    assert not (tmp_path / "run").exists()
