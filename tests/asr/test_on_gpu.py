"""Recognition on a GPU, simulated or real, and the distortions that it makes there."""

import json
import shutil

import numpy as np
import pytest

from hubbub.asr.data.device_distortion import DeviceDistorter
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.demos import corpus as synthetic
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.device_transform import splicing_on
from hubbub.features.augment import Augmentation
from hubbub.features.fbank import fbank
from hubbub.features.mixing import synthetic_noise, synthetic_room
from hubbub.features.surroundings import Acoustics, Surroundings
from hubbub.features.transform import InputTransform, without_running_mean
from hubbub.training.compute import Compute
from support.commands import hubbub
from support.encoders import save_ctc_model
from support.on_gpu import median, waiting


def utterances(lengths, rng, step=1):
    levels = [12 + 3 * np.sin(np.arange(n) / 9)[:, None] for n in lengths]
    feats = [(own + rng.standard_normal((len(own), 40))).astype("f4") for own in levels]
    return [(own, rng.integers(9, size=-(-len(own) // step))) for own in feats]


@pytest.mark.parametrize("step", [1, 3])
def test_a_pool_is_distorted_as_its_utterances_would_be(step):
    rng, mean = np.random.default_rng(0), np.linspace(8, 14, 40)
    given, distort = utterances([700, 1, 50, 13], rng, step), Distorter(Augmentation(noise=0), step)
    feats, labels = DeviceDistorter(distort, mean, Compute())(given, np.random.default_rng(1))

    class WithoutDraws:  # for whether there is noise, which a pool draws later
        __getattr__ = staticmethod(np.random.default_rng(1).__getattribute__)
        random = float

    expected = [distort(*each, WithoutDraws()) for each in given]
    centred = [without_running_mean(own, mean) for own, _ in expected]
    padded = [np.pad(own, [(0, -len(own) % step), (0, 0)], "edge") for own in centred]
    np.testing.assert_allclose(feats, np.concatenate(padded), atol=1e-4)
    assert [own.tolist() for own in labels] == [own.tolist() for _, own in expected]


@pytest.mark.parametrize("kind", ["steady", "room", "noise", "voice", "telephone"])
def test_a_pool_hears_each_kind_of_surroundings_as_utterances_do(kind):
    rng, kinds = np.random.default_rng(0), ("room", "noise", "voice", "telephone")
    given = utterances(300 * [90], rng)
    chances = Acoustics(**{f"{each}_chance": 0.8 * (each == kind) for each in kinds})
    rooms = [synthetic_room(1, 16000, rng)[0] for _ in range(3)]
    noises = np.array([fbank(100 * synthetic_noise(16000, rng), 16000, 40) for _ in range(2)])
    voices = np.array([feats for feats, _ in given[:5]])
    settings = Augmentation(
        tempo=0, warp=0, gain=0, colour=0, flutter=0, noise=0.8 * (kind == "steady")
    )
    distort = Distorter(
        settings, 1, None, Surroundings.of(chances, 16000, rooms, noises, voices, rng)
    )
    plain = np.array([feats for feats, _ in given])
    ours = DeviceDistorter(distort, None, Compute())(given, rng)[0].numpy().reshape(plain.shape)
    theirs = np.array([distort(*each, rng)[0] for each in given])
    # How much each band and each frame changes, and how much that varies.
    for axes in ((0, 1), (0, 2)):
        found, wanted = (np.abs(own - plain).mean(axes) for own in (ours, theirs))
        assert wanted.mean() > 0.1 and np.abs(found - wanted).mean() < 0.2 * wanted.mean()


@pytest.mark.parametrize("shape", [(), (3, (4, 2), 5), (2, None, 50)])
def test_rows_are_spliced_there_as_here(shape):
    rng, bounds = np.random.default_rng(0), np.array([0, 31, 32, 60])
    transform = InputTransform(np.array([-4, 0, 1]), *rng.standard_normal((2, 6), "f4"))
    batcher, feats = Batcher(transform, *shape), rng.standard_normal((60, 2), "f4")
    starts = rng.permutation(batcher.starts(bounds))
    ours, theirs = (
        b.rows(feats, bounds, starts) for b in (splicing_on(Compute(), batcher), batcher)
    )
    np.testing.assert_allclose(ours.inputs, theirs.inputs, atol=1e-5)


def retrained(training, trained, folder, *flags):
    run = shutil.copytree(trained, folder / "run")
    return json.loads(hubbub(*training, "--out", run, "--redo", *flags).stdout)


def test_cross_entropy_is_as_good_there_and_its_steps_do_not_wait(gpu, training, trained, tmp_path):
    changes = "--set=ce.dropout=0.11", "--set=sequence.passes=0"
    ours = retrained(training, trained, tmp_path, f"--device={gpu.name}", *changes)
    steps = gpu.steps() if gpu.simulated else []
    theirs = retrained(training, trained, tmp_path / "cpu", *changes)  # dropout costs 4% here
    assert ours["ce"]["dev_accuracy"] > 0.95 * theirs["ce"]["dev_accuracy"] and ours["wer"] < 40
    if gpu.simulated:
        assert sum(bool(step["waits"]) for step in steps) <= 8 < len(steps) / 10  # epochs' starts
        assert median(steps, "up") < 1024 * 40 and not median(steps, "down")
        assert median(steps, "replayed")


def test_smbr_that_is_scored_there_learns_what_a_cpu_does(gpu, training, trained, tmp_path):
    flags = "--workers=1", "--set=sequence.passes=1", "--set=sequence.least_gradient=0"
    flags += ("--set=sequence.dropout=0",)  # a GPU draws other masks
    scored_there = f"--device={gpu.name}", "--set=sequence.scoring=device"
    there, here = (
        retrained(training, trained, tmp_path / name, *flags, *more)["sequence"]
        for name, more in (("there", scored_there), ("here", ()))
    )
    if gpu.simulated:
        assert not any(step["waits"] for step in gpu.steps()[1:])
    gains = [own["passes"][0]["dev_accuracy"] - own["dev_accuracy_before"] for own in (there, here)]
    assert gains[0] == pytest.approx(gains[1], rel=0.2)


def test_replicas_there_are_a_team_apart_from_the_workers(gpu, training, trained, tmp_path):
    changes = "ce.epochs=1", "ce.minibatch=2048", "ce.distortions=2", "sequence.passes=0"
    flags = f"--device={gpu.name}:0,{gpu.name}:0", "--workers=1", *(f"--set={c}" for c in changes)
    assert retrained(training, trained, tmp_path, *flags)["ce"]["dev_accuracy"] > 0.1
    if gpu.simulated:
        assert len({step["process"] for step in gpu.steps()}) == 2


def test_a_tdnnf_trains_there(gpu, training, tmp_path):
    changes = (
        "network.width=64",
        "ce.epochs=2",
        "ce.minibatch=1200",
        "sequence.passes=1",
    )
    flags = (
        "--network=tdnnf",
        f"--device={gpu.name}",
        "--workers=1",
        *(f"--set={c}" for c in changes),
    )
    hubbub(*training, "--out", tmp_path, *flags)
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    first, second = (line["dev_loss"] for line in lines if "dev_loss" in line)
    assert second < first
    if gpu.simulated:
        steps = gpu.steps()
        assert sum(bool(step["waits"]) for step in steps) <= 3
        assert sum(step["replayed"] for step in steps) > 20


def test_an_encoder_is_fine_tuned_and_transcribes_there(gpu, tmp_path, monkeypatch):
    # Without bf16, as the simulated device: in so raw a model, rounding decides the letters.
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    save_ctc_model(tmp_path / "hub", "wavlm-large")
    changes = [
        "ce.minibatch=100", "encoder.copies=1", "ce.epochs=2", "encoder.tuned=1",
        "sequence.passes=1", "lattices.max_active=100", "decoding.max_active=100",
    ]  # fmt: skip
    few, run = tmp_path / "few", tmp_path / "run"
    synthetic.write_corpus(few, ["m7"], 6, np.random.default_rng(1), rate=8000)
    flags = "--dev", few, "--init", tmp_path / "hub", "--out", run, "--workers=1"
    hubbub("asr", "train", few, *flags, *(f"--set={c}" for c in changes))
    if gpu.simulated:
        assert waiting(gpu.steps()) < 0.5
    there, here = (
        hubbub("asr", "transcribe", run, few, "--workers=1", f"--device={device}").stdout
        for device in (gpu.name, "cpu")
    )
    assert np.mean(np.array(there.splitlines()) == here.splitlines()) > 0.8
