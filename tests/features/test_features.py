import kaldi_native_fbank
import numpy as np
import pytest

from hubbub.features.augment import Augmentation, distorted
from hubbub.features.fbank import fbank
from hubbub.features.masking import masked, unmasked_frames
from hubbub.features.transform import InputTransform, Moments, splice, without_running_mean
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.values import read_matrix
from support.kaldi import text_matrices

NOTHING = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0))


@pytest.mark.parametrize(("rate", "bins"), [(8000, 23), (16000, 40), (22050, 64)])
def test_filter_banks_equal_kaldi_native_fbanks(rate, bins):
    samples = np.random.default_rng(0).normal(50, 2000, 3 * rate + 77).astype(np.float32)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq = 0, rate
    options.mel_opts.num_bins = bins
    oracle = kaldi_native_fbank.OnlineFbank(options)
    oracle.accept_waveform(rate, samples.tolist())
    expected = [oracle.get_frame(frame) for frame in range(oracle.num_frames_ready)]
    np.testing.assert_allclose(fbank(samples, rate, bins), expected, atol=2e-3)


def test_filter_banks_equal_kaldis_on_speech(fixtures):
    expected = dict(read_table(fixtures / "feats/few.float.ark", read_matrix))
    for key, path in map(str.split, (fixtures / "audio/wav.scp").read_text().splitlines()):
        samples, _ = decode_audio(read_audio_file(fixtures / path), 16000)
        np.testing.assert_allclose(fbank(samples, 16000), expected.pop(key), atol=2e-3)
    assert not expected


def test_the_running_mean_is_kaldis_online_cmvn(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    features = (rng.normal(10, 3, (900, 4)) + np.linspace(0, 9, 900)[:, None]).astype(np.float32)
    mean = rng.normal(10, 1, 4)
    statistics = np.array([[*1e4 * mean, 1e4], [*1e4 * (mean**2 + 1), 0]])
    (tmp_path / "global").write_bytes(text_matrices({"": statistics}))
    out = tmp_path / "out.ark"
    stdin = text_matrices({"a": features})
    kaldi("apply-cmvn-online", tmp_path / "global", "ark:-", f"ark:{out}", stdin=stdin)
    ((_, expected),) = read_table(out, read_matrix)
    np.testing.assert_allclose(without_running_mean(features, mean), expected, atol=1e-4)


def test_streamed_moments_survive_a_large_offset():
    rows = np.random.default_rng(0).normal(1e4, 0.01, (5000, 3)).astype(np.float32)
    total = Moments(3)
    for block in np.split(rows, [0, 1, 700, 700, 4000]):
        total.merge(Moments.of(block))
    np.testing.assert_allclose(total.mean, rows.astype(float).mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(total.variance, rows.astype(float).var(axis=0), rtol=1e-8)


def test_the_transform_standardises_spliced_frames_whose_edges_repeat():
    features, offsets = np.arange(10, dtype=np.float32).reshape(5, 2), np.array([-2, 0, 1])
    spliced = splice(features, offsets)
    assert spliced[[0, -1]].tolist() == [[0, 1, 0, 1, 2, 3], [4, 5, 8, 9, 8, 9]]
    inputs = InputTransform.standardising(offsets, Moments.of(spliced), None)(features)
    np.testing.assert_allclose([inputs.mean(0), inputs.std(0)], [[0] * 6, [1] * 6], atol=1e-5)


@pytest.mark.parametrize("frames", [1, 2, 49, 300])
def test_distortion_says_where_each_frame_came_from(frames):
    rng = np.random.default_rng(frames)
    feats = rng.normal(10, 3, (frames, 40)).astype(np.float32)
    np.testing.assert_allclose(distorted(feats, NOTHING, rng)[0], feats, atol=1e-5)
    augmented, source = distorted(feats, NOTHING.model_copy(update={"tempo": 0.5}), rng)
    np.testing.assert_allclose(augmented, feats[source], atol=1e-5)
    assert (source[0], source[-1]) == (0, frames - 1) and (np.diff(source) >= 0).all()


@pytest.mark.parametrize("name", Augmentation.model_fields)
def test_each_distortion_has_an_effect(name):
    rng = np.random.default_rng(0)
    feats = rng.normal(10, 3, (300, 40)).astype(np.float32)
    settings = NOTHING.model_copy(update={name: 0.2 if name in ("tempo", "warp") else 1})
    augmented, _ = distorted(feats, settings, rng)
    assert augmented.dtype == np.float32 and 0.05 < np.abs(augmented - feats).mean() < 5


def test_masking_keeps_the_mean_and_much_of_the_utterance():
    rng = np.random.default_rng(0)
    feats, other = (5 + rng.standard_normal((400, 200))).astype("f2"), np.eye(2, 200, dtype="f2")
    found = masked(feats, 9 * other, rng)
    assert found.dtype == feats.dtype and 0.3 < np.mean(np.ptp(found, axis=0) == 0) < 0.6
    np.testing.assert_allclose(found.mean(0, "f4"), feats.mean(0, "f4"), atol=0.2)
    assert 0.5 < np.corrcoef(found.ravel(), feats.ravel())[0, 1] < 0.8
    assert 0.02 < 1 - unmasked_frames(50, 400, 0.07, rng).mean() < 0.08
