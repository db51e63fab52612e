"""Moving boundaries to where the spectrum changes most.

A network hears a tenth of a second around each frame, and its frames may be 30 ms apart. So its
boundaries are near the truth, but come early at the start of speech.
"""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features.fbank import features
from hubbub.features.options import Options

_WINDOW, _HOP, _BINS = 10, 5, 20  # ms, ms, filters
_REACH, _SIDE, _PULL = 10, 12, 11  # hops
_RANGE, _BLOCK = 12, 200  # nats below the loudest; boundaries


def sharpened(samples: Array, rate: int, times: Array) -> Array:
    """Rising times in seconds. None passes the middle of the stretch on either side of it."""
    options = Options(
        sample_frequency=rate, frame_length=_WINDOW, frame_shift=_HOP, num_mel_bins=_BINS
    )
    hop, found = rate * _HOP // 1000, times.astype(np.float64)
    places, count = np.rint(times * rate / hop).astype(int), len(samples) // hop - 2
    middles = np.concatenate([[0], (places[1:] + places[:-1]) // 2, [count]]).clip(0, count)
    lows, highs = np.maximum(middles[:-1], places - _SIDE), np.minimum(middles[1:], places + _SIDE)
    free = np.flatnonzero((highs - lows > 1) & (places > 0) & (places < count))
    for block in np.split(free, range(_BLOCK, len(free), _BLOCK)) if len(free) else ():
        first = lows[block[0]]
        banks = features(samples[first * hop : (highs[block[-1]] + 2) * hop], options)
        sums = np.logaddexp(banks, banks.max() - _RANGE).cumsum(axis=0, dtype=np.float64)
        sums = np.vstack([np.zeros(_BINS), sums])
        for n in block:
            low, place, high = lows[n] - first, places[n] - first, highs[n] - first
            cuts = np.arange(max(low + 1, place - _REACH), min(high, place + _REACH + 1))
            left, right = (cuts - low)[:, None], (high - cuts)[:, None]
            change = (sums[cuts] - sums[low]) / left - (sums[high] - sums[cuts]) / right
            gains = (change**2 * left * right).sum(axis=1) * np.exp(
                -(((cuts - place) / _PULL) ** 2)
            )
            found[n] = (first + cuts[gains.argmax()]) * hop / rate + (_WINDOW - _HOP) / 2000
    return found
