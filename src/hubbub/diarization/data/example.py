"""What goes to a worker, and the interface of the sources that it comes from."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.network.shape import STRIDE
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.mixing import Mix

SECONDS_PER_FRAME = STRIDE / FRAMES_PER_SECOND


@dataclass(frozen=True)
class Example:
    sound: Mix | Array
    """Audio that is still to be mixed, or features."""
    profiles: Array
    """(slots, embedding). Empty in pretraining."""
    labels: Array
    """Bool (frames of 80 ms, slots). In pretraining, the speaker's class."""


class Source(Protocol):
    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        """One epoch's batches of keys. Every epoch has the same number of batches."""

    def example(self, key: Any, rng: np.random.Generator) -> Example: ...


def labels_of(starts: Array, ends: Array, columns: Array, width: int, seconds: float) -> Array:
    """Bool (frames of 80 ms, width) from turns in seconds: true if one covers a frame's middle."""
    labels = np.zeros((-(-round(seconds * FRAMES_PER_SECOND) // STRIDE), width), bool)
    first, last = (
        np.ceil(edge / SECONDS_PER_FRAME - 0.5).clip(0).astype(int) for edge in (starts, ends)
    )
    for start, end, column in zip(first, last, columns, strict=True):
        labels[start:end, column] = True
    return labels
