"""The tasks by which a worker takes a replica's seat and trains in it."""

from dataclasses import dataclass
from typing import Any

import torch

from hubbub.base.arrays import Array
from hubbub.runtime.team import Worker
from hubbub.training.allreduce import ReducingReplica
from hubbub.training.arithmetic import prepare_process
from hubbub.training.job import Job, Outcome, Seat, Standing
from hubbub.training.replica import GossipingReplica, Replica
from hubbub.training.sync import Sync

PUBLISHED = "replicas"


@dataclass
class Plan:
    """Published to all workers. Each keeps its replica in its own copy."""

    job: Job
    sync: Sync
    devices: list[str]
    circle: int
    rendezvous: str
    remote: bool
    """On a cluster, every worker has a GPU of its own and calls it the first."""
    replica: Replica | None = None


@dataclass(frozen=True)
class Order:
    data: Any
    schedule: float
    partners: list[int]
    start: Standing | None
    wants_weights: bool
    wants_state: bool


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    weights: Array | None
    state: Standing | None


def take_seat(worker: Worker, seat: Seat) -> None:
    plan: Plan = worker.newest(PUBLISHED)
    prepare_process()
    torch.manual_seed(seat.seed)
    if seat.device != "cpu":
        torch.cuda.set_device(torch.device(seat.device).index or 0)
    if plan.sync.method == "gossip":
        plan.replica = GossipingReplica(plan.job, seat, worker, plan.sync, plan.circle)
    else:
        own_gpus = "cpu" not in plan.devices and (
            plan.remote or len({*plan.devices}) == seat.replicas
        )
        plan.replica = ReducingReplica(plan.job, seat, own_gpus, plan.rendezvous)


def obey(worker: Worker, order: Order) -> Report:
    replica: Replica = worker.newest(PUBLISHED).replica
    if order.start:
        replica.take_up(order.start)
    outcome = replica.train(order.data, order.schedule, order.partners)
    weights = replica.flat.read() if order.wants_weights else None
    return Report(outcome, weights, replica.state() if order.wants_state else None)
