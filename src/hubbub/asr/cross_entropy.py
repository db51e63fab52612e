"""Cross-entropy training on shuffled frames, with targets that the network itself improves."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.alignment import Alignments, realign
from hubbub.asr.examples import Example, total_frames
from hubbub.asr.frame_job import FrameJob, Stretch, stepper_of
from hubbub.asr.frames import shuffled_frames
from hubbub.asr.network import Perceptron, Scorer, initial_layers
from hubbub.asr.workshop import Workshop
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.features.transform import InputTransform
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import parallel_map
from hubbub.training.flat import Flat
from hubbub.training.guard import Guard
from hubbub.training.replicas import Replicas
from hubbub.training.step import NonFiniteStep

MODEL, ALIGNMENTS = "acoustic.safetensors", "alignments.store"

_WARM_UP = 0.03
_PRIOR_FLOOR = 0.05  # of an even share: a state that is hardly seen must not win by its rarity


def _schedule(done: float) -> float:
    """The factor on the rate, by the share of training that is done."""
    return min(done / _WARM_UP, 1 - done)


def train_cross_entropy(
    shop: Workshop, model: AcousticModel, first: Alignments, folder: Path
) -> dict[str, float]:
    """Give ``model`` a network, and leave it in ``folder`` with its own alignments."""
    settings, frames = shop.settings.ce, total_frames(shop.train)
    epochs, minibatch = shop.sizes.epochs, shop.sizes.ce_minibatch
    sizes = [len(model.transform.shift), *shop.sizes.hidden, model.system.pdfs]
    log.info("  %s units, %d epochs, %s", "-".join(map(str, sizes)), epochs, shop.arithmetic)
    rng = shop.rng(1)
    module = Perceptron(initial_layers(sizes, rng), shop.arithmetic, settings.dropout, rng)
    stepper = stepper_of(module, shop.sizes.ce_rate, settings.weight_decay)
    guard = Guard(stepper, folder / "checkpoint.safetensors")
    aligned, pdf = shop.train + shop.held_out, model.system.transitions.pdf
    aligner = Aligner(model.system, shop.language.vocabulary(aligned))
    alignments = Alignments(folder / ALIGNMENTS) if (folder / ALIGNMENTS).exists() else first

    def targets_of(example: Example) -> Array:
        return pdf[alignments(example)]

    def with_priors() -> AcousticModel:
        counts = np.bincount(pdf[1:], alignments.tid_counts(shop.train, model.system)[1:])
        priors = np.maximum(counts / counts.sum(), _PRIOR_FLOOR / len(counts))
        return replace(model, log_priors=np.log(priors).astype(np.float32))

    shared = _SharedEpochs(shop, module, model.transform, targets_of) if shop.replicas else None

    def train_here(epoch: int) -> dict[str, Any]:
        module.rng = rng = shop.rng(2, epoch)
        seen, total = 0, torch.zeros((), device=shop.arithmetic.device)
        with progress(f"epoch {epoch + 1} of {epochs}", frames) as advance:
            for inputs, targets in shuffled_frames(
                shop.train, shop.banks, targets_of, model.transform,
                settings.augmentation, minibatch, rng,
            ):  # fmt: skip
                logits = module(shop.arithmetic.tensor(inputs))
                loss = cross_entropy(logits, shop.arithmetic.tensor(targets), reduction="sum")
                done = (epoch + (seen + len(targets) / 2) / frames) / epochs
                stepper.step(loss / minibatch, _schedule(done))
                seen, total = seen + len(targets), total + loss.detach()
                advance(len(targets))
        return {"loss": float(total) / seen}

    def train_epoch(epoch: int) -> float:
        started = time.perf_counter()
        notes = shared.train(epoch, stepper.caution) if shared else train_here(epoch)
        guard.notes.update(notes, rate=frames / (time.perf_counter() - started))
        scorer = Scorer.of(module, model, shop.worker_arithmetic)  # priors of 1: plain logits
        items = (
            [(model.transform.centred(banks), targets_of(example)) for example, banks in batch]
            for batch in shop.banks.batches(shop.held_out, "dev")
        )
        sums = sum(parallel_map(shop.team, _loss_and_hits, scorer, items), np.zeros(2))
        dev_loss, accuracy = (sums / total_frames(shop.held_out)).tolist()
        guard.notes.update(dev_loss=dev_loss, dev_accuracy=accuracy)
        return dev_loss

    # The last realignment gives sequence training its references.
    parts = settings.realignments + 1
    realign_after = {math.ceil(epochs * part / parts) for part in range(1, parts + 1)}
    for epoch, _ in guard.rounds(epochs, train_epoch):
        shop.run.record(epoch=epoch + 1, **guard.notes)
        told = "loss {loss:.3f}, dev loss {dev_loss:.3f}, dev accuracy {dev_accuracy:.1%}"
        told += ", {rate:,.0f} frames a second"
        if guard.notes.get("replica_distance"):
            told += ", replicas {replica_distance:.2%} apart"
        log.info("  epoch %d: %s", epoch + 1, told.format(**guard.notes))
        if epoch + 1 in realign_after:
            scorer = Scorer.of(module, with_priors(), shop.worker_arithmetic)
            alignments = realign(
                shop.team, aligned, shop.banks, aligner, scorer, alignments, folder / ALIGNMENTS
            )
    if shared:
        shared.close()
    replace(with_priors(), layers=module.layers()).save(folder / MODEL)
    return guard.notes | {"epochs": epochs, "setbacks": guard.setbacks}


class _SharedEpochs:
    """Epochs on the workers' replicas. Each ends with their mean in the module.

    These epochs do not overlap, because the same workers evaluate and realign between them.
    """

    def __init__(
        self,
        shop: Workshop,
        module: Perceptron,
        transform: InputTransform,
        targets_of: Callable[[Example], Array],
    ) -> None:
        self._shop, self._flat, self._targets_of = shop, Flat(module), targets_of
        self._job = FrameJob(
            module.layers(), transform, shop.settings.ce, shop.sizes.ce_rate,
            shop.sizes.ce_minibatch, shop.arithmetic, len(shop.replicas),
        )  # fmt: skip
        self._replicas: Replicas | None = None
        self._caution = math.nan
        log.info("  %d replicas, by %s", len(shop.replicas), shop.settings.sync.method)

    def train(self, epoch: int, caution: float) -> dict[str, Any]:
        shop, job = self._shop, self._job
        if self._replicas is None or caution != self._caution:  # the guard has gone back
            seed, weights = int(shop.rng(8, epoch).integers(2**31)), self._flat.read()
            sync = shop.settings.sync
            self._replicas = Replicas(shop.team, job, weights, sync, shop.replicas, seed)
            self._caution = caution
        with progress(f"epoch {epoch + 1} of {shop.sizes.epochs}", 1) as advance:
            plan = job.stretches(shop.train, shop.rng(2, epoch))

            def data_of(item: Stretch) -> Any:
                advance(1 / len(plan))
                return [(shop.banks(e), self._targets_of(e)) for e in item.examples], item.frames

            (found,) = self._replicas.epochs(
                [plan], lambda done: caution * _schedule(done / shop.sizes.epochs), data_of, epoch
            )
        if not math.isfinite(found.loss):
            raise NonFiniteStep
        self._flat.write(found.weights)
        loss = found.loss * found.work.steps * job.minibatch / total_frames(shop.train)
        return {"loss": loss, "replica_distance": found.distance}

    def close(self) -> None:
        if self._replicas:
            self._replicas.release()


def _loss_and_hits(scorer: Scorer, batch: list[tuple[Array, Array]]) -> Array:
    logits = torch.from_numpy(scorer.scores(torch.cat([scorer.inputs(b) for b, _ in batch])))
    targets = torch.from_numpy(np.concatenate([targets for _, targets in batch])).long()
    loss = cross_entropy(logits, targets, reduction="sum")
    return np.array([float(loss), float((logits.argmax(1) == targets).sum())])
