"""The tasks by which a worker starts its replica and trains it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from hubbub.base.arrays import Array
from hubbub.runtime.team import Worker
from hubbub.training.compute import prepare_process
from hubbub.training.devices import take
from hubbub.training.job import Job, ReplicaSpec, StepStats, TrainState
from hubbub.training.replicas.allreduce import ReducingReplica
from hubbub.training.replicas.replica import GossipingReplica, Replica
from hubbub.training.replicas.sync import Sync

PUBLISHED = "replicas"


@dataclass
class Plan:
    """Published to all workers. Each keeps its replica in its own copy."""

    job: Job
    sync: Sync
    devices: list[str]
    generation: int
    rendezvous: str
    remote: bool
    """On a cluster, every worker has a GPU of its own and calls it the first."""
    replica: Replica | None = None
    unreported: StepStats = field(default_factory=StepStats)


@dataclass(frozen=True)
class Order:
    data: Any
    schedule: float
    partners: list[int]
    start: TrainState | None
    wants_weights: bool
    wants_state: bool


@dataclass(frozen=True)
class Report:
    stats: StepStats
    weights: Array | None
    state: TrainState | None
    pace: float = 1.0


def start_replica(worker: Worker, spec: ReplicaSpec) -> None:
    plan: Plan = worker.newest(PUBLISHED)
    prepare_process()
    torch.manual_seed(spec.seed)
    take(spec.device)
    if plan.sync.method == "gossip":
        plan.replica = GossipingReplica(plan.job, spec, worker, plan.sync, plan.generation)
    else:
        own_gpus = "cpu" not in plan.devices and (
            plan.remote or len({*plan.devices}) == spec.replicas
        )
        plan.replica = ReducingReplica(plan.job, spec, own_gpus, plan.rendezvous)


def train_item(worker: Worker, order: Order) -> Report:
    plan: Plan = worker.newest(PUBLISHED)
    replica = plan.replica
    assert replica
    if order.start:
        replica.take_up(order.start)
    stats = plan.unreported + replica.train(order.data, order.schedule, order.partners)
    if replica.stepper.masks and not (order.wants_weights or order.wants_state):
        # Reading the loss would wait for the GPU, so it goes with the next weights.
        plan.unreported = replace(stats, seconds=0.0)
        return Report(StepStats(seconds=stats.seconds), None, None)
    stats, plan.unreported = stats.settled(), StepStats()
    weights = replica.flat.read() if order.wants_weights else None
    return Report(stats, weights, replica.state() if order.wants_state else None, replica.pace)
