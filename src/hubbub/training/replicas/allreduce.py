"""The synchronous control: every step takes the mean of all workers' gradients."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as distributed

from hubbub.base.errors import HubbubError
from hubbub.runtime.faults import WorkersLost
from hubbub.training.job import Job, ReplicaSpec, StepStats
from hubbub.training.replicas.replica import NO_ITEM, Replica

LOST = "all-reduce lost a worker, and needs them all: run again to resume, or use --sync gossip"


class ReducingReplica(Replica):
    """All ranks must be asked to ``train`` equally often. Their batches may differ in number.

    Besides the gradient, a step sums whether each rank had a batch, and whether it has another.
    A rank that has run out sends zeros until all have. On a CPU one call carries all that. Beside a
    GPU the counts go between the hosts, so that reading them waits for no device.
    """

    def __init__(self, job: Job, spec: ReplicaSpec, own_gpus: bool, rendezvous: str) -> None:
        super().__init__(job, spec)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        gradient = self.flat.gradient()
        buffer = gradient.new_zeros(len(gradient) + 2)
        self._gradient, self._flags, self._parts = buffer[:-2], buffer[-2:], [buffer]
        if not buffer.is_cpu:
            self._flags = torch.zeros(2)
            self._parts = [self._flags, self._gradient]
        backend = "cpu:gloo,cuda:nccl" if own_gpus and distributed.is_nccl_available() else "gloo"
        try:
            distributed.init_process_group(
                backend, rendezvous, world_size=spec.replicas, rank=spec.index
            )
            self._reduce()  # NCCL starts only now
        except RuntimeError as error:
            cause = " ".join(str(error).split())[-300:]
            raise HubbubError(
                f"all-reduce cannot start ({cause}): check the network and the size of /dev/shm, "
                "or use --sync gossip"
            ) from None

    def _reduce(self) -> None:
        for part in self._parts:
            distributed.all_reduce(part)

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> StepStats:
        started = time.perf_counter()
        total = StepStats()
        gradient, flags = self._gradient, self._flags
        batches = iter(self._batches(data))
        batch, more = next(batches, NO_ITEM), 1.0
        while more:
            if working := batch is not NO_ITEM:
                loss = self._differentiate(batch)
                self.flat.gradient(out=gradient)
                batch = next(batches, NO_ITEM)
            else:
                gradient.zero_()
            flags[0], flags[1] = working, batch is not NO_ITEM
            try:
                self._reduce()
            except RuntimeError as error:
                raise WorkersLost(LOST) from error
            contributors, more = flags.tolist()
            if contributors:
                self.flat.set_gradient(gradient.div_(contributors))
                refused = self.stepper.descend(schedule)
                if working:
                    total += StepStats.of_step(loss, refused)
        return replace(total, seconds=time.perf_counter() - started)
