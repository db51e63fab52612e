"""The recipe from end to end. These take minutes."""

import json

from hubbub import asr
from hubbub.scoring import word_errors
from support.commands import hubbub
from support.real_vosk import vosk_words


def test_the_demo_transcribes_unseen_voices(tmp_path):
    summary = json.loads(hubbub("demo", "--out", tmp_path, "--json").stdout)
    assert summary["wer"] < 25
    shown = hubbub("demo", "--out", tmp_path).stdout
    assert "synthetic" in shown and summary["examples"][0]["said"] in shown
    assert f"WER after sMBR:  {summary['wer']:5.2f}%" in shown


def test_real_speech_is_recognized_better_than_by_kaldis_gaussians(data, tmp_path):
    an4 = data / "data" / "an4"
    given = {"dev": an4 / "dev", "lexicon": an4 / "lexicon.txt", "lm": an4 / "lm.arpa"}
    shortened = ["network.width=256", "ce.epochs=6", "ce.realignments=1", "sequence.passes=2"]
    summary = asr.train(an4 / "train", tmp_path, overrides=shortened, **given)
    heard = {found.id: found.text for found in asr.transcribe(tmp_path, an4 / "test")}
    assert word_errors(an4 / "test", heard).wer < 11.1
    asr.export(tmp_path, "vosk", tmp_path / "vosk")
    by_vosk = {
        key: " ".join(w["word"] for w in words)
        for key, words in vosk_words(tmp_path / "vosk", an4 / "test").items()
    }
    assert word_errors(an4 / "test", by_vosk).wer < word_errors(an4 / "test", heard).wer + 3
    sequence = summary["sequence"]
    assert max(p["dev_accuracy"] for p in sequence["passes"]) > sequence["dev_accuracy_before"]
