"""The epochs of a run: evaluating while the workers go on, keeping the best, and resuming."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log, progress
from hubbub.base.text import some
from hubbub.formats.graphs.graph import VALIDATION
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.preparation import Prepared
from hubbub.runtime.team import Team
from hubbub.training.compute import prepare_process
from hubbub.training.fit import Trainer
from hubbub.training.job import CheckpointHook, Epoch, ReplicaSpec, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import Replica

_RECENCY = 8
_SECONDS_BETWEEN_LINES = 5.0


def rate_factor(method: str, replicas: int) -> float:
    """Several replicas make fewer steps each, and averaging takes noise away, so steps can grow.

    Gossip averages after Adam has scaled each step by its own noise, and so leaves more to gain.
    """
    return 1.0 if replicas == 1 else math.sqrt(replicas * (2 if method == "gossip" else 1))


def averaged(average: Array, epoch: Epoch) -> Array:
    """The model is a running average, over about the last eighth of the epochs.

    That takes the batches' noise away as a falling rate would, without knowing beforehand when
    training will stop.
    """
    return average + _RECENCY / (epoch.number + _RECENCY - 1) * (epoch.weights - average)


@contextmanager
def threads(blas: bool) -> Iterator[None]:
    """Idle threads spin. So torch gets one, and BLAS several only where they have work."""
    prepare_process()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(None if blas else 1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


class NotFinite(HubbubError):
    """Training has diverged."""


class GraphTrainer(Trainer):
    saves_each_epoch = False
    quiet = False

    def __init__(
        self,
        prepared: Prepared,
        evaluator: Evaluator,
        devices: list[str],
        team: Team | None = None,
        folder: Path | None = None,
        record: Callable[..., None] = lambda **_: None,
    ) -> None:
        """Without a team, this process trains."""
        self._job, self._settings = prepared.job, prepared.problem.settings
        self._evaluator, self._team, self._devices = evaluator, team, devices
        super().__init__(evaluator.network, folder, self._settings.faults.checkpoint_seconds)
        self.notes = {"epochs": 0, "best_epoch": 0, "val": {}, "waited": 0} | self.notes
        self.arrays = dict.fromkeys(("average", "best"), self.state.weights) | self.arrays
        self._replicas: Replicas | None = None
        self._record, self._told = record, time.monotonic()

    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        job, settings, devices = self._job, self._settings, self._devices
        seed = int(np.random.default_rng([settings.seed, start.epochs]).integers(2**31))
        driver: Replica | Replicas
        if self._team:
            driver = self._replicas = Replicas(self._team, job, start, settings.sync, devices, seed)
        else:
            driver = Replica(job, ReplicaSpec(0, devices[0], seed)).take_up(start)
            job.rng.bit_generator.state = self.notes.get("rng", job.rng.bit_generator.state)
        boost = rate_factor(settings.sync.method, len(devices))
        bar = progress("epochs", settings.training.epochs - start.epochs)
        with nullcontext(lambda _: None) if self.quiet else bar as self._advance:
            plan = job.plan(start.epochs)
            yield from driver.epochs(plan, lambda _: boost, hook=hook, name_of=_name)

    def after_epoch(self, epoch: Epoch) -> bool:
        if not math.isfinite(epoch.loss):
            raise NotFinite(
                f"in epoch {epoch.number} a step was not finite: lower training.rate, or "
                "leave scaling at auto"
            )
        self.arrays["average"] = averaged(self.arrays["average"], epoch)
        # Evaluation skips what is already outdated, so that it holds up no worker.
        outdated = self._replicas is not None and self._replicas.finished > epoch.number
        scores = {} if outdated else self._evaluate(epoch)
        self._record(**epoch.metrics(), **{f"val_{k}": v for k, v in scores.items()})
        self.notes["epochs"] = epoch.number
        if epoch.distance is not None:
            self.notes["replica_distance"] = epoch.distance
        self._advance(1)
        stop = self.notes["waited"] >= (patience := self._settings.training.patience)
        if self.quiet:
            return stop
        if stop:
            log.info("  no gain in %d evaluations: stopping", patience)
        elif scores and time.monotonic() - self._told > _SECONDS_BETWEEN_LINES:
            self._tell(epoch, scores)
        return stop

    def before_checkpoint(self, state: TrainState) -> None:
        if not self._team:
            self.notes["rng"] = self._job.rng.bit_generator.state

    def _evaluate(self, epoch: Epoch) -> dict[str, float]:
        """The average's validation scores. With no validation nodes, the newest is the best."""
        scores = self._evaluator.scores(self.arrays["average"], VALIDATION)
        best, metric = self.notes["val"], self._evaluator.metric
        if not best or (scores[metric], -scores["loss"]) > (best[metric], -best["loss"]):
            self.arrays["best"] = self.arrays["average"]
            self.notes |= {"best_epoch": epoch.number, "val": scores, "waited": 0}
        else:
            self.notes["waited"] += 1
        return scores

    def _tell(self, epoch: Epoch, scores: dict[str, float]) -> None:
        metric, self._told = self._evaluator.metric, time.monotonic()
        apart = "" if epoch.distance is None else f", replicas {epoch.distance:.2%} apart"
        line = f"loss {epoch.loss:.3f}, val {metric} {scores[metric]:.4g}{apart}"
        log.info("  epoch %d: %s", epoch.number, line)


def _name(parts: Array) -> str:
    return f"the batch of the graph's parts {some(list(map(str, parts)))}"
