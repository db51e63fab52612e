"""Long audio, cut in its pauses into pieces like a model's training utterances."""

from itertools import pairwise

import numpy as np

from hubbub.base.arrays import Array

WHOLE = 4000  # frames

_AROUND, _QUIET = 301, 0.3
_PAUSE, _SHORTEST = 30, 50


def pieces(feats: Array, usual: int, whole: int = WHOLE, most: int = WHOLE) -> list[slice]:
    """A piece of over ``usual`` frames is cut in its longest pause, if it has one.

    Audio of up to ``whole`` frames is never cut, and no piece has over ``most``.
    """
    if len(feats) <= min(whole, most):
        return [slice(0, len(feats))]
    # It takes longer to load than a short file takes to transcribe.
    from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

    level = uniform_filter1d(feats.mean(axis=1), 5)
    floor, peak = minimum_filter1d(level, _AROUND), maximum_filter1d(level, _AROUND)
    quiet = level < floor + _QUIET * (peak - floor)
    starts, ends = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2).T
    middles, lengths = (starts + ends) // 2, ends - starts
    cuts, waiting = [0, len(feats)], [(0, len(feats))]
    while waiting:
        first, end = waiting.pop()
        low, high = np.searchsorted(middles, [first + _SHORTEST, end - _SHORTEST])
        best = low + int(lengths[low:high].argmax()) if low < high else None
        if end - first > most or (
            end - first > usual and best is not None and lengths[best] >= _PAUSE
        ):
            cuts.append(cut := (first + end) // 2 if best is None else int(middles[best]))
            waiting += [(first, cut), (cut, end)]
    return [slice(*bounds) for bounds in pairwise(sorted(cuts))]
