"""The refiner: its network, its targets, its decisions, and the stages that train and adapt."""

import json
import shutil
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from hubbub import HubbubError, diarization
from hubbub.diarization.adapting import sure_turns
from hubbub.diarization.model import Model
from hubbub.diarization.network.refiner import OF_A_FRAME, OF_A_SPEAKER, Refiner, RefinerShape
from hubbub.diarization.pipeline import refinement, segmenter
from hubbub.diarization.pipeline.first_pass import Grounds, SpeakerActivity
from hubbub.diarization.pipeline.refinement import Refined, refined
from hubbub.diarization.refining import targets
from hubbub.diarization.thresholds import Thresholds
from hubbub.scoring import diarization_errors
from support.commands import hubbub
from support.sond import REFINING, TINY


@pytest.fixture
def refiner():
    torch.manual_seed(0)
    return Refiner(RefinerShape(width=8, layers=2)).eval()


def posteriors(refiner, frames, speakers):
    with torch.no_grad():
        return refiner(frames, speakers).softmax(2) @ refiner.members(speakers.shape[1])


def test_the_speakers_order_and_padding_do_not_matter(refiner):
    frames, speakers = torch.randn(2, 30, OF_A_FRAME), torch.randn(2, 3, 30, OF_A_SPEAKER)
    expected = posteriors(refiner, frames, speakers)
    assert expected.std(2).min() > 1e-4
    others = torch.cat([torch.zeros_like(speakers[:, :2]), speakers[:, [2, 0, 1]]], 1)
    found = posteriors(refiner, frames, others)
    np.testing.assert_allclose(found[..., 2:], expected[..., [2, 0, 1]], atol=1e-5)
    assert not found[..., :2].any()


def test_its_classes_are_all_sets_of_up_to_four(refiner):
    sets = [tuple(np.flatnonzero(row)) for row in refiner.members(6).numpy()]
    assert sorted(sets) == sorted(own for n in range(5) for own in combinations(range(6), n))


def test_blocks_give_what_the_whole_does(refiner, monkeypatch):
    frames, speakers = torch.randn(100, OF_A_FRAME), torch.randn(3, 100, OF_A_SPEAKER)
    evidence = SimpleNamespace(
        shares=np.ones((100, 3), "f4"),
        rows=lambda first, end: (frames[first:end].numpy(), speakers[:, first:end].numpy()),
    )
    monkeypatch.setattr(refinement, "_BLOCK", 17)
    found, expected = (
        refined(refiner, None, evidence),
        posteriors(refiner, frames[None], speakers[None]),
    )
    np.testing.assert_allclose(found.posteriors, expected[0], atol=1e-5)
    np.testing.assert_allclose(found.at_least.sum(1), expected[0].sum(1), atol=1e-5)


def test_targets_follow_the_first_pass_speakers():
    truth = np.array([[1, 0, 0]] * 3 + [[0, 1, 0]] * 3 + [[0, 0, 1], [1, 1, 0]], bool)
    first = np.eye(3, dtype="f4")[[1, 1, 2, 0, 0, 0, 0, 0]]
    assert targets(first, truth).argmax(1).tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
    assert targets(first, truth).sum(0).tolist() == [5, 4, 0]


def decided(before, at_least, count=1):
    """All in frames of 80 ms. The refiner prefers the first speakers, the embedder the active."""
    active = np.array(before, bool).repeat(8, 0)
    counts = np.broadcast_to(count, len(before)).repeat(8)
    grounds = Grounds(None, counts, lambda span: (None, 1.0 * active[span]))
    chances = np.tile([0.9, 0.7, 0.5, 0.3][: active.shape[1]], (len(before), 1))
    found = Refined(SpeakerActivity(active, [], grounds), chances, np.array(at_least))
    return found.speakers(Thresholds(refiner={"voice": 0.25})).active[4::8].astype(int).tolist()


@pytest.mark.parametrize(
    ("before", "at_least", "expected"),
    [
        ([1, 1, 0, 0], [1, 1, 1, 0.9], [1, 1, 1, 1]),
        ([1, 0, 0, 0], [1, 0.6, 0, 0], [1, 0, 0, 0]),
        ([1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]),
        ([1, 0, 0, 0], [0.4, 0, 0, 0], [1, 0, 0, 0]),
        ([1, 0, 0, 0], [0.2, 0, 0, 0], [0, 0, 0, 0]),
        ([0, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]),
        ([0, 0, 0, 1], [1, 0, 0, 0], [1, 0, 0, 0]),
    ],
)
def test_the_first_pass_stands_unless_the_refiner_is_sure(before, at_least, expected):
    assert decided([before], [at_least]) == [expected]


def test_a_turn_keeps_its_pauses_and_new_speech_needs_a_hint():
    before, heard = np.c_[[1, 1, 1, 1, 1, 0, 0, 0]], np.c_[[0, 1, 0, 1, 0, 0, 1, 1]]
    found = decided(before, heard, count=[1, 1, 1, 1, 1, 0, 0.2, 0])
    assert np.ravel(found).tolist() == [0, 1, 1, 1, 0, 0, 1, 0]


def test_sure_stretches_leave_out_overlap_doubt_and_brief_voices():
    who = np.repeat([0, 0, 0, 1, 2], [400, 100, 100, 400, 200])
    votes, count = np.eye(3)[who], np.ones(len(who))
    cosines = votes.copy()
    count[400:500], cosines[500:600] = 2, [0, 1, 0]
    grounds = Grounds(np.zeros(0), count, lambda span: (votes[span], cosines[span]))
    assert sure_turns(SpeakerActivity(votes > 0, [None] * 3, grounds)) == [
        (0, 4, "0"),
        (6, 10, "1"),
    ]


@pytest.fixture(scope="module")
def video(data):
    return data / "data/meetings/voxconverse"


@pytest.fixture(scope="module")
def run(video, tmp_path_factory):
    """The refiner learns the video by heart."""
    folder = tmp_path_factory.mktemp("refined") / "run"
    changes = *REFINING, "refining.batches=60", "refining.rate=0.02", "tuning.epochs=0"
    diarization.train(video, folder, dev=video, config=TINY, overrides=changes, device="cpu")
    return folder


def der(video, **terms):
    turns = {found.id: found.turns for found in diarization.diarize(video, device="cpu", **terms)}
    return diarization_errors(video, turns, uem=video).der


def test_what_it_learns_in_training_holds_in_the_pipeline(run, video):
    stage = json.loads((run / "summary.json").read_text())["stages"]["refining"]
    assert stage["der"] < 0.7 * stage["first_pass_der"]
    refined, ruled = (der(video, model=run, config={"refiner": {"used": u}}) for u in (True, False))
    assert refined < 0.9 * min(der(video), ruled)


def test_tuning_chooses_the_refiners_thresholds(run, video, tmp_path):
    shutil.copytree(run, tuned := tmp_path / "tuned")
    summary = diarization.tune(video, model=tuned, device="cpu")
    assert Model.load(tuned).refiner and summary["der"] < summary["first_pass_der"]
    assert der(video, model=tuned) == pytest.approx(summary["der"], abs=0.05)


def test_adapting_changes_sond_and_keeps_the_refiner(run, video, tmp_path):
    (config := tmp_path / "tiny.yaml").write_text(json.dumps(TINY | {"adapting": TINY["joint"]}))
    only = (f"--set={stage}.epochs=0" for stage in ("speakers", "frozen", "joint"))
    terms = "diar", "train", "--init", run, "--config", config, "--device=cpu", *only
    hubbub(*terms, "--unlabelled", video / "audio", "--out", tmp_path / "adapted")
    stages = json.loads((tmp_path / "adapted/summary.json").read_text())["stages"]
    assert list(stages) == ["adapting"] and 15 < stages["adapting"]["sure_seconds"] < 45
    before, after = Model.load(run), Model.load(tmp_path / "adapted")
    for part, same in (("sond", False), ("embedder", True), ("refiner", True)):
        pairs = zip(*(getattr(own, part).parameters() for own in (before, after)), strict=True)
        assert all(one.equal(other) for one, other in pairs) == same
    diarization.export(tmp_path / "adapted", tmp_path / "exported")
    assert (tmp_path / "exported/sond.pth").is_file()


def test_adapting_needs_a_model_and_speech(run, tmp_path):
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(80_000), 16000)
    with pytest.raises(HubbubError, match="name one with --init"):
        diarization.train((), tmp_path / "one", unlabelled=silence)
    with pytest.raises(HubbubError, match="nobody is surely alone"):
        diarization.train((), tmp_path / "two", init=run, unlabelled=silence, workers=1)


def test_without_the_segmenter_sond_is_trained_alone(meetings, monkeypatch, caplog, tmp_path):
    def offline(*_):
        raise HubbubError("it cannot be fetched")

    monkeypatch.setattr(segmenter, "fetched", offline)
    summary = diarization.train(meetings, tmp_path / "run", config=TINY, overrides=REFINING)
    assert "without training the refiner" in caplog.text
    assert "refining" not in summary["stages"] and not Model.load(tmp_path / "run").refiner
