"""Recordings, streams, batches and profiles."""

from pathlib import Path

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.diarization.data.batching import Batching, grouped
from hubbub.diarization.data.corpora import Corpora, Folders, with_splits
from hubbub.diarization.data.profiles import ProfileAugment, augmented
from hubbub.diarization.sources import Sources
from support.sond import RATE, pitch, tiny, write_recording, write_streams, write_table

RNG = np.random.default_rng(0)
QUIET = "acoustics.room_chance=0", "acoustics.noise_chance=0"


def sources(folder, data, *overrides):
    settings = tiny(*QUIET, *overrides)
    corpora = Corpora(Folders.read(data), Folders.read([]), settings.acoustics, RATE)
    corpora.write(None, folder)
    return Sources(corpora, folder, [], settings)


def strength(samples, speaker):
    """Of a speaker's pitch, in each frame of 80 ms."""
    frames = samples[: len(samples) // 640 * 640].reshape(-1, 640)
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(640)))
    return spectrum[:, np.abs(np.arange(321) * RATE / 640 - pitch(speaker)) < 15].max(1)


def by_pitch(found, simulating):
    """Embeddings that hold, for each clip, how much of each speaker is in it."""
    each = {}
    for voice, speed in found.enrolled(simulating):
        clips = [voice.tape.read(*clip) for clip in voice.enrolled]
        each[voice.name, speed] = np.array(
            [[strength(c, n).mean() for n in range(12)] for c in clips]
        )
    return each


def assert_labels_match_the_audio(example):
    samples, checked = example.sound.samples(RATE), 0
    for profile, labels in zip(example.profiles, example.labels.T, strict=True):
        if labels.any():
            power = strength(samples, profile.argmax())
            steady = np.convolve(labels, [1, 1, 1], "same")[: len(power)]
            assert (power[steady == 3] > 0.1 * power.max()).all()
            assert (power[steady == 0] < 0.1 * power.max()).all()
            checked += 1
    return checked


def test_chunks_labels_and_profiles_agree_with_the_audio(tmp_path):
    data = write_recording(tmp_path / "d", "a", [(0.5, 3, 0), (2.5, 6, 2), (6.5, 9.5, 0)], 9.37)
    found = sources(tmp_path, [data])
    chunks, _ = found.real(by_pitch(found, False))
    examples = [chunks.example(key, RNG) for batch in chunks.batches(RNG) for key in batch]
    assert sum(map(assert_labels_match_the_audio, examples)) == 8
    assert all(
        sorted(e.profiles[:2].argmax(1)) == [0, 2] and not e.profiles[2:].any() for e in examples
    )


def test_simulated_labels_and_profiles_agree_with_the_audio(tmp_path, speakers):
    found = sources(tmp_path, [speakers], "simulation.speakers=[1,1]")
    conversations, _ = found.conversations(tiny().joint, by_pitch(found, True))
    examples = [conversations.example(None, RNG) for _ in range(30)]
    assert sum(map(assert_labels_match_the_audio, examples)) == 30
    assert {int(e.profiles.any(1).sum()) for e in examples} == {1, 2}, "some are absent"


def test_only_the_uem_is_used(tmp_path):
    data = write_recording(tmp_path / "d", "a", [(0, 8, 0), (7, 20, 1), (3, 3.2, 2)], 20)
    (data / "a.uem").write_text("a 1 2 7.5\na 1 10 11\na 1 30 40\n")
    (meeting,) = sources(tmp_path, [data]).meetings
    assert meeting.chunks(3, 1.5) == [(2, 5), (3.5, 6.5), (4.5, 7.5), (10, 11)]
    spans = {
        role: [(c.start / RATE, (c.start + c.length) / RATE) for c in v.clips]
        for role, v in meeting.voices.items()
    }
    assert spans == {0: [(2, 3), (3.2, 7)], 1: [(10, 10.5), (10.5, 11)], 2: [(3, 3.4)]}


def test_chunks_with_more_speakers_than_slots_are_counted(tmp_path, caplog):
    data = write_recording(tmp_path / "d", "a", [(n / 2, n / 2 + 0.5, n) for n in range(6)], 9)
    found = sources(tmp_path, [data])
    found.real(by_pitch(found, False))
    assert "leaving out 1 of 5 chunks" in caplog.text


def test_a_reference_in_other_units_is_refused(tmp_path):
    data = write_recording(tmp_path / "d", "a", [(0, 1, 0), (2000, 3000, 1)], 4)
    with pytest.raises(HubbubError, match=r"starts at 2000 s, .* lasts 4\.00 s"):
        sources(tmp_path, [data])


@pytest.mark.parametrize(
    ("settings", "shapes", "sizes"),
    [
        (Batching(by="length"), [[[1600, 80]]] * 15, [1, 7, 7]),
        (Batching(by="length"), [[[1600, 80], [200, 16]]] * 12, [6, 6]),
        (Batching(by="length", bins=100), [[[n, 1]] for n in (200, 10, 30, 20, 40, 60)], [2, 4]),
        (Batching(by="values", bins=100), [[[10, 4]]] * 6, [3, 3]),
        (Batching(by="folds", folds=[100]), [[[50, 1]]] * 4 + [[[150, 1]]] * 4, [2, 2, 4]),
        (Batching(), [[[n, 1]] for n in range(10)], [2, 4, 4]),
    ],
)
def test_batches(settings, shapes, sizes):
    batches = grouped(np.array(shapes), settings, 4, RNG)
    assert sorted(map(len, batches)) == sizes
    assert sorted(key for batch in batches for key in batch) == list(range(len(shapes)))


def stream_examples(tmp_path, files, *overrides):
    named = (f"data.train.{name}={path}" for name, path in files.items())
    source, _ = sources(tmp_path, [], *named, *overrides).real({})
    return [source.example(key, RNG) for key in sorted(k for b in source.batches(RNG) for k in b)]


@pytest.mark.parametrize("pooling", ["max", "majority"])
def test_labels_at_10_ms_are_pooled_or_refused(tmp_path, pooling):
    coarse = stream_examples(tmp_path, write_streams(tmp_path / "a", [100, 64], 24, 12))
    files = write_streams(tmp_path / "b", [100, 64], 24, 12, label_rows=8)
    fine = stream_examples(tmp_path, files, f"data.labels.pooling={pooling}")
    assert [e.labels.tolist() for e in fine] == [e.labels.tolist() for e in coarse]
    with pytest.raises(HubbubError, match=r"'chunk0' has 104 frames of labels for 13 .* 10 ms"):
        stream_examples(tmp_path, files)


def test_chunks_of_streams_keep_their_labels_and_lose_no_frame(tmp_path):
    files = write_streams(tmp_path, [203, 30], 24, 12)
    whole, short = stream_examples(tmp_path, files)
    *parts, last = stream_examples(tmp_path, files, "batching.chunk_frames=[60]")
    starts = [round(100 * part.sound[0, 0]) for part in parts]
    assert starts == [0, 32, 64, 96, 128, 144]
    for start, part in zip(starts, parts, strict=True):
        np.testing.assert_array_equal(part.labels, whole.labels[start // 8 :][:8])
    assert (parts[-1].sound[-1] == whole.sound[-1]).all()
    assert (last.sound == short.sound).all()


@pytest.mark.parametrize(
    ("stream", "matrix", "message"),
    [
        ("speech", np.ones((64, 40)), "40 features a frame, and the network takes 24"),
        ("speech", np.full((64, 24), np.nan), "holds NaN"),
        ("profile", np.ones((5, 12)), "1 to 4 profiles of 12"),
        ("labels", np.ones((8, 3)), "each of its 2 profiles, and has 3 columns"),
        ("labels", np.full((8, 2), 2), "only 0 and 1"),
        ("labels", None, "labels.scp lacks chunk0"),
    ],
)
def test_bad_streams(tmp_path, stream, matrix, message):
    files = write_streams(tmp_path, [64], 24, 12)
    write_table(Path(files[stream]), {} if matrix is None else {"chunk0": matrix})
    with pytest.raises(HubbubError, match=message):
        stream_examples(tmp_path, files)


def test_augmented_profiles_keep_their_labels_and_nobody_is_erased():
    profiles, labels = np.eye(5, 50) * [[1], [2], [3], [0], [0]], np.eye(3, 5, dtype=bool)
    shuffled, counts = set(), set()
    for _ in range(300):
        new, active = augmented(
            profiles, labels, ProfileAugment(disturb=0.5, split=0.5, merge=0.5), RNG
        )
        assert (active.sum(1) == 1).all()
        slots = active.argmax(1)
        assert (new[slots, range(3)] > 0.6).all()
        np.testing.assert_allclose(np.linalg.norm(new[new.any(1)], axis=1), 1)
        shuffled.add(int(slots[0])), counts.add(int(new.any(1).sum()))
    assert (shuffled, counts) == ({0, 1, 2, 3, 4}, {2, 3, 4})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.wav", "b.wav"], "no .rttm file and no subfolder for each speaker"),
        (["audio/a.wav", "audio/b.wav"], "no subfolder for each speaker"),
        (["wav.scp"], "no .rttm file and no utt2spk"),
    ],
)
def test_audio_that_says_nothing_of_its_speakers_is_refused(tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(HubbubError, match=message):
        Folders.read([tmp_path])


def test_a_folder_of_splits_never_has_its_test_set_trained_on(tmp_path):
    for name in ("train", "dev", "test"):
        (tmp_path / name).mkdir()
    assert with_splits([tmp_path], []) == ([tmp_path / "train"], [tmp_path / "dev"])
    assert with_splits([tmp_path / "test"], [Path("x")]) == ([tmp_path / "test"], [Path("x")])


def test_streams_of_audio_with_labels_for_every_sample(tmp_path):
    files = write_streams(tmp_path, [8], 24, 12)
    write_recording(tmp_path, "a", [(1, 2, 0)], 3)
    Path(files["speech"]).write_text("chunk0 a.wav\n")
    labels = np.zeros((3 * RATE, 2))
    labels[RATE : 2 * RATE, 1] = 1
    write_table(Path(files["labels"]), {"chunk0": labels})
    pooling = "pooling=majority", "shift=640", "window=1280", "centred=true"
    more = "data.train.sound=true", "acoustics.noise_chance=1"
    (example,) = stream_examples(tmp_path, files, *more, *(f"data.labels.{p}" for p in pooling))
    assert np.argwhere(example.labels).tolist() == [[frame, 1] for frame in range(13, 25)]
    assert example.sound.samples(RATE)[:RATE].any()
