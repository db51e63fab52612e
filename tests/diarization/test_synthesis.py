"""Made-up rooms, noises and telephone lines."""

import numpy as np
import pytest
from scipy.signal import freqz

from hubbub.diarization.data import synthesis
from hubbub.features.mixing import Mix, Track


@pytest.mark.parametrize("rate", [8000, 16000])
def test_rooms_begin_at_once_and_echo_as_long_as_real_ones(rate):
    seconds = []
    for seed in range(20):
        one, other = synthesis.room(2, rate, np.random.default_rng(seed))
        assert not np.allclose(one, other) and np.abs(one[: rate // 100]).max() > 0.1 * one.max()
        left = 10 * np.log10(np.cumsum(one[::-1].astype(float) ** 2)[::-1] + 1e-30)
        left = left[rate // 20 :] - left[rate // 20]  # Schroeder's decay, after the early echoes
        seconds.append(3 * np.argmax(left < -20) / rate)
    assert 0.08 < min(seconds) < 0.25 and 0.5 < max(seconds) < 1.2


def test_a_telephone_keeps_its_band_and_delays_nothing():
    click = np.eye(1, 4000, 1000, dtype="f4")[0]
    for seed in range(10):
        line = synthesis.telephone(16000, np.random.default_rng(seed))
        heard = Mix(len(click), (Track(click),), line=line).samples(16000)
        gains = np.abs(freqz(heard, worN=[600, 3000, 4300, 7000], fs=16000)[1])
        np.testing.assert_allclose(gains, [1, 1, 0, 0], atol=0.01)
        assert heard.argmax() == 1000


def test_noises_differ_and_are_finite():
    noises = [synthesis.noise(8000, np.random.default_rng(seed))[:8000] for seed in range(30)]
    assert np.abs(np.corrcoef(noises) - np.eye(30)).max() < 0.6
