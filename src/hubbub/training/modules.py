"""Any PyTorch module, trained on several workers."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError
from hubbub.runtime.machines import Machines
from hubbub.training.devices import replica_devices
from hubbub.training.fit import Trainer
from hubbub.training.flat import FlatParameters
from hubbub.training.job import CheckpointHook, Epoch, ReplicaSpec, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.sync import Sync
from hubbub.training.step import Stepper

_NOTHING = "there is nothing to train: give some batches, and a module with weights"


@dataclass
class _ModuleJob:
    module: torch.nn.Module
    loss_of: Callable[[Any, Any], Tensor]
    optimiser_of: Callable[[Any], torch.optim.Optimizer]
    device: str = "cpu"

    def start(self, spec: ReplicaSpec) -> Stepper:
        self.device = spec.device
        self.module.to(spec.device).train()
        return Stepper(self.module, self.optimiser_of(self.module.parameters()))

    def batches(self, data: Any) -> Iterable[Any]:
        return [_with_tensors(data, lambda tensor: tensor.to(self.device))]

    def loss(self, batch: Any) -> Tensor:
        return self.loss_of(self.module, batch)


class _Items:
    """An epoch's batches with their numbers. Each is made only when a worker will soon be free."""

    def __init__(self, source: Any, rng: np.random.Generator) -> None:
        stream = isinstance(getattr(source, "dataset", source), IterableDataset)
        self._items: Iterable[tuple[int, Any]]
        if stream or not isinstance(source, Sized):  # only its end tells how long it is
            self._items = listed = list(enumerate(source))
            self._count = len(listed)
        elif hasattr(source, "__getitem__"):
            self._count = len(source)
            self._items = ((at, source[at]) for at in rng.permutation(self._count).tolist())
        else:
            self._items, self._count = enumerate(cast(Iterable[Any], source)), len(source)
        if not self._count:
            raise HubbubError(_NOTHING)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        made = 0
        for made, item in enumerate(self._items, 1):
            if made <= self._count:
                yield item
        if made != self._count:
            raise HubbubError(f"len(batches) is {self._count}, and {made} came: mend its length")


def _name(item: tuple[int, Any]) -> str:
    return f"batch {item[0]}"


def train_module(
    module: torch.nn.Module,
    loss: Callable[[Any, Any], Tensor],
    batches: Iterable[Any],
    optimiser: Callable[[Any], torch.optim.Optimizer],
    *,
    epochs: int,
    schedule: Callable[[float], float] | None = None,
    after_epoch: Callable[[dict[str, Any]], object] | None = None,
    workers: int | None = None,
    sync: str | Mapping[str, Any] = "gossip",
    device: str = "cpu",
    cluster: str | None = None,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Train ``module`` in place, on a replica in each worker, and return each epoch's metrics.

    Every epoch, each of ``batches`` goes to one worker: a sequence's in a random order, and a
    ``DataLoader``'s as it gives them. There ``loss(replica, batch)`` is descended by
    ``optimiser(replica.parameters())``. The rate is multiplied by ``schedule(epochs done)``.
    ``after_epoch(metrics)`` finds the replicas' mean in ``module`` while the workers go on, and
    stops training by returning True. ``sync`` is a method, or a mapping of the ``sync`` settings.
    ``cluster`` is the address of a Ray cluster.
    """
    settings = load_settings(Sync, {"method": sync} if isinstance(sync, str) else sync)
    machines = Machines(cluster)
    devices = replica_devices(machines, device, workers)
    source: Any = list(batches) if isinstance(batches, Iterator) else batches  # for every epoch
    if not FlatParameters(module).trained:
        raise HubbubError(_NOTHING)
    job, rng = _ModuleJob(copy.deepcopy(module).cpu(), loss, optimiser), np.random.default_rng(seed)
    history: list[dict[str, Any]] = []

    def data_of(item: tuple[int, Any]) -> Any:
        # A slice of a tensor would take the whole of it along.
        return _with_tensors(item[1], lambda tensor: tensor.detach().to("cpu", copy=True))

    class ModuleTrainer(Trainer):
        def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
            plan: Any = (_Items(source, rng) for _ in range(epochs))
            with machines.team(len(devices), gpus=devices[0] != "cpu") as team:
                replicas = Replicas(team, job, start, settings, devices, seed)
                yield from replicas.epochs(plan, schedule or (lambda _: 1.0), data_of, None, _name)

        def after_epoch(self, epoch: Epoch) -> bool:
            if not math.isfinite(epoch.loss):
                raise HubbubError(
                    f"in epoch {epoch.number} a step was not finite: lower the learning rate, "
                    "or look for NaN in the batches"
                )
            self.flat.write(epoch.weights)
            history.append(epoch.metrics())
            return bool(after_epoch and after_epoch(history[-1]) is True)

    ModuleTrainer(module).fit()
    return history


def _with_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Change the tensors within plain tuples, lists and dictionaries."""
    if type(value) in (tuple, list):
        return type(value)(_with_tensors(part, change) for part in value)
    if type(value) is dict:
        return {key: _with_tensors(part, change) for key, part in value.items()}
    return change(value) if isinstance(value, Tensor) else value
