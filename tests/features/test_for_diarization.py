import numpy as np
import pytest

from hubbub.features.loudness import without_pauses
from hubbub.features.mixing import Mix, Track, synthetic_noise, synthetic_room
from hubbub.features.spec_augment import SpecAugment, spec_augmented

RATE, RNG = 16000, np.random.default_rng(0)


def test_long_pauses_go_and_short_ones_stay():
    parts = [(0.5, 10), (1, 2000), (0.1, 10), (1, 300), (1, 10), (0.5, 2000), (0.3, 10)]
    samples = np.concatenate(
        [RNG.normal(0, level, int(seconds * RATE)) for seconds, level in parts]
    )
    assert len(without_pauses(samples, RATE)) / RATE == pytest.approx(2.6 + 0.08, abs=0.02)
    assert not len(without_pauses(np.zeros(RATE), RATE))


def test_a_mix_has_the_speed_level_and_noise_that_it_names():
    tone = 1000 * np.sin(2 * np.pi * 500 * np.arange(2 * RATE) / RATE)
    track = Track(
        tone, ((RATE, 2 * RATE),), speed=1.2, gain=2, room=synthetic_room(1, RATE, RNG)[0]
    )
    samples = Mix(2 * RATE, (track,), synthetic_noise(RATE, RNG), 20, gain=0.5).samples(RATE)
    assert np.abs(np.fft.rfft(samples[RATE:])).argmax() == 600
    clean = Mix(2 * RATE, (track,), gain=0.5).samples(RATE)
    assert ((samples - clean).std(), clean[RATE:].std()) == pytest.approx((70.7, 707), rel=0.01)


def test_spec_augment_masks_whole_bands_and_warps_a_little():
    features = np.tile(np.arange(1, 201, dtype=np.float32)[:, None], 40)
    masks = SpecAugment(
        frequency_masks=1, frequency_widths=(5, 6), time_masks=1, time_widths=(0.1, 0.1)
    )
    zeros = spec_augmented(features, masks, RNG) == 0
    assert (zeros.all(0).sum(), zeros.all(1).sum(), zeros.sum()) == (5, 20, 5 * 200 + 20 * 35)
    assert features.all()
    moves = [
        np.abs(spec_augmented(features, SpecAugment(warp=5), RNG) - features).max()
        for _ in range(30)
    ]
    assert max(moves) == pytest.approx(5)
