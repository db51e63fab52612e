import json
import shutil
import subprocess
import sys
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile
import soxr

from hubbub import HubbubError, asr
from hubbub.asr.models import front_ends
from hubbub.asr.models.front_ends import FbankStream
from hubbub.features.fbank import fbank
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.formats.corpus import read_corpus
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.scoring import word_errors
from support.commands import hubbub


@pytest.fixture(scope="module")
def heard(trained, corpus):
    return {found.id: found.text for found in asr.transcribe(trained, corpus / "dev")}


@pytest.mark.parametrize(("folder", "part"), [(".", "dev"), ("ce", "ce")])
def test_the_commands_reproduce_the_runs_dev_errors(trained, corpus, tmp_path, folder, part):
    hubbub("asr", "transcribe", trained / folder, corpus / "dev", "--out", tmp_path / "heard")
    scored = json.loads(hubbub("score", "wer", corpus / "dev", tmp_path / "heard", "--json").stdout)
    assert scored.items() <= json.loads((trained / "summary.json").read_text())[part].items()


def test_a_lone_file_and_samples_in_memory_give_what_the_corpus_does(trained, corpus, heard):
    recognizer = asr.Recognizer(trained)
    for key, text in heard.items():
        path = corpus / "dev" / "audio" / f"{key}.wav"
        assert [found.text for found in asr.transcribe(trained, path)] == [text]
        assert recognizer.transcribe(*soundfile.read(path)) == text
        assert recognizer.transcribe(*soundfile.read(path, dtype="int16")) == text


def test_workers_change_neither_the_words_nor_their_order(trained, corpus):
    alone, together = (list(asr.transcribe(trained, corpus / "train", workers=n)) for n in (1, 3))
    assert word_errors(*({t.id: t.text for t in each} for each in (alone, together))).wer < 0.5
    assert [found.id for found in together] == sorted(read_transcripts(corpus / "train/text"))


def test_stereo_at_another_rate_is_heard_alike(trained, corpus, heard, tmp_path):
    for path in (corpus / "dev/audio").iterdir():
        samples = soxr.resample(soundfile.read(path)[0], 8000, 44100)
        soundfile.write(tmp_path / f"{path.stem}.flac", np.stack([samples, samples], 1), 44100)
    found = json.loads(hubbub("asr", "transcribe", trained, tmp_path, "--format", "json").stdout)
    assert word_errors(heard, {entry["id"]: entry["text"] for entry in found}).wer < 10


def test_long_audio_is_cut_without_losing_its_words(trained, corpus):
    said = read_transcripts(corpus / "train/text")
    keys = list(said)[:48]
    samples = np.concatenate([soundfile.read(corpus / f"train/audio/{k}.wav")[0] for k in keys])
    assert len(samples) > 90 * 8000
    text = asr.Recognizer(trained).transcribe(samples, 8000)
    assert word_errors({"a": [word for key in keys for word in said[key]]}, {"a": text}).wer < 40


@pytest.mark.parametrize("length", [0, 50, 250, 16000])
def test_silence_of_any_length_is_no_error(trained, length):
    assert len(asr.Recognizer(trained).transcribe(np.zeros(length), 8000).split()) <= 2


def test_an_unreadable_file_fails_the_command_but_not_the_others(trained, corpus, heard, tmp_path):
    (tmp_path / "bad.wav").write_bytes(b"junk")
    inputs = tmp_path / "bad.wav", corpus / "dev/audio/f4-00.wav"
    done = hubbub("asr", "transcribe", trained, *inputs, fails=True)
    assert done.stdout == f"f4-00 {heard['f4-00']}\n" and "bad.wav" in done.stderr
    assert len(hubbub("asr", "transcribe", trained, inputs[0], fails=True).stderr.splitlines()) == 1


@pytest.mark.parametrize("name", ["model.json", "acoustic.safetensors", "graph.safetensors"])
def test_a_damaged_model_is_named(trained, tmp_path, name):
    path = shutil.copytree(trained / "model", tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(HubbubError, match=f"{name} is missing or damaged"):
        asr.Recognizer(tmp_path / "model")


def test_neither_help_nor_transcribing_imports_torch(trained, corpus):
    for arguments in (["--help"], ["asr", "transcribe", trained, corpus / "dev/audio/f4-00.wav"]):
        command = [sys.executable, "-X", "importtime", "-m", "hubbub", *map(str, arguments)]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "hubbub.cli.main" in imports and " torch" not in imports


def test_commands_in_wav_scp_run_only_when_allowed(trained, corpus, heard, tmp_path):
    first = read_corpus(corpus / "dev")[0]
    (tmp_path / "wav.scp").write_text(f"{first.key} cat {first.audio} |\n")
    command = "asr", "transcribe", trained, tmp_path
    assert "--allow-pipes" in hubbub(*command, fails=True).stderr
    assert hubbub(*command, "--allow-pipes").stdout.strip() == f"{first.key} {heard[first.key]}"


def test_times_follow_a_frame_shift_that_is_not_ten_milliseconds(trained, corpus, tmp_path):
    """At 8099 Hz the shift is 80 samples, as at 8000, so a second has 101.2 frames."""
    model = shutil.copytree(trained / "model", tmp_path / "model")
    arrays, header = load_arrays(model / "acoustic.safetensors", "hubbub-acoustic-model", 1)
    save_arrays(model / "acoustic.safetensors", arrays, header | {"sample_rate": 8099})
    (tmp_path / "long").mkdir()
    texts = read_transcripts(corpus / "dev/text")
    clips = [soundfile.read(corpus / f"dev/audio/{key}.wav")[0] for key in texts]
    soundfile.write(audio := tmp_path / "long/all.wav", np.concatenate(2 * clips), 8000)
    audio.with_suffix(".txt").write_text(" ".join(2 * [" ".join(own) for own in texts.values()]))
    for find in (asr.align, asr.transcribe):
        (ours,), (truth,) = (find(each, audio) for each in (model, trained))
        assert truth.words[-1].end > 60
        # Not the last word alone, which the two may hear differently.
        same = SequenceMatcher(None, *(each.text.split() for each in (ours, truth)), False)
        runs = [run for run in same.get_matching_blocks() if run.size]
        late = [
            ours.words[run.a + n].end - truth.words[run.b + n].end
            for run in runs
            for n in range(run.size)
        ]
        assert abs(np.median(late[-30:])) < 0.1


@pytest.mark.parametrize("rate", [8000, 11025])
def test_a_front_end_gives_the_same_features_however_its_audio_is_cut(rate, monkeypatch):
    monkeypatch.setattr(front_ends, "_PART", 128)
    monkeypatch.setattr(front_ends, "_dither", front_ends._dither.__wrapped__)
    rng, front_end = np.random.default_rng(0), front_ends.Fbank(rate, 23)
    samples = rng.normal(0, 3000, 5 * rate).astype("f4")
    blocks = np.split(samples, np.sort(rng.integers(len(samples), size=60)))
    np.testing.assert_allclose(
        np.vstack([*map(FbankStream(front_end), blocks)]), front_end(samples), atol=1e-4
    )
    np.testing.assert_allclose(front_end(samples), fbank(samples, rate, 23), atol=0.02)
    assert front_end(samples[:0]).shape == (0, 23)
