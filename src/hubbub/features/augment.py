"""Augmentation of spliced frames. Every example is distorted anew, at little cost."""

import numpy as np
from pydantic import Field

from hubbub.base.arrays import Array
from hubbub.base.config import Settings
from hubbub.base.kernel import vector_kernel
from hubbub.features.transform import InputTransform


class Augmentation(Settings):
    tempo: float = Field(0.2, ge=0, le=0.5)
    """Largest relative change of speed."""
    warp: float = Field(0.03, ge=0, le=0.2)
    """Largest shift along the mel axis, as a share of it: another vocal tract length."""
    gain: float = Field(0.7, ge=0)
    """Standard deviation of the change of level, in natural-log units of energy."""
    colour: float = Field(0.3, ge=0)
    """The same for each of three smooth ripples across the spectrum: another microphone."""
    mask: float = Field(0.15, ge=0, le=1)
    """Widest band that is hidden, as a share of the mel axis."""


def augmented_inputs(
    centred: Array,
    frames: Array,
    first: Array,
    last: Array,
    transform: InputTransform,
    settings: Augmentation,
    rng: np.random.Generator,
) -> Array:
    """Network inputs for rows ``frames`` of ``centred``, whose utterances span first to last."""
    count, bins = len(frames), centred.shape[1]
    tempo = 1 + settings.tempo * rng.uniform(-1, 1, (count, 1))
    rows = frames[:, None] + np.rint(tempo * transform.offsets).astype(np.int64)
    rows = rows.clip(first[:, None], last[:, None])

    # A change of vocal tract length moves low frequencies less on the mel axis than high ones.
    axis = np.arange(bins, dtype=np.float32)
    reach = np.float32(settings.warp * bins) * np.minimum(2 * axis / bins, 1)
    sources = axis + reach * (2 * rng.random((count, 1), np.float32) - 1)

    ripples = np.cos(np.pi * np.arange(4)[:, None] * (axis + 0.5) / bins)
    ripples *= np.array([settings.gain, *3 * [settings.colour]])[:, None]
    channel = rng.standard_normal((count, 4), np.float32) @ ripples.astype(np.float32)

    width = rng.integers(int(settings.mask * bins) + 1, size=(count, 1))
    low = rng.integers(bins - width + 1)
    shown = ((axis < low) | (axis >= low + width)).astype(np.float32)

    inputs = np.empty((count, len(transform.offsets), bins), np.float32)
    shift, scale = transform.shift.reshape(-1, bins), transform.scale.reshape(-1, bins)
    _gather(centred, rows, sources.clip(0, bins - 1), channel, shown, shift, scale, inputs)
    return inputs.reshape(count, -1)


@vector_kernel
def _gather(
    centred: Array,
    rows: Array,
    sources: Array,
    channel: Array,
    shown: Array,
    shift: Array,
    scale: Array,
    inputs: Array,
) -> None:
    bins = centred.shape[1]
    below, share = np.empty(bins, np.uint32), np.empty(bins, np.float32)
    for example in range(len(rows)):
        for b in range(bins):
            below[b] = min(int(sources[example, b]), bins - 2)
            share[b] = sources[example, b] - below[b]
        for place in range(rows.shape[1]):
            row, out = centred[rows[example, place]], inputs[example, place]
            for b in range(bins):
                low = row[below[b]]
                out[b] = low + share[b] * (row[below[b] + np.uint32(1)] - low)
            for b in range(bins):
                value = out[b] + channel[example, b] + shift[place, b]
                out[b] = value * scale[place, b] * shown[example, b]
