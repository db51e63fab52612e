"""``diar run`` and ``diar tune`` on real voices."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import soxr

from hubbub import HubbubError, diarization
from hubbub.diarization.model import Model
from hubbub.features.loudness import without_pauses
from hubbub.formats.corpus import read_corpus
from hubbub.formats.rttm import Turn, read_rttm, rttm_text
from hubbub.scoring import diarization_errors
from support.commands import hubbub
from support.sond import TINY

RATE = 16000
TURNS = [(0.5, 5, 0), (5.8, 10, 1), (10, 14, 2), (15, 19, 0), (19.7, 23, 2), (23, 27, 1)]
REFERENCE = [Turn(start, end, f"voice{number}") for start, end, number in TURNS]


@pytest.fixture(scope="module")
def voices(data):
    """A minute of each of three readers."""
    utterances = read_corpus(data / "data/librispeech_mini/train", transcribed=False)
    found = []
    for speaker in sorted({u.speaker for u in utterances})[:3]:
        own = [
            soundfile.read(u.audio)[0] for u in [u for u in utterances if u.speaker == speaker][:8]
        ]
        found.append(without_pauses(32768 * np.concatenate(own), RATE)[: 60 * RATE] / 32768)
    return found


@pytest.fixture(scope="module")
def tracks(voices):
    found = np.zeros((28 * RATE, 3))
    for start, end, number in TURNS:
        span = slice(int(start * RATE), int(end * RATE))
        found[span, number] = voices[number][span]
    return found


@pytest.fixture(scope="module")
def talk(tracks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    soundfile.write(folder / "talk.wav", tracks.sum(1), RATE)
    (folder / "talk.rttm").write_text(rttm_text({"talk": REFERENCE}))
    return folder / "talk.wav"


@pytest.fixture(scope="module")
def enrolled(voices, tmp_path_factory):
    folder = tmp_path_factory.mktemp("enrolled")
    for number, voice in enumerate(voices):
        soundfile.write(folder / f"{number}.flac", voice[-10 * RATE :], RATE)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def model(speakers, tmp_path_factory):
    """It has learnt nothing of use."""
    diarization.train(speakers, run := tmp_path_factory.mktemp("run"), config=TINY, device="cpu")
    return run


def der(turns, reference=REFERENCE):
    return diarization_errors({"talk": reference}, {"talk": turns}).der


def names(turns):
    return list(dict.fromkeys(turn.speaker for turn in turns))


def test_the_command_needs_nothing_trained_and_skips_only_a_bad_file(talk, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    out, image = tmp_path / "out.rttm", tmp_path / "p.png"
    flags = "--out", out, "--plot", image, "--reference", talk.with_suffix(".rttm"), "--json"
    done = hubbub("diar", "run", tmp_path / "bad.wav", talk, *flags, fails=True)
    assert "skipping bad: corrupt audio" in done.stderr
    assert der(turns := read_rttm(out)["talk"]) < 8
    assert names(turns) == ["speaker1", "speaker2", "speaker3"]
    assert json.loads(done.stdout)["recordings"]["talk"]["speakers"] == names(turns)
    assert image.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("with_model", [False, True])
def test_little_or_nothing_to_hear(voices, model, with_model):
    diarizer, rng = diarization.Diarizer(model if with_model else None), np.random.default_rng(0)
    for samples in (np.zeros(0), np.zeros(7), np.zeros(3 * RATE), rng.normal(0, 0.1, 5 * RATE)):
        assert diarizer.turns(samples, RATE) == []
    assert names(diarizer.turns(voices[0][RATE : RATE * 3 // 2], RATE)) in ([], ["speaker1"])


def test_one_voice_is_one_speaker_unless_told_otherwise(voices):
    assert names(diarization.Diarizer().turns(voices[0], RATE)) == ["speaker1"]
    assert len(names(diarization.Diarizer(speakers=2).turns(voices[0][: 15 * RATE], RATE))) == 2


def test_those_enrolled_are_named_and_no_one_else(talk, tracks, enrolled):
    enroll = {"Ann Lee": enrolled[1], "speaker1": enrolled[2]}
    (found,) = diarization.diarize(talk, enroll=enroll)
    assert names(found.turns) == ["speaker2", "Ann_Lee", "speaker1"]
    assert names(diarization.Diarizer(enroll=enroll).turns(tracks[:, 0], RATE)) == ["speaker2"]


def test_a_model_is_given_the_enrolled_and_can_embed_the_windows(talk, enrolled, model):
    terms = {"model": model, "enroll": dict(zip("abc", enrolled, strict=True)), "speakers": 3}
    silent = ["sond.trust=0", "sond.overlap=1", "sond.silence=0"]
    (found,) = diarization.diarize(talk, overrides=silent, **terms)
    assert names(found.turns) == ["a", "b", "c"]
    assert der(found.turns) < 8
    (own,) = diarization.diarize(talk, overrides=[*silent, "embedder=encoder"], **terms)
    assert sorted(names(own.turns)) == ["a", "b", "c"]


def test_split_channels_keep_overlap_and_leave_out_crosstalk(voices, tmp_path):
    reference = [Turn(0, 7, "channel0"), Turn(4, 12, "channel1")]
    left, right = np.zeros((2, 12 * RATE))
    left[: 7 * RATE], right[4 * RATE :] = voices[0][: 7 * RATE], 0.4 * voices[1][: 8 * RATE]
    call = np.stack([left + 0.1 * np.roll(right, 90), right + 0.1 * np.roll(left, 90)], 1)
    soundfile.write(tmp_path / "call.wav", call, RATE)
    soundfile.write(tmp_path / "copied.wav", np.stack([left, left], 1), RATE)
    soundfile.write(tmp_path / "mono.wav", left, RATE)
    found, copied, mono = diarization.diarize(tmp_path, channels="split")
    assert names(found.turns) == ["channel0", "channel1"]
    assert der(found.turns, reference) < 10
    assert "are the same" in copied.error
    assert "has 1," in mono.error
    assert "has 1," in diarization.diarize(tmp_path / "mono.wav", channels=1)[0].error


def test_tuned_thresholds_stay_with_the_model(talk, model, speakers, tmp_path):
    run = shutil.copytree(model, tmp_path / "run")
    summary = diarization.tune(talk.parent, model=run, out=tmp_path / "t.yaml")
    assert summary["der"] < min(8, summary["der_before"])
    diarization.train(speakers, run, config=TINY, device="cpu")
    assert Model.load(run).thresholds
    for terms in ({"model": run}, {"model": model, "config": tmp_path / "t.yaml"}):
        (found,) = diarization.diarize(talk, **terms)
        assert der(found.turns) == pytest.approx(summary["der"], abs=1)


def test_names_stay_text_in_a_plot(tmp_path):
    odd = ["<script>", r"$\frac{$", "名"]
    timelines = [diarization.Timeline("a&b", [Turn(n, n + 1, s) for n, s in enumerate(odd)], 4)]
    diarization.plot([*timelines, diarization.Timeline("empty", [], 0)], tmp_path / "p.svg")
    assert {*odd, "a&b"} <= set(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"speakers": (3, 2)}, "--speakers must be"),
        ({"speakers": 0}, "--speakers must be"),
        ({"channels": "left"}, "use mix, split"),
        ({"channels": "split", "speakers": 2}, "the channels are the speakers"),
        ({"overrides": ["speech.pase=1"]}, "did you mean 'speech.pause'"),
        ({"overrides": ["embedder=encoder"]}, "add --model"),
        ({"enroll": {"a": "nowhere.wav"}}, "does not exist"),
        ({"model": "nowhere"}, "holds no model"),
    ],
)
def test_wrong_arguments_are_refused(talk, terms, message):
    with pytest.raises(HubbubError, match=message):
        diarization.diarize(talk, **terms)


@pytest.mark.parametrize(("first_pass", "most", "off"), [("vad", 43.9, 2), ("segmenter", 33, 7)])
def test_real_meetings_beat_the_plain_pipeline_however_they_are_saved(
    data, tmp_path, first_pass, most, off
):
    ami = data / "data/meetings/ami"

    def der_of(folder):
        timelines = diarization.diarize(folder, overrides=[f"first_pass={first_pass}"])
        turns = {found.id: found.turns for found in timelines}
        return diarization_errors(ami, turns, uem=ami).der

    assert (original := der_of(ami)) < most
    for suffix, rate, channels in (("mp3", 48000, 2), ("wav", 8000, 1)):
        (folder := tmp_path / suffix).mkdir()
        for clip in ami.rglob("*.flac"):
            samples = soxr.resample(*soundfile.read(clip), rate)[:, None] * [1, 0.6][:channels]
            soundfile.write(folder / f"{clip.stem}.{suffix}", samples, rate)
        assert der_of(folder) == pytest.approx(original, abs=off)
