import json
import shutil

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, diarization
from hubbub.diarization.data.augmentation import NO_AUGMENTATION
from hubbub.diarization.data.corpora import Corpora, Folders
from hubbub.diarization.data.turn_taking import TurnPattern, TurnTaking
from hubbub.formats.conversations import read_conversations
from hubbub.formats.rttm import Turn
from support.commands import hubbub
from support.sond import RATE

AT_8_KHZ = {"config": {"sample_rate": RATE}, "workers": 1}


def talking(turns, seconds, rate):
    count = np.zeros(seconds * rate, int)
    for start, end, _ in turns:
        count[round(start * rate) : round(end * rate)] += 1
    return count


def test_the_command_writes_what_was_asked_for_whatever_the_workers(speakers, tmp_path):
    asked = "--count", 6, "--seconds", 12, "--speakers", "2-3", "--overlap", "0.15-0.25", "--json"
    done = hubbub("diar", "simulate", speakers, "--out", tmp_path / "a", *asked, "--workers", 2)
    assert 15 <= json.loads(done.stdout)["overlap"] <= 25
    terms = {"count": 6, "seconds": 12, "speakers": (2, 3), "overlap": (0.15, 0.25)}
    diarization.simulate(speakers, tmp_path / "b", workers=1, **terms)
    conversations = read_conversations(tmp_path / "a")
    assert len(conversations) == 6
    for found in conversations:
        assert found.audio.read_bytes() == (tmp_path / "b/audio" / found.audio.name).read_bytes()
        samples, rate = soundfile.read(found.audio)
        count, names = talking(found.turns, 12, rate), {turn.speaker for turn in found.turns}
        assert 0.149 <= (count > 1).sum() / (count > 0).sum() <= 0.251
        assert not samples[count == 0].any()
        assert samples[count == 1].std() > 0.02
        assert names == {file.stem for file in (tmp_path / "a/enroll" / found.key).iterdir()}
        assert 2 <= len(names) <= 3


def test_turn_taking_comes_from_the_rttm():
    real = [Turn(4 * n + 1.5 * k, 4 * n + 1.5 * k + 2, "ab"[k]) for n in range(20) for k in (0, 1)]
    turns = TurnTaking([real], 20, (2, 2), (0, 1))
    pattern = turns.draw(np.random.default_rng(1))
    assert np.median(pattern.ends - pattern.starts) == pytest.approx(2)
    assert pattern.overlap == pytest.approx(0.5 / 3.5)
    assert TurnTaking([real[:2]], 20, (2, 2), (0, 1)).draw(np.random.default_rng(0)).ends.max() > 19
    with pytest.raises(HubbubError, match="hardly any 20 s of the RTTMs have 3 to 4 speakers"):
        TurnTaking([real], 20, (3, 4), (0, 1))
    assert TurnPattern.of([Turn(0, 2, "a"), Turn(1, 3, "a")]).overlap == 0


def test_speech_comes_from_other_utterances_than_the_profile(speakers, tmp_path):
    corpora = Corpora(Folders.read([speakers]), Folders.read([]), NO_AUGMENTATION, RATE)
    corpora.write(None, tmp_path)
    voice = corpora.voices(tmp_path, "voices")[0]
    assert [clip.length / RATE for clip in voice.clips] == pytest.approx([2] * 3, abs=0.06)
    speech = voice.speech(10 * RATE, np.random.default_rng(0), voice.clips[:2]).tobytes()
    used = [voice.read([clip])[5000:5400].tobytes() in speech for clip in voice.clips]
    assert used == [False, False, True]


def test_rooms_and_noises_from_files(speakers, tmp_path):
    response = np.zeros(RATE)
    response[[2000, 2800]] = 0.5, 0.25  # late, and with an echo after 0.1 s
    soundfile.write(tmp_path / "room.wav", response, RATE)
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    (tmp_path / "noise.scp").write_text("hiss.wav\n")
    ways = {
        "dry": {},
        "room": {"rooms": tmp_path / "room.wav"},
        "noise": {"noises": tmp_path / "noise.scp"},
    }
    for name, way in ways.items():
        diarization.simulate(speakers, tmp_path / name, count=1, seconds=10, **way, **AT_8_KHZ)
    dry, room, noise = (soundfile.read(tmp_path / name / "audio/sim0.flac")[0] for name in ways)
    assert 15 <= 20 * np.log10(dry[dry != 0].std() / (noise - dry).std()) <= 25
    assert np.corrcoef(room[808:], dry[800:-8] + dry[:-808] / 2)[0, 1] > 0.98


def test_ids_stay_inside_the_folder_and_bad_files_are_named(speakers, tmp_path, caplog):
    corpus = shutil.copytree(speakers, tmp_path / "corpus")
    files = sorted(corpus.rglob("*.wav"))
    files[0].write_bytes(b"no audio")
    (corpus / "wav.scp").write_text("".join(f"{f.stem} {f}\n" for f in files))
    names = ["../../x", "..?../x"]
    (corpus / "utt2spk").write_text(
        "".join(f"{f.stem} {names[n % 2]}\n" for n, f in enumerate(files))
    )
    summary = diarization.simulate(corpus, tmp_path / "out", count=2, seconds=10, **AT_8_KHZ)
    assert (summary["speakers"], summary["skipped"]) == (2, {"corrupt audio": 1})
    assert "s0-0" in caplog.text
    assert len(list((tmp_path / "out/enroll/sim0").iterdir())) == 2
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["corpus", "out"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"speakers": (9, 9)}, "have 8 speakers"),
        ({"overlap": (15, 25)}, "shares"),
        ({"seconds": 1e6}, "1 to 3600 seconds"),
    ],
)
def test_what_cannot_be_made_leaves_nothing(speakers, tmp_path, terms, message):
    with pytest.raises(HubbubError, match=message):
        diarization.simulate(speakers, tmp_path / "out", **terms, **AT_8_KHZ)
    assert not list(tmp_path.iterdir())
