"""Boolean masks over frames of 10 ms, and their spans."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.network.shape import STRIDE
from hubbub.diarization.pipeline.waveform import FRAMES_PER_SECOND


def spans_of(mask: Array) -> Array:
    """The runs of true frames: (runs, 2), each its first frame and its end."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def mask_of(spans: Array, frames: int) -> Array:
    mask = np.zeros(frames, bool)
    for first, end in spans.tolist():
        mask[max(first, 0) : end] = True
    return mask


def smoothed(mask: Array, pause: float, shortest: float, margin: float = 0.0) -> Array:
    """Bridge pauses under ``pause``, drop spans under ``shortest``, and widen. In seconds."""
    spans = spans_of(mask)
    apart = spans[1:, 0] - spans[:-1, 1] >= pause * FRAMES_PER_SECOND
    if len(spans):
        spans = np.stack([spans[np.r_[True, apart], 0], spans[np.r_[apart, True], 1]], 1)
    spans = spans[spans[:, 1] - spans[:, 0] >= shortest * FRAMES_PER_SECOND]
    return mask_of(spans + round(margin * FRAMES_PER_SECOND) * np.array([-1, 1]), len(mask))


def windows_in(mask: Array, length: int, shift: int) -> Array:
    """Windows (count, 2), in frames, that cover each span evenly and never leave it."""
    found = [np.zeros((0, 2), int)]
    for first, end in spans_of(mask).tolist():
        own = min(length, end - first)
        count = 1 + -(-(end - first - own) // shift)
        found.append(np.linspace(first, end - own, count).round().astype(int)[:, None] + [0, own])
    return np.concatenate(found)


def coarse(values: Array) -> Array:
    """From frames of 10 ms to their means over 80 ms. Truth values give shares."""
    whole = np.pad(values, [(0, -len(values) % STRIDE), *[(0, 0)] * (values.ndim - 1)])
    return whole.reshape(-1, STRIDE, *values.shape[1:]).mean(1, np.float32)
