"""What a task gives to be trained on replicas, and what comes back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.formats.store import Record
from hubbub.training.checkpoints import Saved, part, prefixed
from hubbub.training.step import Stepper

Schedule = Callable[[float], float]
"""From the epochs done, with their fraction, to a factor on the learning rate."""


def factors(schedule: Schedule, epochs_done: int, items: int) -> list[float]:
    """For each item of an epoch, taken at the item's middle."""
    return [schedule(epochs_done + (index + 0.5) / items) for index in range(items)]


@dataclass(frozen=True)
class ReplicaSpec:
    """Where a replica trains."""

    index: int
    device: str
    seed: int
    """Its own, for dropout and the like."""
    replicas: int = 1
    """How many seats there are."""


class Job(Protocol):
    """It travels once to each worker. The workers of a machine share one copy of its arrays."""

    def start(self, spec: ReplicaSpec) -> Stepper:
        """A module and its optimisers. The weights are then overwritten."""

    def batches(self, data: Any) -> Iterable[Any]:
        """Of one work item. There may be any number, or none."""

    def loss(self, batch: Any) -> Tensor | Iterable[Tensor]:
        """Or its parts, whose gradients are accumulated."""


@dataclass(frozen=True)
class StepStats:
    """Of some work items."""

    steps: int = 0
    loss: float = 0.0
    """The sum over the steps that were taken."""
    exchanges: int = 0
    seconds: float = 0.0
    refused: int = 0
    """Of the steps, those that were not finite, and so not taken."""

    @classmethod
    def of(cls, losses: list[Tensor | None], seconds: float) -> "StepStats":
        """None stands for a refused step."""
        taken = [loss for loss in losses if loss is not None]
        return cls(len(losses), float(sum(taken)), 0, seconds, len(losses) - len(taken))

    def __add__(self, other: "StepStats") -> "StepStats":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return StepStats(*(ours + theirs for ours, theirs in pairs))


@dataclass(frozen=True)
class TrainState:
    """How far training has come: all that it needs to go on."""

    weights: Array
    """Flat."""
    optimiser: Record = field(default_factory=dict)
    """One replica's state, which then serves all."""
    epochs: int = 0
    items: int = 0
    """Of the next epoch."""
    work: StepStats = field(default_factory=StepStats)
    """On those."""

    def saved(self) -> Saved:
        arrays = {"weights": self.weights} | prefixed("optimiser.", self.optimiser)
        return arrays, {"epochs": self.epochs, "items": self.items, "work": asdict(self.work)}

    @classmethod
    def of(cls, arrays: Record, notes: dict[str, Any]) -> "TrainState":
        place = notes["epochs"], notes["items"], StepStats(**notes["work"])
        return cls(arrays["weights"], part(arrays, "optimiser."), *place)


@dataclass(frozen=True)
class CheckpointHook:
    """Gets the standing between items, on the caller's thread, once it is ``due``."""

    due: Callable[[], bool] = lambda: False
    keep: Callable[[TrainState], None] = lambda _: None
    each_epoch: bool = False
    """Whether every epoch must bring the optimiser's state."""


@dataclass(frozen=True)
class Epoch:
    number: int
    """Counted from 1."""
    weights: Array
    """The mean of the replicas that did the epoch's last items, flat."""
    distance: float | None
    """Their root-mean-square distance from it, over its length. None if there was only one."""
    work: StepStats
    seconds: float
    """Since the first item was lent."""
    optimiser: Record = field(default_factory=dict)
    """The newest state that is known. It may be the live one, so use it before the next epoch."""

    @property
    def state(self) -> TrainState:
        return TrainState(self.weights, self.optimiser, self.number)

    @classmethod
    def of(cls, number: int, replicas: list[Array], work: StepStats, seconds: float) -> "Epoch":
        if len(replicas) == 1:
            return cls(number, replicas[0], None, work, seconds)
        first = replicas[0]  # by differences, the mean of equal replicas is exactly theirs
        mean = first + sum(weights - first for weights in replicas[1:]) / len(replicas)
        squares = sum(float(np.square(weights - mean).sum()) for weights in replicas)
        size = max(len(replicas) * float(np.square(mean).sum()), 1e-30)
        return cls(number, mean, (squares / size) ** 0.5, work, seconds)

    @property
    def loss(self) -> float:
        """NaN if any step was refused."""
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
