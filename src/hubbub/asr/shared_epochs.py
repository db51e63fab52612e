"""Cross-entropy epochs on the workers' replicas. Each ends with their mean in the module.

These epochs do not overlap, because the same workers evaluate and realign between them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hubbub.asr.examples import Example, named, total_frames
from hubbub.asr.frame_job import FrameJob, Stretch, schedule
from hubbub.asr.network import Perceptron
from hubbub.asr.workshop import Workshop
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.base.stopping import signals_delayed, stop_requested
from hubbub.features.transform import InputTransform
from hubbub.training.flat import Flat
from hubbub.training.guard import Guard
from hubbub.training.job import Keeper, Outcome, Standing
from hubbub.training.replicas import Replicas
from hubbub.training.step import NonFiniteStep, Stepper


class SharedEpochs:
    def __init__(
        self,
        shop: Workshop,
        guard: Guard,
        module: Perceptron,
        stepper: Stepper,
        transform: InputTransform,
        targets_of: Callable[[Example], Array],
    ) -> None:
        self._shop, self._guard, self._stepper, self._flat = shop, guard, stepper, Flat(module)
        self._targets_of = targets_of
        self._job = FrameJob(
            module.layers(), transform, shop.settings.ce, shop.sizes.ce_rate,
            shop.sizes.ce_minibatch, shop.arithmetic, len(shop.replicas),
        )  # fmt: skip
        self._replicas: Replicas | None = None
        self._caution = math.nan
        log.info("  %d replicas, by %s", len(shop.replicas), shop.settings.sync.method)

    def train(self, epoch: int) -> dict[str, Any]:
        shop, job, caution = self._shop, self._job, self._stepper.caution
        plan = job.stretches(shop.train, shop.rng(2, epoch))
        if self._replicas is None or caution != self._caution:  # the guard has gone back
            seed, start = int(shop.rng(8, epoch).integers(2**31)), self._start(epoch, len(plan))
            self._replicas = Replicas(
                shop.team, job, start, shop.settings.sync, shop.replicas, seed
            )
            self._caution = caution

        def keep(standing: Standing) -> None:
            if standing.epochs == epoch:
                self._take(standing)
                self._guard.keep(({}, standing.saved()[1] | {"of": len(plan)}))

        def data_of(item: Stretch) -> Any:
            advance(1 / len(plan))
            return [(shop.banks(e), self._targets_of(e)) for e in item.examples], item.frames

        with progress(f"epoch {epoch + 1} of {shop.sizes.epochs}", 1) as advance, signals_delayed():
            (found,) = self._replicas.epochs(
                [plan], lambda done: caution * schedule(done / shop.sizes.epochs), data_of,
                Keeper(self._guard.due, keep, each_epoch=True), lambda item: named(item.examples),
            )  # fmt: skip
            if not math.isfinite(found.loss):
                raise NonFiniteStep
            if stop_requested():  # too late for any item to bring a checkpoint
                keep(replace(found.standing, epochs=epoch, items=len(plan) - 1, work=found.work))
        self._take(found.standing)
        loss = found.loss * found.work.steps * job.minibatch / total_frames(shop.train)
        return {"loss": loss, "replica_distance": found.distance}

    def close(self) -> None:
        if self._replicas:
            self._replicas.release()

    def _start(self, epoch: int, items: int) -> Standing:
        start = Standing(self._flat.read(), self._stepper.optimiser_arrays(), epoch)
        if not self._guard.place:
            return start
        _, place = self._guard.place  # other workers may have cut the epoch into other items
        done = place["items"] * items // place["of"]
        return replace(start, items=done, work=Outcome(**place["work"]))

    def _take(self, standing: Standing) -> None:
        self._flat.write(standing.weights)
        self._stepper.restore_optimisers(standing.optimiser)
