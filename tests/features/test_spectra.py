import numpy as np
import pytest

from hubbub.features.spectra import frame, power_of


@pytest.mark.parametrize("size", [2, 3, 4, 8, 200, 256, 401, 512, 16384])
def test_power_is_that_of_a_float64_transform(size):
    frames = np.random.default_rng(size).normal(size=(size, 37)).astype(np.float32)
    expected = np.abs(np.fft.rfft(frames.astype(float), axis=0)[: size // 2]) ** 2
    power_of(frames, power := np.empty(expected.shape, np.float32))
    np.testing.assert_allclose(power, expected, rtol=1e-5, atol=1e-6 * size)


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize(("length", "shift"), [(400, 160), (320, 160), (7, 7), (5, 12), (2, 1)])
def test_frames_are_those_cut_one_by_one(length, shift, centre):
    random = np.random.default_rng(length)
    samples, window = (random.normal(1, size=n).astype("f4") for n in (20 * shift + 3, length))
    found, energy = np.full((length + 3, 24), np.nan, "f4"), np.full(24, np.nan, "f4")
    frame(samples, shift, centre, np.float32(0.9), window, found, energy)
    padded = np.pad(samples.astype(float), (0, 4 * shift + length))
    for number in range(24):
        own = padded[number * shift :][:length]
        own = own - centre * own.mean()
        expected = (own - 0.9 * np.r_[own[0], own[:-1]]) * window
        np.testing.assert_allclose(found[:, number], np.pad(expected, (0, 3)), atol=1e-5)
        assert energy[number] == pytest.approx(own @ own, rel=length * 1e-7, abs=1e-6)
