"""Frames with their occupancies: all that the SGD thread sees of an utterance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.asr.network import ROW_MULTIPLE
from hubbub.base.arrays import Array, gather_runs, offsets_of


@dataclass(frozen=True)
class Frames:
    """Row ``i`` has the occupancies ``offsets[i] : offsets[i + 1]``. Padding has none."""

    inputs: Array
    offsets: Array
    labels: Array
    occupancies: Array
    targets: Array
    """The reference pdfs, or -1 for padding."""

    def minibatches(self, rows: Array, size: int) -> list[Self]:
        """Of these rows, in this order."""
        return [self._padded(rows[start : start + size]) for start in range(0, len(rows), size)]

    def _padded(self, rows: Array) -> Self:
        offsets, cells = gather_runs(self.offsets, rows)
        targets = self.targets[rows].astype(np.int64)
        if short := -len(rows) % ROW_MULTIPLE:
            offsets, rows = (np.append(a, np.full(short, a[-1])) for a in (offsets, rows))
            targets = np.append(targets, np.full(short, -1))
        labels = self.labels[cells].astype(np.int64)
        return type(self)(self.inputs[rows], offsets, labels, self.occupancies[cells], targets)


def remixed(minibatches: list[Frames], size: int, rng: np.random.Generator) -> list[Frames]:
    """The same frames, shuffled together."""
    if not minibatches:
        return []
    together = Frames(
        np.concatenate([each.inputs for each in minibatches]),
        offsets_of(np.concatenate([np.diff(each.offsets) for each in minibatches])),
        np.concatenate([each.labels for each in minibatches]),
        np.concatenate([each.occupancies for each in minibatches]),
        np.concatenate([each.targets for each in minibatches]),
    )
    return together.minibatches(rng.permutation(np.flatnonzero(together.targets >= 0)), size)
