"""The segmenter beside ONNX Runtime, the first pass on it, and embedders in ONNX."""

import kaldi_native_fbank as knf
import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch

from hubbub import HubbubError, diarization
from hubbub.diarization.pipeline import segmenter
from hubbub.diarization.pipeline.onnx_embedder import OnnxEmbedder
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import Thresholds
from hubbub.scoring import diarization_errors


@pytest.fixture(scope="module")
def video(data):
    """Four speakers, who overlap."""
    return data / "data/meetings/voxconverse"


@pytest.fixture(scope="module")
def samples(video):
    return soundfile.read(next((video / "audio").iterdir()), dtype="float32")[0]


def overlap(turns):
    frames = np.arange(6000)[:, None] / 100
    return np.mean(np.sum([(a <= frames) & (frames < b) for a, b, _ in turns], 0) > 1)


def test_chunks_that_share_their_filters_are_scored_as_by_onnx_runtime(samples):
    path, own = segmenter.weights_file(None), samples[:240_000] + 0.01
    session = onnxruntime.InferenceSession(path)
    chunks = np.stack([own[start:][:160_000] for start in (0, 40_000, 80_000)])[:, None]
    (expected,) = session.run(None, {session.get_inputs()[0].name: chunks})
    found = (ours := segmenter.Segmenter(path)).log_chances(ours.states(torch.from_numpy(own)))
    np.testing.assert_allclose(found.detach().numpy(), expected, atol=2e-3)


def test_real_calls_and_overlap(data, video):
    calls = data / "data/meetings/harper_valley"
    for folder, most in ((calls, 12), (video, 15)):
        turns = {found.id: found.turns for found in diarization.diarize(folder)}
        assert diarization_errors(folder, turns, uem=folder).der < most
    assert overlap(*turns.values()) > 0.05


@pytest.mark.parametrize(("wanted", "counts"), [(1, [1]), ((2, 3), [3]), ((6, 9), [5, 6, 7])])
def test_the_count_keeps_its_bounds(samples, wanted, counts):
    turns = diarization.Diarizer(speakers=wanted).turns(samples, 16000)
    assert len({turn.speaker for turn in turns}) in counts


def test_without_the_segmenter_the_other_pass_serves(samples, monkeypatch, caplog, tmp_path):
    def offline(*_):
        raise HubbubError("it cannot be fetched")

    with pytest.raises(HubbubError, match="does not have the segmenter"):
        diarization.Diarizer(config={"segmenter": {"folder": str(tmp_path)}}).turns(samples, 16000)
    monkeypatch.setattr(segmenter, "fetched", offline)
    expected = diarization.Diarizer(overrides=["first_pass=vad"]).turns(samples, 16000)
    assert not caplog.text and not overlap(expected)
    assert diarization.Diarizer().turns(samples, 16000) == expected
    assert "going on without the segmenter" in caplog.text
    with pytest.raises(HubbubError, match="cannot be fetched"):
        diarization.Diarizer(overrides=["first_pass=segmenter"]).turns(samples, 16000)


def test_a_released_threshold_keeps_its_effect():
    changes = {"speech": {"pause": 1}}, {"resemblyzer": {"linkage": 0.3}}, {"embedder": "encoder"}
    assert not any(Thresholds(**change).wants_segmenter for change in changes)
    assert Thresholds(resemblyzer={"enrolled": 0.4}, sond={"trust": 1}).wants_segmenter


def save_embedder(path, name, shape):
    """Its vector is the root mean square of each filter bank."""
    text = f"""<ir_version: 8, opset_import: ["" : 13]>
        embed (float[{shape}] {name}) => (float[B, 80] embs)
        {{ embs = ReduceL2 <axes = [1], keepdims = 0> ({name}) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize(
    ("name", "shape", "window"),
    [
        ("feats", "B, T, 80", "hamming"),
        ("feature", "B, T, 80", "povey"),
        ("x", "1, 150, 80", "povey"),
    ],
)
def test_an_embedder_gets_its_makers_filter_banks(samples, tmp_path, name, shape, window):
    waveform, options = Waveform.of(32768 * samples, 16000), knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.mel_opts.num_bins = 80
    theirs = knf.OnlineFbank(options)
    theirs.accept_waveform(16000, 32768 * waveform.samples(15880, 40120))
    banks = np.array([theirs.get_frame(n) for n in range(150)])
    expected, windows = banks.std(0), np.array([[100, 250], [300, 330]])
    embedder = OnnxEmbedder(save_embedder(tmp_path / "e.onnx", name, shape))
    found = embedder.embedding_fn(waveform, windows)(windows)
    np.testing.assert_allclose(found[0], expected / np.linalg.norm(expected), atol=2e-4)


def test_tuning_keeps_the_embedder_and_a_wrong_file_is_refused(video, tmp_path):
    path, out = save_embedder(tmp_path / "e.onnx", "feats", "B, T, 80"), tmp_path / "t.yaml"
    summary = diarization.tune(video, out=out, embedder=path)
    (found,) = diarization.diarize(video, config=out)
    assert summary["changed"]["embedder"] == str(path) and summary["der"] < summary["der_before"]
    der = diarization_errors(video, {found.id: found.turns}, uem=video).der
    assert der == pytest.approx(summary["der"], abs=0.01)
    (tmp_path / "text.onnx").write_text("no model")
    for wrong in (tmp_path / "text.onnx", segmenter.weights_file(None)):
        with pytest.raises(HubbubError, match="is no speaker encoder"):
            diarization.Diarizer(embedder=wrong)
