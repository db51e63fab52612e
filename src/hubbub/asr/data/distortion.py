"""An utterance's filter banks distorted anew, with its labels moved to match."""

from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array
from hubbub.features.augment import Augmentation, distorted
from hubbub.features.surroundings import Surroundings


@dataclass(frozen=True)
class Distorter:
    settings: Augmentation
    subsampling: int = 1
    looped: Array | None = None
    """If a phone's first frame has a label of its own: by label, that of the phone's others."""
    surroundings: Surroundings | None = None

    def __call__(
        self, feats: Array, labels: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """``labels`` are by output frame. Neither they nor the features change in number."""
        feats, source = distorted(feats, self.settings, rng)
        feats = self.surroundings(feats, rng) if self.surroundings else feats
        return feats, self.moved(labels, source)

    def moved(self, labels: Array, source: Array) -> Array:
        """The labels of frames that come from those input frames."""
        if (step := self.subsampling) > 1:
            source = source.take(np.arange(len(labels)) * step + step // 2, mode="clip") // step
        return labels[source] if self.looped is None else _moved(labels, source, self.looped)


def _moved(labels: Array, source: Array, looped: Array) -> Array:
    """Every phone keeps its first frame, however quick the speech becomes."""
    starts = np.union1d(0, np.flatnonzero(looped[labels] != labels))
    least, wanted = np.arange(len(starts)), np.searchsorted(source, starts)
    moved = least + np.maximum.accumulate(wanted - least).clip(max=len(labels) - len(starts))
    found = looped[labels[starts]].repeat(np.diff(moved, append=len(labels))).astype(labels.dtype)
    found[moved] = labels[starts]
    return found
