"""Utterances as the rows that a network reads: single frames, chunks, or whole utterances."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.features.transform import InputTransform

ROW_MULTIPLE = 32
"""oneDNN compiles a kernel for each shape that it meets, so frames are padded to few shapes."""


@dataclass(frozen=True)
class Rows:
    inputs: Array
    """(rows, left + outputs * subsampling + right, inputs). An utterance's edges repeat."""
    lengths: Array
    """The input frames of each row before its padding."""
    frames: Array
    """The output frame at each place, (rows, outputs), or -1 for padding."""


@dataclass(frozen=True)
class Batcher:
    """Utterances lie end to end, and ``bounds`` has the input frame at which each starts.

    A row is known by its first output frame, counted over all of them. A frame is a chunk of one.
    """

    transform: InputTransform | None = None
    subsampling: int = 1
    context: tuple[int, int] | None = (0, 0)
    """With None, each row is a whole utterance, and ``chunk`` only sizes minibatches."""
    chunk: int = 1
    """Output frames in a row."""

    @property
    def by_frame(self) -> bool:
        return (self.subsampling, self.context, self.chunk) == (1, (0, 0), 1)

    def cmvn(self, feats: Array) -> Array:
        """An utterance's features as ``rows`` takes them."""
        return self.transform.cmvn(feats) if self.transform else feats

    def rows_in(self, minibatch: int) -> int:
        """The rows in a minibatch of so many input frames."""
        return max(minibatch // (self.chunk * self.subsampling), 1)

    def output_bounds(self, bounds: Array) -> Array:
        return offsets_of(-(-np.diff(bounds) // self.subsampling))

    def starts(self, bounds: Array) -> Array:
        """The first output frame of every row, in order."""
        outputs = self.output_bounds(bounds)
        if self.context is None:
            return outputs[:-1]
        return np.concatenate([np.arange(*span, self.chunk) for span in pairwise(outputs)])

    def rows(self, cmvn_feats: Array, bounds: Array, starts: Array) -> Rows:
        if self.by_frame:
            inputs = self._inputs(cmvn_feats, starts, bounds)[:, None]
            return Rows(inputs, np.ones(len(starts), np.int64), starts[:, None])
        (left, right), step = self.context or (0, 0), self.subsampling
        outputs = self.output_bounds(bounds)
        utterance = np.searchsorted(outputs, starts, "right") - 1
        counts = outputs[utterance + 1] - starts
        width = self.chunk if self.context else counts.max(initial=1)
        first = bounds[utterance] + (starts - outputs[utterance]) * step
        wanted = first[:, None] + np.arange(-left, width * step + right)
        wanted = wanted.clip(bounds[utterance, None], bounds[utterance + 1, None] - 1)
        inputs, places = self._inputs(cmvn_feats, wanted.ravel(), bounds), np.arange(width)
        return Rows(
            inputs.reshape(*wanted.shape, inputs.shape[1]),
            left + np.minimum(counts, width) * step + right,
            np.where(places < counts[:, None], starts[:, None] + places, -1),
        )

    def covering(
        self, cmvn_feats: Array, bounds: Array, frames: Array
    ) -> tuple[Rows, Array | slice]:
        """The rows that hold these sorted output frames, and each frame's place in the outputs."""
        if self.by_frame:
            return self.rows(cmvn_feats, bounds, frames), slice(len(frames))
        starts = self.starts(bounds)
        needed = np.unique(np.searchsorted(starts, frames, "right") - 1)
        rows = self.rows(cmvn_feats, bounds, starts[needed])
        return rows, np.flatnonzero(np.isin(rows.frames, frames))

    def _inputs(self, cmvn_feats: Array, frames: Array, bounds: Array) -> Array:
        if self.transform is None:
            return cmvn_feats[frames]
        return self.transform.of_cmvn(cmvn_feats, frames, bounds)
