"""Boolean masks over frames of 10 ms, and their spans."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.pipeline.sound import FRAMES_A_SECOND


def stretches(marks: Array) -> Array:
    """The runs of true frames: (runs, 2), each its first frame and its end."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def marked(spans: Array, frames: int) -> Array:
    marks = np.zeros(frames, bool)
    for first, end in spans.tolist():
        marks[max(first, 0) : end] = True
    return marks


def smoothed(marks: Array, pause: float, shortest: float, margin: float = 0.0) -> Array:
    """Bridge pauses under ``pause``, drop spans under ``shortest``, and widen. In seconds."""
    spans = stretches(marks)
    apart = spans[1:, 0] - spans[:-1, 1] >= pause * FRAMES_A_SECOND
    if len(spans):
        spans = np.stack([spans[np.r_[True, apart], 0], spans[np.r_[apart, True], 1]], 1)
    spans = spans[spans[:, 1] - spans[:, 0] >= shortest * FRAMES_A_SECOND]
    return marked(spans + round(margin * FRAMES_A_SECOND) * np.array([-1, 1]), len(marks))


def windows_in(marks: Array, length: int, shift: int) -> Array:
    """Windows (count, 2), in frames, that cover each span evenly and never leave it."""
    found = [np.zeros((0, 2), int)]
    for first, end in stretches(marks).tolist():
        own = min(length, end - first)
        count = 1 + -(-(end - first - own) // shift)
        found.append(np.linspace(first, end - own, count).round().astype(int)[:, None] + [0, own])
    return np.concatenate(found)
