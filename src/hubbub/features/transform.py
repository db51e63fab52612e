"""From filter banks to a network's input: running mean, splicing and the global transform."""

from collections import deque
from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array

# The defaults of Kaldi's online CMVN.
WINDOW_FRAMES, PRIOR_FRAMES = 600, 200
LEVEL_LAG, LEVEL_CHANGE = 10, 0.7
"""Speech moves the log filter banks' mean by so much within so many frames. A hum does not."""
LONGEST_LULL = 100
"""After so many frames without such a change, the running mean stands still."""


class Moments:
    """A streaming mean and variance in float64. Blocks are centred first, so nothing cancels."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.mean, self.squares = np.zeros(width), np.zeros(width)

    @classmethod
    def of(cls, rows: Array) -> Self:
        moments = cls(rows.shape[1])
        if len(rows):
            moments.count, moments.mean = len(rows), rows.mean(axis=0, dtype=np.float64)
            centred = rows - moments.mean
            moments.squares = np.einsum("ij,ij->j", centred, centred)
        return moments

    def merge(self, other: Self) -> None:
        if other.count:
            share, gap = other.count / (self.count + other.count), other.mean - self.mean
            self.squares += other.squares + self.count * share * np.square(gap)
            self.mean += share * gap
            self.count += other.count

    @property
    def variance(self) -> Array:
        return self.squares / self.count

    def kaldi_statistics(self) -> Array:
        """Sums and the count, over sums of squares."""
        squares = self.squares + self.count * np.square(self.mean)
        return np.array([[*self.count * self.mean, self.count], [*squares, 0]])


def without_running_mean(features: Array, global_mean: Array) -> Array:
    """Kaldi's online CMVN: subtract the mean of the last six seconds.

    Until there are six seconds, up to two seconds' worth of the global mean fills in.
    """
    sums = np.cumsum(features, axis=0, dtype=np.float64)
    sums[WINDOW_FRAMES:] -= sums[:-WINDOW_FRAMES].copy()
    seen = np.minimum(np.arange(1, len(features) + 1), WINDOW_FRAMES)[:, None]
    borrowed = np.minimum(WINDOW_FRAMES - seen, PRIOR_FRAMES)
    return (features - (sums + borrowed * global_mean) / (seen + borrowed)).astype(np.float32)


class RunningMean:
    """``without_running_mean`` for frames as they come, but it stands still in a long silence.

    Training has no such silence, whose own spectrum would become the mean.
    """

    def __init__(self, global_mean: Array) -> None:
        self._global_mean, self._count, self._lull = global_mean, 0, 0
        self._window = np.zeros((WINDOW_FRAMES, len(global_mean)))
        self._sum, self._levels = np.zeros(len(global_mean)), deque[float](maxlen=LEVEL_LAG + 1)

    def __call__(self, features: Array) -> tuple[Array, Array]:
        """Also gives each frame's lull: the frames since the level last changed."""
        result, lulls = np.empty_like(features), []
        for row, level, out in zip(features, features.mean(axis=1).tolist(), result, strict=True):
            self._levels.append(level)
            self._lull = 0 if abs(level - self._levels[0]) > LEVEL_CHANGE else self._lull + 1
            lulls.append(self._lull)
            if self._lull <= LONGEST_LULL:
                oldest = self._window[self._count % WINDOW_FRAMES]
                self._sum += row - oldest
                oldest[:], self._count = row, self._count + 1
            seen = min(self._count, WINDOW_FRAMES)
            borrowed = min(WINDOW_FRAMES - seen, PRIOR_FRAMES)
            out[:] = row - (self._sum + borrowed * self._global_mean) / (seen + borrowed)
        return result, np.array(lulls, np.int64)


def splice(
    features: Array, offsets: Array, frames: Array | None = None, bounds: Array | None = None
) -> Array:
    """For each frame, or each of ``frames``, its neighbours side by side. The edges repeat.

    With ``bounds``, the features are of several utterances, which meet at those frames.
    """
    frames = np.arange(len(features)) if frames is None else frames
    wanted = frames[:, None] + offsets
    if bounds is not None:
        end = np.searchsorted(bounds, frames, "right")[:, None]
        wanted = wanted.clip(bounds[end - 1], bounds[end] - 1)
    rows = features.take(wanted, axis=0, mode="clip")
    return rows.reshape(len(frames), len(offsets) * features.shape[1])


@dataclass(frozen=True)
class InputTransform:
    """All that lies between filter banks and the network. It needs no speaker information."""

    offsets: Array
    shift: Array
    scale: Array
    """With ``shift``, the global transform: ``(spliced + shift) * scale``."""
    global_mean: Array | None = None
    """The features' mean, if a running mean is taken off them."""

    @classmethod
    def standardising(cls, offsets: Array, spliced: Moments, global_mean: Array | None) -> Self:
        scale = 1 / (np.sqrt(spliced.variance + 1e-7) + 1e-7)
        return cls(offsets, -spliced.mean.astype(np.float32), scale.astype(np.float32), global_mean)

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(np.zeros(1, np.int64), np.zeros(width, np.float32), np.ones(width, np.float32))

    @property
    def width(self) -> int:
        """The features in a frame, before splicing."""
        return len(self.shift) // len(self.offsets)

    def to_arrays(self) -> dict[str, Array]:
        own = {"offsets": self.offsets, "shift": self.shift, "scale": self.scale}
        own |= {} if self.global_mean is None else {"global_mean": self.global_mean}
        return {f"transform.{key}": array for key, array in own.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        offsets, shift, scale = (arrays[f"transform.{n}"] for n in ("offsets", "shift", "scale"))
        return cls(offsets, shift, scale, arrays.get("transform.global_mean"))

    def cmvn(self, features: Array) -> Array:
        if self.global_mean is None:
            return features
        return without_running_mean(features, self.global_mean)

    def __call__(self, features: Array, frames: Array | None = None) -> Array:
        """The network's input (frames, inputs) for an utterance, or for its ``frames`` alone."""
        return self.of_cmvn(self.cmvn(features), frames)

    def of_cmvn(
        self, cmvn_feats: Array, frames: Array | None = None, bounds: Array | None = None
    ) -> Array:
        inputs = splice(cmvn_feats, self.offsets, frames, bounds)
        inputs = inputs.astype(np.promote_types(inputs.dtype, np.float32), copy=False)
        inputs += self.shift
        inputs *= self.scale
        return inputs
