"""Finding the speech in a clean recording of one speaker, by its loudness."""

import numpy as np
from scipy.ndimage import binary_closing, binary_dilation, binary_opening

from hubbub.base.arrays import Array
from hubbub.features.fbank import FRAMES_PER_SECOND

_BELOW_SPEECH, _ABOVE_FLOOR, _LEAST_BELOW_SPEECH = 35.0, 8.0, 15.0  # decibels
_SHORTEST_SOUND, _LONGEST_PAUSE, _MARGIN = 4, 20, 2  # frames


def without_pauses(samples: Array, rate: int) -> Array:
    """The speech, with no pause longer than about a fifth of a second."""
    shift = rate // FRAMES_PER_SECOND
    frames = samples[: len(samples) // shift * shift].reshape(-1, shift)
    if not len(frames):
        return samples[:0]
    decibels = 10 * np.log10(frames.var(axis=1) + 1)
    floor, speech = np.percentile(decibels, [5, 90])
    least = min(max(speech - _BELOW_SPEECH, floor + _ABOVE_FLOOR), speech - _LEAST_BELOW_SPEECH)
    loud = np.pad(decibels > max(least, 1), _LONGEST_PAUSE)
    loud = binary_closing(binary_opening(loud, np.ones(_SHORTEST_SOUND)), np.ones(_LONGEST_PAUSE))
    return frames[binary_dilation(loud, iterations=_MARGIN)[_LONGEST_PAUSE:-_LONGEST_PAUSE]].ravel()
