"""What a task gives to be trained on replicas, and what comes back."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.formats.store import Record, part, prefixed
from hubbub.training.checkpoints import Saved
from hubbub.training.step import Stepper

Schedule = Callable[[float], float]
"""From the epochs done, with their fraction, to a factor on the learning rate."""

_WORK_KEYS = "steps", "loss", "exchanges", "seconds", "refused"


def factors(schedule: Schedule, epochs_done: int, items: int) -> list[float]:
    """The factor on the learning rate for each item of an epoch, taken at the item's middle."""
    return [schedule(epochs_done + (index + 0.5) / items) for index in range(items)]


@dataclass(frozen=True)
class ReplicaSpec:
    """Where a replica trains."""

    index: int
    device: str
    seed: int
    """The replica's own seed, for dropout and the like."""
    replicas: int = 1
    """How many replicas there are."""


class Job(Protocol):
    """A model, its batches and its loss. A machine's workers share one copy of its arrays."""

    def start(self, spec: ReplicaSpec) -> Stepper:
        """Build the module and its optimisers. The weights are then overwritten."""

    def batches(self, data: Any) -> Iterable[Any]:
        """The batches of one work item: any number, or none."""

    def loss(self, batch: Any) -> Tensor | Iterable[Tensor]:
        """A batch's loss, or parts of it whose gradients are accumulated."""


@dataclass(frozen=True)
class StepStats:
    """Sums over some steps. On a GPU, ``loss`` and ``refused`` are tensors until ``settled``."""

    steps: int = 0
    loss: Any = 0.0
    """Summed over the steps that were taken."""
    exchanges: int = 0
    seconds: float = 0.0
    refused: Any = 0
    """The steps that were not finite, and so not taken."""

    @classmethod
    def of_step(cls, loss: Tensor, refused: bool | Tensor) -> "StepStats":
        if isinstance(refused, Tensor):
            return cls(1, loss.masked_fill(refused, 0), refused=refused.long())
        return cls(1, 0.0 if refused else float(loss), refused=int(refused))

    def __add__(self, other: "StepStats") -> "StepStats":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return StepStats(*(ours + theirs for ours, theirs in pairs))

    def settled(self) -> "StepStats":
        """The same in plain numbers, which waits for a GPU."""
        return replace(self, loss=float(self.loss), refused=int(self.refused))


@dataclass(frozen=True)
class TrainState:
    """How far training has come: all that a driver needs to go on."""

    weights: Array
    """As ``FlatParameters.read`` gives them."""
    optimiser: Record = field(default_factory=dict)
    """One replica's optimiser state, which then serves all."""
    epochs: int = 0
    items: int = 0
    """The items of the next epoch that are done."""
    work: StepStats = field(default_factory=StepStats)
    """The steps of those items."""

    def saved(self) -> Saved:
        arrays, work = {"weights": self.weights} | prefixed("optimiser.", self.optimiser), self.work
        sums = work.steps, float(work.loss), work.exchanges, work.seconds, int(work.refused)
        stored = dict(zip(_WORK_KEYS, sums, strict=True))
        return arrays, {"epochs": self.epochs, "items": self.items, "work": stored}

    @classmethod
    def of(cls, arrays: Record, notes: dict[str, Any]) -> "TrainState":
        optimiser, work = part(arrays, "optimiser."), [notes["work"][key] for key in _WORK_KEYS]
        return cls(arrays["weights"], optimiser, notes["epochs"], notes["items"], StepStats(*work))


@dataclass(frozen=True)
class CheckpointHook:
    """A driver calls ``keep`` between items, on the caller's thread, whenever it is ``due``."""

    due: Callable[[], bool] = lambda: False
    keep: Callable[[TrainState], None] = lambda _: None
    each_epoch: bool = False
    """Whether every epoch must bring the optimiser's state."""


@dataclass(frozen=True)
class Epoch:
    number: int
    """Counted from 1."""
    weights: Array
    """The mean of the replicas that did the epoch's last items, by their paces, flat."""
    distance: float | None
    """Their root-mean-square distance from it, over its length. None if there was only one."""
    work: StepStats
    seconds: float
    """Wall time since the first item was lent."""
    optimiser: Record = field(default_factory=dict)
    """The newest state that is known. It may be the live one, so use it before the next epoch."""

    @property
    def state(self) -> TrainState:
        return TrainState(self.weights, self.optimiser, self.number)

    @classmethod
    def of(
        cls,
        number: int,
        replicas: Sequence[Array],
        work: StepStats,
        seconds: float,
        paces: Sequence[float],
    ) -> "Epoch":
        if len(replicas) == 1:
            return cls(number, replicas[0], None, work, seconds)
        first = replicas[0]  # by differences, the mean of equal replicas is exactly theirs
        mean = first + sum(
            p * (own - first) for own, p in zip(replicas[1:], paces[1:], strict=True)
        ) / sum(paces)
        squares = sum(float(np.square(weights - mean).sum()) for weights in replicas)
        size = max(len(replicas) * float(np.square(mean).sum()), 1e-30)
        return cls(number, mean, (squares / size) ** 0.5, work, seconds)

    @property
    def loss(self) -> float:
        """The mean loss of a step; NaN if any step was refused."""
        return math.nan if self.work.refused else self.work.loss / max(self.work.steps, 1)

    def metrics(self) -> dict[str, Any]:
        return {
            "epoch": self.number,
            "loss": self.loss,
            "steps": self.work.steps,
            "exchanges": self.work.exchanges,
            "replica_distance": self.distance,
            "seconds": round(self.seconds, 4),
        }
