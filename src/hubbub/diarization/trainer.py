"""One stage's epochs on the training loop: its plan, schedule, validation and checkpoints."""

import copy
import itertools
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensorboardX import SummaryWriter

from hubbub.base.errors import HubbubError
from hubbub.base.prefetch import prefetched
from hubbub.base.progress import log, progress
from hubbub.diarization.data.example import Source
from hubbub.diarization.jobs import StageJob
from hubbub.diarization.rendering import Batch, Renderer, Work
from hubbub.diarization.selection import History, Selector
from hubbub.diarization.settings import Stage, TrainSettings
from hubbub.runtime.local import default_workers
from hubbub.runtime.machines import Machines
from hubbub.runtime.mapping import parallel_map
from hubbub.training.checkpoints import Checkpoints
from hubbub.training.fit import Trainer
from hubbub.training.job import CheckpointHook, Epoch, ReplicaSpec, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import Replica
from hubbub.training.run import Run

_Item = tuple[int, list[list[Any]]]
_ORDER, _EXAMPLES, _DROPOUT = 1, 2, 3  # streams of random numbers


@dataclass(frozen=True)
class StageContext:
    """Where a stage trains. Its folder has the stage's name."""

    run: Run
    folder: Path
    settings: TrainSettings
    devices: list[str]
    machines: Machines

    @property
    def shared(self) -> bool:
        """Whether replicas on workers train, and not this process."""
        return len(self.devices) > 1 or self.machines.cluster is not None

    @property
    def stage(self) -> Stage:
        return getattr(self.settings, self.folder.name)


def rate_factor(stage: Stage, step: int, steps: int) -> float:
    """The factor on the learning rate at one of ``steps``, counted from 1."""
    if step < stage.warmup:
        return step / stage.warmup
    if stage.decay == "root":
        return math.sqrt(max(stage.warmup, 1) / step)
    return 1.0 if stage.decay == "none" else (steps + 1 - step) / (steps + 1 - max(stage.warmup, 1))


def fixed_batches(source: Source, renderer: Renderer) -> Iterator[Batch]:
    """The source's batches, drawn alike at every call."""
    rng = np.random.default_rng(0)
    for keys in source.batches(rng):
        yield renderer.batch([source.example(key, rng) for key in keys], rng)


@torch.no_grad()
def evaluate(job: StageJob, source: Source) -> dict[str, float]:
    job.module.eval()
    scores = job.scores(fixed_batches(source, job.plain_renderer))
    job.resume_training()
    return scores


class StageTrainer(Trainer):
    """``selector`` keeps the best epochs, and stops training that no longer gains."""

    def __init__(
        self,
        ctx: StageContext,
        job: StageJob,
        train: Source,
        dev: Source | None,
        selector: Selector | None = None,
    ) -> None:
        self._selector = selector
        self._ctx, self._job, self._train, self._dev = ctx, job, train, dev
        self._stage = stage = ctx.stage
        self._pass_length = len(train.batches(np.random.default_rng(0)))
        self._batches = stage.batches or self._pass_length
        self._steps = -(-self._batches // ctx.settings.optimiser.accumulate)
        self._seed = [ctx.settings.seed, *ctx.folder.name.encode()]
        self._for_workers = copy.deepcopy(job) if ctx.shared else None
        self._own = Replica(job, ReplicaSpec(0, ctx.devices[0], ctx.settings.seed))
        self._board: SummaryWriter | None = None
        devices, method = ctx.devices, ctx.settings.sync.method
        log.info(
            "  %d epochs of %d steps, in %s%s",
            stage.epochs, self._steps, job.network.compute,
            f", on {len(devices)} workers by {method}" if self._for_workers else "",
        )  # fmt: skip
        if not ctx.settings.resume:
            Checkpoints(ctx.folder).clear()
        super().__init__(job.module, ctx.folder, ctx.settings.faults.checkpoint_seconds)
        self.history: History = self.notes.setdefault("history", [])
        counters = self.notes.get("counters", {})
        job.module.load_state_dict({k: torch.tensor(n) for k, n in counters.items()}, strict=False)
        if stage.warmup > (steps := self._steps * stage.epochs):
            log.warning(
                "the warm-up of %d steps outlasts the stage's %d, so the rate reaches only %.3g of "
                "%g: shorten it with --set %s.warmup=%d",
                stage.warmup, steps, stage.rate * steps / stage.warmup, stage.rate,
                ctx.folder.name, steps // 10,
            )  # fmt: skip

    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        settings, devices, first = self._ctx.settings, self._ctx.devices, start.epochs
        if first >= self._stage.epochs or (self._selector and self._selector.enough(self.history)):
            return
        loaders, made, lent = settings.loaders, None, set[int]()
        if loaders == "auto":
            loaders = 0 if devices[0] == "cpu" else default_workers() - len(devices)

        def data_of(item: _Item) -> Work | list[Batch]:
            advance(1)
            if not self._for_workers:  # so that dropout is the same after resuming
                torch.manual_seed(self._rng(_DROPOUT, item[0]).integers(2**31))
            if made and item[0] not in lent:  # a dead worker's item comes again
                lent.add(item[0])
                return next(made)
            return self._work(item)

        with ExitStack() as stack:
            left = self._steps * (self._stage.epochs - first) - start.items
            advance = stack.enter_context(progress("steps", left))
            if settings.tensorboard:
                folder = (self._ctx.run.path / "tensorboard" / self._ctx.folder.name).resolve()
                self._board = stack.enter_context(SummaryWriter(str(folder), purge_step=first + 1))
            driver: Replica | Replicas = self._own.take_up(start)
            if self._for_workers:
                gpus, seed = devices[0] != "cpu", int(self._rng(first).integers(2**31))
                team = stack.enter_context(self._ctx.machines.team(len(devices), gpus=gpus))
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)  # the workers have the cores
                driver = Replicas(team, self._for_workers, start, settings.sync, devices, seed)
            if loaders > 0 and not (self._for_workers and devices[0] == "cpu"):
                items = itertools.chain.from_iterable(self._plan(first))
                work = map(self._work, itertools.islice(items, start.items, None))
                helpers = stack.enter_context(self._ctx.machines.team(loaders))
                # Examples are drawn beside the steps too, by the thread that drives the loaders.
                made = prefetched(parallel_map(helpers, Renderer.step, self._job.renderer, work))
                stack.callback(made.close)
            yield from driver.epochs(
                self._plan(first), self._schedule, data_of, hook, lambda item: f"step {item[0] + 1}"
            )

    def after_epoch(self, epoch: Epoch) -> bool:
        self.flat.write(epoch.weights)
        loss = {"train_loss": self._loss(epoch)}
        self.history.append(loss | (evaluate(self._job, self._dev) if self._dev else {}))
        if self._selector:
            self._selector.keep(self.history)
        self._tell(epoch)
        return bool(self._selector and self._selector.enough(self.history))

    def before_checkpoint(self, state: TrainState) -> None:
        buffers = self._job.module.named_buffers()
        self.notes["counters"] = {k: int(n) for k, n in buffers if k.endswith("batches_tracked")}

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *stream])

    def _plan(self, first: int) -> Iterator[list[_Item]]:
        """An epoch goes on in the data where the last one ended."""
        done, skipped = divmod(first * self._batches, self._pass_length)
        passes = (
            self._train.batches(self._rng(_ORDER, number)) for number in itertools.count(done)
        )
        batches = itertools.islice(itertools.chain.from_iterable(passes), skipped, None)
        size = self._ctx.settings.optimiser.accumulate
        for epoch in range(first, self._stage.epochs):
            own = list(itertools.islice(batches, self._batches))
            yield [
                (epoch * self._steps + n, own[n * size : (n + 1) * size])
                for n in range(self._steps)
            ]

    def _work(self, item: _Item) -> Work:
        rng = self._rng(_EXAMPLES, item[0])
        batches = [[self._train.example(key, rng) for key in keys] for keys in item[1]]
        return Work(batches, int(rng.integers(2**31)))

    def _schedule(self, epochs: float) -> float:
        step = int(epochs * self._steps) + 1
        return rate_factor(self._stage, step, self._steps * self._stage.epochs)

    def _loss(self, epoch: Epoch) -> float:
        work = epoch.work
        if work.refused == work.steps > 0 or not np.isfinite(epoch.weights).all():
            raise HubbubError(
                f"in epoch {epoch.number} training stopped being finite: lower "
                f"{self._ctx.folder.name}.rate, or set precision=float32"
            )
        if work.refused:
            log.warning(
                "%d of %d steps were not finite, and were skipped", work.refused, work.steps
            )
        return work.loss / max(work.steps - work.refused, 1)

    def _tell(self, epoch: Epoch) -> None:
        scores = dict(self.history[-1])
        loss = scores.pop("train_loss")
        rate = self._stage.rate * self._schedule(epoch.number - 0.5 / self._steps)
        dev = {f"dev_{name}": value for name, value in scores.items()}
        self._ctx.run.record(**epoch.metrics() | {"loss": loss, "rate": rate} | dev)
        if board := self._board:
            named = {f"dev/{name}": value for name, value in scores.items()}
            named |= {"train/loss": loss, "train/rate": rate}
            for name, value in named.items():
                board.add_scalar(name, value, epoch.number)
            board.flush()
        shown = "".join(f", dev {n.upper()} {scores[n]:.2%}" for n in ("der", "eer") if n in scores)
        log.info("  epoch %d: loss %.3f%s", epoch.number, loss, shown)
