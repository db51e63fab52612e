"""The epochs of a run: evaluating while the workers go on, keeping the best, and resuming."""

import math
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log, progress
from hubbub.base.stopping import signals_delayed
from hubbub.base.text import some
from hubbub.formats.graphs.graph import VALIDATION
from hubbub.gcn.evaluation import Evaluator
from hubbub.gcn.preparation import Prepared
from hubbub.runtime.team import Team
from hubbub.training.checkpoints import Checkpoints
from hubbub.training.job import CheckpointHook, Epoch, ReplicaSpec, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import Replica
from hubbub.training.run import Run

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


class Trainer:
    def __init__(self, prepared: Prepared, evaluator: Evaluator, run: Run, folder: Path) -> None:
        self._prepared, self._evaluator, self._run = prepared, evaluator, run
        self._checkpoints = Checkpoints(folder, prepared.problem.settings.faults.checkpoint_seconds)
        self._average = self.best = evaluator.flat.read()
        self._start, self._alone = TrainState(self.best), False
        self.notes: dict[str, Any] = {"epochs": 0, "best_epoch": 0, "val": {}, "waited": 0}
        if found := self._checkpoints.load():
            self._start, self.notes = TrainState.of(*found), found[1]["own"]
            self._average, self.best = found[0]["average"], found[0]["best"]
            log.info("  resuming after epoch %d", self.notes["epochs"])

    def learn(self, team: Team | None, devices: list[str]) -> Array:
        """In this process if there is no team. Returns the best weights."""
        job, settings, first = (
            self._prepared.job,
            self._prepared.problem.settings,
            self._start.epochs,
        )
        seed = int(np.random.default_rng([settings.seed, first]).integers(2**31))
        replicas, hook = None, CheckpointHook(self._checkpoints.due, self._save)
        if team:
            replicas = Replicas(team, job, self._start, settings.sync, devices, seed)
            boost = rate_factor(settings.sync.method, len(devices))
            epochs = replicas.epochs(job.plan(first), lambda _: boost, hook=hook, name_of=_name)
        else:
            alone, self._alone = Replica(job, ReplicaSpec(0, devices[0], seed)), True
            alone.take_up(self._start)
            job.rng.bit_generator.state = self.notes.get("rng", job.rng.bit_generator.state)
            epochs = alone.epochs(job.plan(first), hook=hook)
        with signals_delayed(), closing(epochs):
            self._follow(epochs, replicas)
        self._checkpoints.clear(keep_newest=True)
        return self.best

    def _follow(self, epochs: Iterable[Epoch], replicas: Replicas | None) -> None:
        sizes, notes = self._prepared.problem.settings.training, self.notes
        told = time.monotonic()
        with progress("epochs", sizes.epochs - notes["epochs"]) as advance:
            for epoch in epochs:
                if not math.isfinite(epoch.loss):
                    raise HubbubError(
                        f"in epoch {epoch.number} a step was not finite: lower training.rate, or "
                        "leave scaling at auto"
                    )
                self._average = averaged(self._average, epoch)
                # Evaluation skips what is already outdated, so that it holds up no worker.
                outdated = replicas is not None and replicas.finished > epoch.number
                scores = {} if outdated else self._consider(epoch)
                self._run.record(**epoch.metrics(), **{f"val_{k}": v for k, v in scores.items()})
                notes["epochs"] = epoch.number
                if epoch.distance is not None:
                    notes["replica_distance"] = epoch.distance
                advance(1)
                if notes["waited"] >= sizes.patience:
                    log.info("  no gain in %d evaluations: stopping", sizes.patience)
                    return
                if scores and time.monotonic() - told > _SECONDS_BETWEEN_LINES:
                    self._tell(epoch, scores)
                    told = time.monotonic()

    def _consider(self, epoch: Epoch) -> dict[str, float]:
        """With no validation nodes, the newest weights are the best."""
        scores, metric = self._evaluator.scores(self._average, VALIDATION), self._evaluator.metric
        best = self.notes["val"]
        if not best or (scores[metric], -scores["loss"]) > (best[metric], -best["loss"]):
            self.best = self._average
            self.notes |= {"best_epoch": epoch.number, "val": scores, "waited": 0}
        else:
            self.notes["waited"] += 1
        return scores

    def _tell(self, epoch: Epoch, scores: dict[str, float]) -> None:
        metric = self._evaluator.metric
        apart = "" if epoch.distance is None else f", replicas {epoch.distance:.2%} apart"
        line = f"loss {epoch.loss:.3f}, val {metric} {scores[metric]:.2f}{apart}"
        log.info("  epoch %d: %s", epoch.number, line)

    def _save(self, state: TrainState) -> None:
        if self._alone:
            self.notes["rng"] = self._prepared.job.rng.bit_generator.state
        arrays, notes = state.saved()
        arrays |= {"average": self._average, "best": self.best}
        self._checkpoints.save(arrays, notes | {"own": self.notes})


def _name(parts: Array) -> str:
    return f"the batch of the graph's parts {some(list(map(str, parts)))}"
