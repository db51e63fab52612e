"""The synchronous control: every step takes the mean of all workers' gradients."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch.distributed as distributed

from hubbub.runtime.faults import WorkersLost
from hubbub.training.job import Job, ReplicaSpec, StepStats
from hubbub.training.replicas.replica import NO_ITEM, Replica

LOST = "all-reduce lost a worker, and needs them all: run again to resume, or use --sync gossip"


class ReducingReplica(Replica):
    """All ranks must be asked to ``train`` equally often. Their batches may differ in number.

    A step is one collective call, on one buffer: the gradient, whether this rank had a batch,
    and whether it has another. A rank that has run out sends zeros until all have.
    """

    def __init__(self, job: Job, spec: ReplicaSpec, own_gpus: bool, rendezvous: str) -> None:
        super().__init__(job, spec)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        backend = "nccl" if own_gpus and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(
            backend, rendezvous, world_size=spec.replicas, rank=spec.index
        )
        gradient = self.flat.gradient()
        self._buffer = gradient.new_zeros(len(gradient) + 2)

    def train(self, data: Any, schedule: float, partners: Collection[int] = ()) -> StepStats:
        started = time.perf_counter()
        total = StepStats()
        gradient, flags = self._buffer[:-2], self._buffer[-2:]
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
                distributed.all_reduce(self._buffer)
            except RuntimeError as error:
                raise WorkersLost(LOST) from error
            contributors, more = flags.tolist()
            if contributors:
                self.flat.set_gradient(gradient.div_(contributors))
                refused = self.stepper.descend(schedule)
                if working:
                    total += StepStats.of_step(loss, refused)
        return replace(total, seconds=time.perf_counter() - started)
