"""The pieces of ``diar run``, each against its origin or on made-up input."""

import http.server
import io
import os
import threading
import zipfile
from importlib.util import find_spec
from pathlib import Path

import librosa
import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
import torch

from hubbub import HubbubError
from hubbub.diarization.data.profiles import unit
from hubbub.diarization.model import Model
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.pipeline import pretrained
from hubbub.diarization.pipeline.clustering import Clustering
from hubbub.diarization.pipeline.first_pass import SpeakerActivity
from hubbub.diarization.pipeline.frames import mask_of, smoothed, spans_of, windows_in
from hubbub.diarization.pipeline.inference import SondInference
from hubbub.diarization.pipeline.old_torch_files import legacy_checkpoint
from hubbub.diarization.pipeline.resemblyzer import mel_powers
from hubbub.diarization.pipeline.sond_pass import SondResult
from hubbub.diarization.pipeline.vad import Vad
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import Distances, SondPass, Thresholds
from support.sond import tiny


def noise(seconds, seed=0):
    samples = np.random.default_rng(seed).standard_normal(int(16000 * seconds), np.float32)
    return 3000 * samples * np.sin(np.arange(len(samples), dtype="f4") / 3000)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_the_detector_gives_sileros_chances_across_blocks(data, monkeypatch, rate):
    monkeypatch.setattr("hubbub.diarization.pipeline.vad._BLOCK", 70)
    samples = 32768 * soundfile.read(data / "data/meetings/ami/dev/audio/dev00.flac")[0]
    waveform = Waveform.of(soxr.resample(samples, 16000, rate), rate)
    assert waveform.narrowband == (rate == 8000)
    path = Path(find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    theirs, state, expected = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128), "f4"), []
    padded = np.pad(5 * waveform.samples(0, 512 * 200), (64, 0))
    steps = np.lib.stride_tricks.sliding_window_view(padded, 576)[::512]
    for step in steps[:, None, :: 16000 // rate]:
        chance, state = theirs.run(None, {"input": step, "state": state, "sr": np.array(rate)})
        expected.append(chance.item())
    assert np.ptp(expected) > 0.9
    found = Vad().step_posteriors(waveform, 5)
    np.testing.assert_allclose(found[:200], expected, atol=1e-4)


def test_mel_powers_are_librosas():
    samples = noise(1) / 32768
    banks = librosa.filters.mel(sr=16000, n_fft=400, n_mels=40)
    frames = np.lib.stride_tricks.sliding_window_view(samples, 400)[::160]
    powers = np.abs(np.fft.rfft(frames * librosa.filters.get_window("hann", 400))) ** 2
    np.testing.assert_allclose(mel_powers(samples), powers @ banks.T, rtol=1e-3)


def test_a_long_file_is_resampled_as_a_whole_one_is(tmp_path, monkeypatch):
    samples = noise(40) / 32768
    soundfile.write(tmp_path / "a.wav", np.stack([0 * samples, samples], 1), 44100, "FLOAT")
    waveform, expected = Waveform.read(tmp_path / "a.wav", 1), soxr.resample(samples, 44100, 16000)
    np.testing.assert_allclose(
        waveform.samples(-3, len(expected) + 2), np.pad(expected, (3, 2)), atol=2e-4
    )
    monkeypatch.setattr("hubbub.formats.audio.LONGEST_HOURS", 0.001)
    with pytest.raises(HubbubError, match=r"a\.wav lasts over"):
        Waveform.read(tmp_path / "a.wav")


def test_weights_are_fetched_once_and_only_if_genuine(tmp_path, monkeypatch):
    state, weights = {"model_state": {"w": torch.ones(2)}}, io.BytesIO()
    torch.save(state, weights, _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(tmp_path / "r.whl", "w") as wheel:
        wheel.writestr("resemblyzer/pretrained.pt", weights.getvalue())
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), lambda *a: http.server.SimpleHTTPRequestHandler(*a, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("HUBBUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(pretrained, "_WHEEL", f"http://127.0.0.1:{server.server_port}/r.whl")
    monkeypatch.setattr(pretrained, "_packaged", lambda *_: None)
    try:
        with pytest.raises(HubbubError, match=r"checksum is wrong.*--no-deps"):
            pretrained.resemblyzer_weights()
        digest = pretrained.hashlib.sha256(weights.getvalue()).hexdigest()
        monkeypatch.setattr(pretrained, "_WEIGHTS_SHA256", digest)
        pretrained.resemblyzer_weights()
    finally:
        server.shutdown()
        server.server_close()
    assert pretrained.resemblyzer_weights()["w"].tolist() == [1, 1]


def test_smoothing_bridges_drops_and_widens():
    mask = mask_of(np.array([[2, 10], [15, 30], [60, 63], [90, 100]]), 100)
    assert spans_of(smoothed(mask, 0.1, 0.05, 0.03)).tolist() == [[0, 33], [87, 100]]
    assert not smoothed(np.zeros(5, bool), 1, 1, 1).any()


@pytest.mark.parametrize("seed", range(3))
def test_windows_cover_just_the_speech(seed):
    mask = (np.random.default_rng(seed).random(60) < 0.7).repeat(23)
    windows = windows_in(mask, 50, 12)
    np.testing.assert_array_equal(mask_of(windows, len(mask)), mask)
    assert np.diff(windows).max() == 50


def voices(windows, bend=0.0):
    """Three speakers, and a tenth of windows in which the first two are mixed."""
    rng = np.random.default_rng(0)
    *centroids, aside = unit(rng.standard_normal((4, 64)))
    means = np.vstack([centroids, unit(centroids[0] + centroids[1] + bend * aside)])
    drawn = means[kinds := rng.choice(4, windows, p=[0.4, 0.3, 0.2, 0.1])]
    vectors = unit(drawn + 0.05 * rng.standard_normal(drawn.shape)).astype("f4")

    def mixed(ones, others):
        bent = (kinds[ones] + kinds[others] == 1)[:, None]
        return np.where(bent, means[3], unit(vectors[ones] + vectors[others]))

    return means[:3], Clustering(vectors, vectors, np.full(windows, 0.35), mixed)


@pytest.mark.parametrize(("windows", "bend"), [(150, 0), (7000, 0), (7000, 0.8)])
def test_a_blend_of_two_voices_is_no_speaker(windows, bend):
    true, clustering = voices(windows, bend)
    found = clustering.centroids(Distances(linkage=0.2), (1, 100))
    assert len(found) == 3
    assert (found @ true.T).max(0).min() > 0.95


@pytest.mark.parametrize(("bounds", "count"), [((1, 1), 1), ((1, 2), 2), ((2, 6), 3), ((5, 9), 5)])
def test_bounds_on_the_speakers_are_kept(bounds, count):
    assert len(voices(150)[1].centroids(Distances(), bounds)) == count


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Model(tiny("features.dither=0").features, 2.96, Sond(tiny().network, 24).eval(), None)


@pytest.mark.parametrize("seconds", [0.03, 2.96, 10.01])
def test_chances_cover_any_length_and_only_the_given_speakers(model, seconds):
    waveform, profiles = Waveform.of(noise(seconds), 16000), np.ones((1, 12), np.float32)
    posteriors = SondInference(model, waveform, False, False).posteriors(profiles)
    assert posteriors.shape == (-(-waveform.frames // 8), 1)
    assert ((posteriors > 0) & (posteriors < 1)).all()
    if seconds == 2.96:  # one chunk, in which the classes left are nobody and slot 0
        features = model.front_end.features(
            soxr.resample(32768 * waveform.span(0, 296), 16000, 8000)
        )
        logits = model.sond(
            torch.tensor(features[None]), [296], torch.tensor(profiles[None])
        ).logits
        np.testing.assert_allclose(
            posteriors[:, 0], logits[0, :, :2].softmax(1)[:, 1].detach(), 1e-4
        )


def test_the_encoders_blocks_leave_no_seams(model, monkeypatch):
    waveform, profiles = Waveform.of(noise(20), 16000), np.eye(2, 12, dtype="f4")
    whole = SondInference(model, waveform, False, True).posteriors(profiles)
    monkeypatch.setattr("hubbub.diarization.pipeline.inference._BLOCK", 60)
    np.testing.assert_allclose(
        SondInference(model, waveform, False, True).posteriors(profiles), whole, atol=1e-4
    )


def test_with_more_speakers_than_slots_each_chunk_is_asked_about_its_own(model):
    expected = np.eye(7, dtype=bool).repeat(50, 0)
    inference = SondInference(model, Waveform.of(noise(28), 16000), False, True)
    posteriors = inference.posteriors(np.eye(7, 12, dtype="f4"), expected)
    assert posteriors[expected].all()
    assert not posteriors[:50, 6].any()


def test_sonds_chances_add_overlap_and_drop_silence():
    first = np.array([[1, 0], [1, 0], [1, 0], [1, 0], [0, 0]], bool).repeat(8, 0)
    posteriors = np.array([[0.9, 0.8], [0.4, 0.6], [0.1, 0.9], [0.1, 0.1], [0.9, 0.9]], "f4")
    found = SondResult(SpeakerActivity(first, [None, None]), posteriors).speakers(
        Thresholds(sond=SondPass(median=0))
    )
    assert found.active[::8].astype(int).tolist() == [[1, 1], [1, 0], [0, 1], [0, 0], [0, 0]]


def test_an_old_checkpoint_is_read_as_torch_reads_it_and_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    whole, file = torch.arange(24.0), io.BytesIO()
    state = torch.nn.Linear(3, 2).state_dict() | {"view": whole[4:].view(4, 5).T, "all": whole}
    torch.save({"state": state, "trap": Trap()}, file, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(legacy_checkpoint(file.getvalue())["state"], state)
    assert not (tmp_path / "ran").exists()
