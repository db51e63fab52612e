"""SpecAugment (Park and others, 2019): a warp of time, and bands of zeros."""

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Range, Settings


class SpecAugment(Settings):
    warp: int = Field(default=0, ge=0)
    """The most frames by which a random moment is moved."""
    frequency_masks: int = Field(default=0, ge=0, le=100)
    """Bands of mel bins that are set to zero."""
    frequency_widths: Range = (0, 20)
    """The range of a frequency mask's width, in bins."""
    time_masks: int = Field(default=0, ge=0, le=100)
    """Runs of frames that are set to zero."""
    time_widths: Range = (0, 40)
    """A time mask's range of widths: frames, or shares of the chunk if the largest is under 1."""


def spec_augmented(features: Array, settings: SpecAugment, rng: np.random.Generator) -> Array:
    frames, reach = len(features), settings.warp
    if reach and frames > 2 * reach + 2:
        moment = int(rng.integers(reach + 1, frames - reach - 1))
        moved = moment + int(rng.integers(-reach, reach + 1))
        places = np.interp(np.arange(frames), [0, moved, frames - 1], [0, moment, frames - 1])
        below = np.minimum(places.astype(int), frames - 2)
        share = (places - below).astype(np.float32)[:, None]
        features = features[below] * (1 - share) + features[below + 1] * share
    elif settings.frequency_masks or settings.time_masks:
        features = features.copy()
    unit = frames if settings.time_widths[1] < 1 else 1
    for rows, count, widths in (
        (features.T, settings.frequency_masks, settings.frequency_widths),
        (features, settings.time_masks, [unit * width for width in settings.time_widths]),
    ):
        for _ in range(count):
            width = min(int(rng.uniform(*widths)), len(rows))
            start = int(rng.integers(len(rows) - width + 1))
            rows[start : start + width] = 0
    return features
