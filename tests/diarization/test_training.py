"""Whole runs of a tiny network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

from hubbub import HubbubError, diarization
from hubbub.diarization.data.example import Example
from hubbub.diarization.jobs import SondJob
from hubbub.diarization.model import Model
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.rendering import Work
from hubbub.diarization.trainer import StageTrainer
from hubbub.training.job import ReplicaSpec
from support.sond import TINY, tiny, write_streams

LONGER = (
    "speakers.batches=60", "speakers.rate=0.01", "frozen.batches=20", "joint.epochs=2",
    "joint.batches=70", "joint.rate=0.01", "selection.keep=1",
)  # fmt: skip


def train(data, out, *overrides, **options):
    return diarization.train(data, out, config=TINY, overrides=overrides, device="cpu", **options)


def state(path, part="sond"):
    return getattr(Model.load(path), part).state_dict()


def changed(first, second):
    weights = (name for name in first if first[name].is_floating_point())
    return {name for name in weights if not torch.equal(first[name], second[name])}


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def staged(speakers, meetings, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    return run, train([speakers, meetings], run, *LONGER, dev=[speakers, meetings])


@pytest.fixture
def streams(tmp_path):
    files = write_streams(tmp_path / "streams", [64, 64, 70, 99, 120, 41], 24, 12)
    named = [
        f"data.{part}.{name}={path}" for name, path in files.items() for part in ("train", "dev")
    ]
    return [*named, "tuning.batch_size=2", "tuning.decay=root"]


def test_the_staged_recipe_learns(staged):
    run, summary = staged
    stages = summary["stages"]
    assert list(stages) == ["speakers", "frozen", "joint", "tuning"]
    assert stages["speakers"]["eer"] < 15
    assert stages["joint"]["der"] < 30
    assert stages["tuning"]["der_before"] < 50
    assert summary["der"] == stages["tuning"]["der"]
    speakers, frozen, joint = (run / "stages" / name for name in list(stages)[:3])
    assert not changed(state(speakers, "embedder"), state(speakers))
    assert {name.partition(".")[0] for name in changed(state(speakers), state(frozen))} == {
        "cd_scorer",
        "decoder",
    }
    assert "encoder.pre_conv.weight" in changed(state(frozen), state(joint))
    assert not changed(state(speakers, "embedder"), state(run, "embedder"))


def test_tensorboard_has_the_curves(staged):
    (file,) = (staged[0] / "tensorboard/joint").iterdir()
    content, points = file.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        points += [value.simple_value for value in event.summary.value if value.tag == "dev/der"]
    assert points == pytest.approx(
        [m["dev_der"] for m in metrics(staged[0]) if m["stage"] == "joint"]
    )


def test_a_moved_run_is_done_and_changes_are_noticed(staged, speakers, meetings, tmp_path):
    run, data = shutil.copytree(staged[0], tmp_path / "moved"), [speakers, meetings]
    assert train(data, run, *LONGER, dev=data)["stages"] == staged[1]["stages"]
    assert metrics(run) == metrics(staged[0])
    with pytest.raises(HubbubError, match=r"tuning\.rate changed .* from 'tuning' on"):
        train(data, run, *LONGER, "tuning.rate=0.1", dev=data)
    assert not changed(state(run), state(staged[0]))


def test_init_takes_the_sizes_and_only_tunes(staged, meetings, tmp_path):
    overrides = "tuning.epochs=1", "optimiser.frozen=[encoder, decoder.conv1d.bias]"
    summary = diarization.train(meetings, tmp_path, init=staged[0], overrides=overrides, workers=1)
    assert list(summary["stages"]) == ["tuning"]
    with pytest.raises(HubbubError, match="would replace"):
        diarization.train(meetings, tmp_path, init=tmp_path, redo=True)
    moved = changed(state(staged[0]), state(tmp_path))
    assert "decoder.conv1d.weight" in moved
    assert not any(
        name.startswith(("encoder", "normalize", "decoder.conv1d.bias")) for name in moved
    )
    assert not changed(state(staged[0], "embedder"), state(tmp_path, "embedder"))


def test_recordings_alone_go_through_all_stages(meetings, tmp_path):
    assert list(train(meetings, tmp_path)["stages"]) == ["speakers", "frozen", "joint", "tuning"]


def test_a_resumed_or_extended_run_ends_as_one_that_was_not(streams, tmp_path, monkeypatch):
    settings = (
        *streams,
        "tuning.batches=2",
        "network.scorer.dropout=0.1",
        "spec_augment.time_masks=1",
    )
    train((), tmp_path / "whole", *settings, "tuning.epochs=4")
    with monkeypatch.context() as patch:
        patch.setattr(StageTrainer, "_tell", lambda *_: pytest.exit("interrupted"))
        with pytest.raises(pytest.exit.Exception):
            train((), tmp_path / "cut", *settings, "tuning.epochs=2")
    train((), tmp_path / "cut", *settings, "tuning.epochs=2")
    train((), tmp_path / "cut", *settings, "tuning.epochs=4", "loaders=1")
    assert [line["epoch"] for line in metrics(tmp_path / "cut")] == [1, 2, 3, 4]
    assert not changed(state(tmp_path / "whole"), state(tmp_path / "cut"))


def test_the_model_is_the_mean_of_the_best_epochs(streams, tmp_path):
    more = "tuning.epochs=5", "selection.by=acc", "selection.keep=3", "selection.average_every=5"
    summary = train((), tmp_path / "run", *streams, *more, "tuning.rate=0.02")
    best = sorted(
        m["epoch"] for m in sorted(metrics(tmp_path / "run"), key=lambda m: -m["dev_acc"])[:3]
    )
    assert summary["stages"]["tuning"]["averaged"] == best
    files = sorted((tmp_path / "run/stages/tuning").glob("epoch-*"))
    assert [file.stem for file in files] == [f"epoch-{epoch}" for epoch in best]
    states, final = list(map(state, files)), state(tmp_path / "run")
    for name in ("decoder.conv1d.weight", "encoder.pre_conv_bn.running_var"):
        torch.testing.assert_close(final[name], sum(each[name] for each in states) / 3)
    assert not changed(final, state(files[0].with_name("average-5.safetensors")))


def test_patience_and_a_warm_up_that_outlasts_the_run(streams, tmp_path, monkeypatch, caplog):
    losses = iter([3, 1, 2, 2, 0, 0])
    scores = SondJob.scores
    monkeypatch.setattr(SondJob, "scores", lambda *terms: scores(*terms) | {"loss": next(losses)})
    more = "tuning.epochs=9", "selection.patience=2", "tuning.warmup=1000"
    assert train((), tmp_path / "run", *streams, *more)["stages"]["tuning"]["epochs"] == 4
    assert "the warm-up of 1000 steps outlasts the stage's 27" in caplog.text
    assert metrics(tmp_path / "run")[0]["rate"] == pytest.approx(tiny().tuning.rate * 3 / 1000)


def test_accumulated_batches_give_the_gradient_of_one_large_batch():
    rng = np.random.default_rng(0)
    settings = tiny("profiles.shuffle=false", "profiles.disturb=0", "profiles.split=0")
    arrays = [
        (rng.standard_normal((64, 24), np.float32), rng.standard_normal((2, 12), np.float32))
        for _ in range(4)
    ]
    examples = [Example(*pair, rng.random((8, 2)) < 0.5) for pair in arrays]
    job = SondJob(Sond(settings.network, 24), settings, settings.tuning, ["encoder"])
    stepper, found = job.start(ReplicaSpec(0, "cpu", 0)), []
    for batches in ([examples], [examples[:2], examples[2:]]):
        (step,) = job.batches(Work(batches, 0))
        found.append((stepper.differentiate(job.loss(step)), job.module.decoder.conv1d.weight.grad))
    torch.testing.assert_close(*found)


def test_steps_that_are_not_finite_are_skipped_and_counted(streams, tmp_path, monkeypatch, caplog):
    factors, loss = iter([1, np.nan, 1, np.nan, np.nan, np.nan]), SondJob._loss
    monkeypatch.setattr(SondJob, "_loss", lambda *terms: loss(*terms) * next(factors))
    with pytest.raises(
        HubbubError, match=r"in epoch 2 training stopped being finite: lower tuning\.rate"
    ):
        train((), tmp_path / "run", *streams)
    assert "1 of 3 steps were not finite" in caplog.text


@pytest.mark.parametrize("sync", ["gossip", "allreduce"])
def test_several_workers(staged, speakers, tmp_path, sync):
    more = (
        "speakers.epochs=0",
        "frozen.epochs=0",
        "joint.epochs=2",
        "joint.batches=60",
        "joint.rate=0.01",
    )
    init = staged[0] / "stages/speakers"
    summary = train(
        speakers, tmp_path, *more, "selection.keep=1", dev=speakers, init=init, workers=2, sync=sync
    )
    assert (summary["workers"], summary["sync"]) == (2, sync)
    assert summary["der"] < 45
    assert sum(line["steps"] for line in metrics(tmp_path)) == 120
    assert (sum(line["exchanges"] for line in metrics(tmp_path)) > 0) == (sync == "gossip")


def test_parts_of_checkpoints(staged, streams, tmp_path):
    weights, path = state(staged[0]), tmp_path / "sv.pb"
    theirs = {f"net.{name}": value for name, value in weights.items()}
    torch.save({"model": theirs | {"net.encoder.head": torch.ones(2)}}, path)
    settings = *streams, "optimiser.frozen=[encoder]"
    with pytest.raises(HubbubError, match=r"encoder\.head cannot be placed"):
        train((), tmp_path / "run", *settings, f"start.weights=['{path}:net.encoder:encoder']")
    train(
        (),
        tmp_path / "run",
        *settings,
        f"start.weights=['{path}:net.encoder:encoder:net.encoder.head']",
    )
    assert not any(name.startswith("encoder") for name in changed(weights, state(tmp_path / "run")))


def test_a_speaker_model_of_funasrs_makes_the_profiles(staged, meetings, tmp_path):
    weights, path = state(staged[0], "embedder"), tmp_path / "sv.pb"
    theirs = {n.replace("encoder.resnet1", "decoder.resnet1"): t for n, t in weights.items()}
    torch.save(theirs | {"decoder.output_dense.weight": torch.ones(9, 12)}, path)
    alone = "speakers.epochs=0", "frozen.epochs=0", "joint.epochs=0", f"start.embedder={path}"
    train(meetings, tmp_path / "run", *alone)
    assert not changed(weights, state(tmp_path / "run", "embedder"))
    torch.save({name: value for name, value in theirs.items() if "decoder" not in name}, path)
    with pytest.raises(HubbubError, match=r"lacks encoder\.resnet1_dense"):
        train(meetings, tmp_path / "other", *alone)


def test_no_pickled_code_runs(meetings, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"weight": Touch()}, tmp_path / "model.pth")
    with pytest.raises(HubbubError, match="no other object is unpickled"):
        train(meetings, tmp_path / "run", init=tmp_path / "model.pth")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model.pth"]


def test_statistics_from_a_file(streams, tmp_path):
    np.savez(tmp_path / "stats.npz", count=10, sum=np.full(24, 20.0), sum_square=np.full(24, 130.0))
    train((), tmp_path / "run", *streams, f"data.statistics={tmp_path / 'stats.npz'}")
    found = state(tmp_path / "run")
    assert (found["normalize.mean"].unique().item(), found["normalize.std"].unique().item()) == (
        2,
        3,
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimiser.frozen=[encodr]", "no 'encodr' to freeze: begin with one of encoder, "),
        ("tuning.epochs=0", "no stage"),
        ("data.train.labels=''", "all three"),
    ],
)
def test_settings_that_cannot_work(streams, tmp_path, override, message):
    with pytest.raises(HubbubError, match=message):
        train((), tmp_path / "run", *streams, override)
