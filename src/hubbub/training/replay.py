"""Steps as a CUDA graph: a small network's kernels take less time to run than to launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hubbub.training.devices import gpus
from hubbub.training.step import Stepper

_WARM_UP = 3  # steps of one shape in a row, which also make the optimisers' state

Step = Callable[[Any, Any], tuple[Tensor, Any]]
"""From a batch and the factor on the learning rate to the loss, and whether it was refused."""


class Replayable(tuple[Tensor, ...]):
    """A batch that is all on the device, and whose loss reads nothing on the host that changes."""


class Replay:
    """Records the step for the usual shape of batch, and takes any other as it is."""

    def __init__(self, step: Step, stepper: Stepper) -> None:
        self._step, self._stepper = step, stepper
        self._shapes, self._repeats = list[torch.Size](), 0
        self._graph: Any = None

    def __call__(self, batch: Any, schedule: float) -> tuple[Tensor, Any]:
        replayable = isinstance(batch, Replayable) and self._stepper.masks
        if not (replayable and self._ready_for(batch, schedule)):
            return self._step(batch, schedule)
        for own, given in zip(self._batch, batch, strict=True):
            own.copy_(given)
        self._schedule.fill_(schedule)
        self._graph.replay()
        return self._results[0].clone(), self._results[1].clone()

    def _ready_for(self, batch: Replayable, schedule: float) -> bool:
        shapes = [tensor.shape for tensor in batch]
        if self._graph is None:
            self._repeats = self._repeats + 1 if shapes == self._shapes else 0
            self._shapes = shapes
            if self._repeats == _WARM_UP:
                self._record(batch, schedule)
        return self._graph is not None and shapes == self._shapes

    def _record(self, batch: Replayable, schedule: float) -> None:
        self._batch, self._graph = Replayable(map(torch.clone, batch)), gpus().CUDAGraph()
        self._schedule = torch.full((), schedule, device=batch[0].device)
        # Another thread goes on sending data up.
        recording = gpus().graph(self._graph, capture_error_mode="thread_local")
        with self._stepper.capturable(), recording:
            self._results = self._step(self._batch, self._schedule)
