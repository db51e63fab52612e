import json

import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from hubbub import HubbubError
from hubbub.scoring import diarization_errors
from support.commands import hubbub


@pytest.mark.parametrize(
    ("name", "collar", "skip_overlap", "der", "seconds"),
    [
        ("ami_test", 0.25, True, 2.10, [19449.114, 0, 0, 408.810]),
        ("ami_test", 0.25, False, 12.53, [23629.124, 2255.520, 0, 704.640]),
        ("ami_test", 0, False, 18.99, [30713.924, 4469.474, 0.040, 1362.140]),
        ("es2005a", 0.25, True, 7.06, None),
        ("dscore", 0, False, 26.39, None),
    ],
)
def test_published_figures(data, name, collar, skip_overlap, der, seconds):
    folder = data / "data/meetings/scoring" / name
    terms = {
        "uem": next(folder.glob("*.uem"), None),
        "collar": collar,
        "skip_overlap": skip_overlap,
    }
    found = diarization_errors(folder / "ref.rttm", folder / "sys.rttm", **terms)
    assert round(found.der, 2) == der
    if seconds:
        rates = np.array([100, found.miss, found.false_alarm, found.confusion])
        np.testing.assert_allclose(rates * found.seconds / 100, seconds, atol=0.005)
    else:  # those were counted in frames of 10 ms
        assert found.jer == pytest.approx({"es2005a": 29.99, "dscore": 33.25}[name], abs=0.04)


@pytest.mark.parametrize("seed", range(20))
def test_random_turns_against_pyannote(seed):
    rng = np.random.default_rng(seed)
    sides = [
        [
            (*span, f"s{n}")
            for n in range(rng.integers(1, 5))
            for span in np.sort(rng.uniform(0, 30, 6)).reshape(3, 2)
        ]
        for _ in range(2)
    ]
    annotations = [Annotation(), Annotation()]
    for turns, annotation in zip(sides, annotations, strict=True):
        for start, end, speaker in turns:
            annotation[Segment(start, end), speaker] = speaker
    regions = [(1, 12), (14, 28)]
    truth = DiarizationErrorRate()(
        *annotations, uem=Timeline([Segment(*r) for r in regions]), detailed=True
    )
    found = diarization_errors({"a": sides[0]}, {"a": sides[1]}, uem={"a": regions})
    expected = [
        100 * truth[name] / truth["total"]
        for name in ("missed detection", "false alarm", "confusion")
    ]
    assert [found.miss, found.false_alarm, found.confusion] == pytest.approx(expected, abs=1e-4)


def test_the_collar_is_on_each_side_and_a_speaker_does_not_overlap_itself():
    found = diarization_errors(
        {"a": [(1, 4, "x"), (3, 5, "x")]}, {"a": [(0, 4.5, "y")]}, collar=0.25
    )
    assert found.seconds == pytest.approx(3.5)
    assert (found.miss, found.false_alarm) == pytest.approx((25 / 3.5, 75 / 3.5))
    assert found.jer == pytest.approx(100 * (1 - 3.5 / 5))


def test_overlap_precision_and_recall():
    found = diarization_errors({"a": [(0, 6, "x"), (2, 9, "y")]}, {"a": [(0, 7, "x"), (5, 9, "y")]})
    assert (found.overlap_precision, found.overlap_recall) == (50, 25)


def test_recordings_on_one_side_only(caplog):
    reference = {"a": [(0, 2, "x")], "b": [(0, 2, "x")]}
    assert diarization_errors(reference, {"a": [(0, 2, "y")]}).der == 50
    assert "all speech is missed: b" in caplog.text
    with pytest.raises(HubbubError, match="the hypothesis has c"):
        diarization_errors(reference, {"c": [(0, 1, "y")]})
    found = diarization_errors(reference, {"c": [(0, 1, "y")]}, uem={"a": [(0, 9)], "c": [(0, 9)]})
    assert (found.der, found.files["c"].der) == (150, None)
    assert "not scored: b" in caplog.text


def test_the_command(tmp_path):
    (tmp_path / "ref").write_text("SPEAKER a 1 0 4 <NA> <NA> x <NA> <NA>\n")
    (tmp_path / "hyp").write_text("SPEAKER a 1 1 3 <NA> <NA> y <NA> <NA>\n")
    command = "score", "der", tmp_path / "ref", tmp_path / "hyp"
    assert hubbub(*command).stdout.splitlines()[-1].split()[:3] == ["total", "25.00", "25.00"]
    assert json.loads(hubbub(*command, "--collar", 1, "--json").stdout)["files"]["a"]["der"] == 0
    assert "cannot be -1" in hubbub(*command, "--collar", -1, fails=True).stderr
