"""The tasks by which a worker takes a replica's seat and trains in it."""

from dataclasses import dataclass
from typing import Any

import torch

from hubbub.base.arrays import Array
from hubbub.runtime.team import Worker
from hubbub.training.allreduce import ReducingReplica
from hubbub.training.arithmetic import prepare_process
from hubbub.training.job import Job, Outcome, Seat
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
    replica: Replica | None = None


@dataclass(frozen=True)
class Order:
    data: Any
    schedule: float
    partners: list[int]
    weights: Array | None
    """To begin from."""
    wants_weights: bool


def take_seat(worker: Worker, seat: Seat) -> None:
    plan: Plan = worker.newest(PUBLISHED)
    prepare_process()
    torch.manual_seed(seat.seed)
    if seat.device != "cpu":
        torch.cuda.set_device(torch.device(seat.device).index or 0)
    if plan.sync.method == "gossip":
        plan.replica = GossipingReplica(plan.job, seat, worker, plan.sync, plan.circle)
    else:
        plan.replica = ReducingReplica(plan.job, seat, plan.devices, plan.rendezvous)


def obey(worker: Worker, order: Order) -> tuple[Outcome, Array | None]:
    replica: Replica = worker.newest(PUBLISHED).replica
    if order.weights is not None:
        replica.flat.write(order.weights)
    outcome = replica.train(order.data, order.schedule, order.partners)
    return outcome, replica.flat.read() if order.wants_weights else None
