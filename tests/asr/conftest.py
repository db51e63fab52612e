import json

import numpy as np
import pytest
import soundfile

from hubbub.asr.demos import corpus as synthetic
from hubbub.formats.corpus import read_corpus
from support.commands import hubbub

QUICK = """
network: {layers: 2, width: 128}
ce: {epochs: 8, minibatch: 1024, realignments: 1}
sequence: {passes: 2}
"""


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Five minutes of synthetic speech at 8 kHz, with settings that train on it quickly."""
    folder, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    voices = ["m1", "m2", "m3", "m4", "m5", "m6", "f1", "f2", "f3"]
    synthetic.write_corpus(folder / "train", voices, 16, rng, rate=8000)
    synthetic.write_corpus(folder / "dev", ["m7", "f4"], 10, rng, rate=8000)
    synthetic.write_pronunciations(folder / "lexicon.txt")
    (folder / "quick.yaml").write_text(QUICK)
    return folder


@pytest.fixture(scope="session")
def training(corpus):
    """The arguments that train on it."""
    return [
        *("asr", "train", corpus / "train", "--dev", corpus / "dev", "--json", "--workers", 2),
        *("--device", "cpu"),
        *("--lexicon", corpus / "lexicon.txt", "--config", corpus / "quick.yaml"),
    ]


@pytest.fixture(scope="session")
def trained(training, tmp_path_factory):
    """A finished run, moved from where it was trained."""
    folder = tmp_path_factory.mktemp("runs")
    summary = json.loads(hubbub(*training, "--out", folder / "first").stdout)
    assert summary == json.loads((folder / "first/summary.json").read_text())
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def tdnnf(corpus, trained, tmp_path_factory):
    """A run on half of the corpus, and on the rest as one recording that the MLP labels."""
    folder, parts = tmp_path_factory.mktemp("tdnnf"), read_corpus(corpus / "train")
    rows = ({"audio": str(u.audio), "text": " ".join(u.words)} for u in parts[:72])
    (folder / "half.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rest = np.concatenate([soundfile.read(u.audio)[0] for u in parts[72:]])
    soundfile.write(folder / "rest.flac", rest, 8000)
    noise = np.random.default_rng(0).normal(0, 0.1, 4000)
    soundfile.write(folder / "hiss.wav", noise, 8000)
    soundfile.write(folder / "room.wav", noise * np.exp(-np.arange(4000) / 100), 8000)
    quick = "network.layers=3 network.width=128 ce.epochs=12 ce.realignments=1 ce.minibatch=1200"
    hubbub(
        *("asr", "train", folder / "half.jsonl", "--dev", corpus / "dev", "--network", "tdnnf"),
        *("--teacher", trained, "--untranscribed", folder / "rest.flac", "--out", folder / "run"),
        *("--rooms", folder / "room.wav", "--noises", folder / "hiss.wav", "--workers=1"),
        *("--lexicon", corpus / "lexicon.txt", "--device=cpu", "--set=sequence.passes=1"),
        *(f"--set={each}" for each in quick.split()),
    )
    return folder / "run"
