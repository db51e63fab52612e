"""Frames with their occupancies: all that the SGD thread sees of an utterance."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hubbub.asr.models.mlp import ROW_MULTIPLE
from hubbub.base.arrays import Array, gather_runs, offsets_of


@dataclass(frozen=True)
class FrameBatch:
    """Row ``i`` has the occupancies ``offsets[i] : offsets[i + 1]``. Padding has none."""

    inputs: Array
    offsets: Array
    labels: Array
    occupancies: Array
    targets: Array
    """The reference pdfs, or -1 for padding."""

    def thinned(self, threshold: float, rng: np.random.Generator) -> tuple[Self, Array]:
        """The rows worth learning from, scaled so that the expected gradient stays the same.

        A row whose gradient is a share of ``threshold`` is kept with that chance. Neighbours have
        much the same gradient, so one draw spaces the survivors evenly, which adds least noise.
        """
        if not threshold:
            return self, np.arange(len(self.targets))
        sizes = np.add.reduceat(np.abs(np.append(self.occupancies, 0.0)), self.offsets[:-1])
        prob = np.fmin(sizes / threshold, 1)  # NaN is kept, and reaches the guard
        kept = np.flatnonzero(np.diff(np.floor(rng.random() + np.cumsum(prob)), prepend=0))
        scale = np.zeros(len(prob), np.float32)
        scale[kept] = 1 / prob[kept]
        scaled = self.occupancies * np.repeat(scale, np.diff(self.offsets))
        return replace(self, occupancies=scaled), kept

    def minibatches(self, rows: Array, most: int) -> list[Self]:
        """Of these rows, in this order, and about equal, as each has the same weight in Adam."""
        if not len(rows):
            return []
        even = math.ceil(len(rows) / math.ceil(len(rows) / most))
        size = min(even + -even % ROW_MULTIPLE, most)
        return [self._padded(rows[start : start + size]) for start in range(0, len(rows), size)]

    def _padded(self, rows: Array) -> Self:
        offsets, cells = gather_runs(self.offsets, rows)
        targets = self.targets[rows].astype(np.int64)
        if short := -len(rows) % ROW_MULTIPLE:
            offsets, rows = (np.append(a, np.full(short, a[-1])) for a in (offsets, rows))
            targets = np.append(targets, np.full(short, -1))
        labels = self.labels[cells].astype(np.int64)
        return type(self)(self.inputs[rows], offsets, labels, self.occupancies[cells], targets)


def remixed(minibatches: list[FrameBatch], size: int, rng: np.random.Generator) -> list[FrameBatch]:
    """The same frames, shuffled together."""
    if not minibatches:
        return []
    together = FrameBatch(
        np.concatenate([each.inputs for each in minibatches]),
        offsets_of(np.concatenate([np.diff(each.offsets) for each in minibatches])),
        np.concatenate([each.labels for each in minibatches]),
        np.concatenate([each.occupancies for each in minibatches]),
        np.concatenate([each.targets for each in minibatches]),
    )
    return together.minibatches(rng.permutation(np.flatnonzero(together.targets >= 0)), size)
