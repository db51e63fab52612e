"""Cross-entropy epochs on the workers' replicas. Each ends with their mean in the module.

These epochs do not overlap, because the same workers evaluate and realign between them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hubbub.asr.data.examples import Example, named, total_frames
from hubbub.asr.models.mlp import Mlp
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.frame_job import FrameJob, Stretch, schedule
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.base.stopping import signals_delayed, stop_requested
from hubbub.features.transform import InputTransform
from hubbub.training.flat import FlatParameters
from hubbub.training.guard import Guard
from hubbub.training.job import CheckpointHook, StepStats, TrainState
from hubbub.training.replicas.driver import Replicas
from hubbub.training.step import NonFiniteStep, Stepper


class SharedEpochs:
    def __init__(
        self,
        ctx: StageContext,
        guard: Guard,
        module: Mlp,
        stepper: Stepper,
        transform: InputTransform,
        targets_of: Callable[[Example], Array],
    ) -> None:
        self._ctx, self._guard, self._stepper, self._flat = (
            ctx,
            guard,
            stepper,
            FlatParameters(module),
        )
        self._targets_of = targets_of
        self._job = FrameJob(
            module.layers(), transform, ctx.settings.ce, ctx.sizes.ce_rate,
            ctx.sizes.ce_minibatch, ctx.compute, len(ctx.replicas),
        )  # fmt: skip
        self._replicas: Replicas | None = None
        self._lr_scale = math.nan
        log.info("  %d replicas, by %s", len(ctx.replicas), ctx.settings.sync.method)

    def train(self, epoch: int) -> dict[str, Any]:
        ctx, job, lr_scale = self._ctx, self._job, self._stepper.lr_scale
        plan = job.stretches(ctx.train, ctx.rng(2, epoch))
        if self._replicas is None or lr_scale != self._lr_scale:  # the guard has gone back
            seed, start = int(ctx.rng(8, epoch).integers(2**31)), self._start(epoch, len(plan))
            self._replicas = Replicas(ctx.team, job, start, ctx.settings.sync, ctx.replicas, seed)
            self._lr_scale = lr_scale

        def keep(state: TrainState) -> None:
            if state.epochs == epoch:
                self._take(state)
                self._guard.keep(({}, state.saved()[1] | {"of": len(plan)}))

        def data_of(item: Stretch) -> Any:
            advance(1 / len(plan))
            return [(ctx.feats(e), self._targets_of(e)) for e in item.examples], item.frames

        with progress(f"epoch {epoch + 1} of {ctx.sizes.epochs}", 1) as advance, signals_delayed():
            (found,) = self._replicas.epochs(
                [plan], lambda done: lr_scale * schedule(done / ctx.sizes.epochs), data_of,
                CheckpointHook(self._guard.due, keep, each_epoch=True), lambda item: named(item.examples),
            )  # fmt: skip
            if not math.isfinite(found.loss):
                raise NonFiniteStep
            if stop_requested():
                keep(replace(found.state, epochs=epoch, items=len(plan) - 1, work=found.work))
        self._take(found.state)
        loss = found.loss * found.work.steps * job.minibatch / total_frames(ctx.train)
        return {"loss": loss, "replica_distance": found.distance}

    def close(self) -> None:
        if self._replicas:
            self._replicas.release()

    def _start(self, epoch: int, items: int) -> TrainState:
        start = TrainState(self._flat.read(), self._stepper.optimiser_arrays(), epoch)
        if not self._guard.place:
            return start
        _, place = self._guard.place  # other workers may have cut other items
        done = place["items"] * items // place["of"]
        return replace(start, items=done, work=StepStats(**place["work"]))

    def _take(self, state: TrainState) -> None:
        self._flat.write(state.weights)
        self._stepper.restore_optimisers(state.optimiser)
