"""What goes to a worker, and the interface of the sources that it comes from."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hubbub.base.arrays import Array
from hubbub.diarization.network.shape import STRIDE
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.features.mixing import Mix

SECONDS_A_FRAME = STRIDE / FRAMES_PER_SECOND


@dataclass(frozen=True)
class Example:
    sound: Mix | Array
    """Audio that is still to be mixed, or features."""
    profiles: Array
    """A row for each slot. In pretraining there are none."""
    labels: Array
    """(frames of output, slots). In pretraining, the number of the voice."""


class Source(Protocol):
    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        """One pass, as keys. Every pass has the same number of batches."""

    def example(self, key: Any, rng: np.random.Generator) -> Example: ...


def labels_of(starts: Array, ends: Array, columns: Array, width: int, seconds: float) -> Array:
    """A frame is a speaker's if a turn covers its middle."""
    labels = np.zeros((-(-round(seconds * FRAMES_PER_SECOND) // STRIDE), width), bool)
    first, last = (
        np.ceil(edge / SECONDS_A_FRAME - 0.5).clip(0).astype(int) for edge in (starts, ends)
    )
    for start, end, column in zip(first, last, columns, strict=True):
        labels[start:end, column] = True
    return labels
