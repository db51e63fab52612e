"""The first stage's learning rate, which ends early once dev has stopped gaining."""

from dataclasses import dataclass, replace
from typing import Self

_WARM_UP = 0.03


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int = 0
    """Epochs without a gain that bring the end forward. 0 is any number."""
    best: tuple[float, float] | None = None
    """Dev's lowest loss and highest accuracy. CTC's loss may rise while its accuracy does too."""
    stale: int = 0
    cut_to: int | None = None

    @property
    def last(self) -> int:
        return self.cut_to or self.epochs

    def share(self, done: float) -> float:
        """Of the highest rate, after so many epochs. However it ends, it falls to nothing."""
        if self.cut_to and done > self.cut_to - 1:
            return self.share(self.cut_to - 1) * (self.cut_to - done)
        return min(done / self.epochs / _WARM_UP, 1 - done / self.epochs)

    def after(self, epoch: int, loss: float, accuracy: float) -> Self:
        old = self.best and tuple(self.best)
        best = (min(old[0], loss), max(old[1], accuracy)) if old else (loss, accuracy)
        stale = self.stale + 1 if best == old else 0
        ending = 0 < self.patience <= stale and epoch + 1 < self.last
        return replace(self, best=best, stale=stale, cut_to=epoch + 1 if ending else self.cut_to)
