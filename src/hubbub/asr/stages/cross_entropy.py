"""Cross-entropy training on shuffled frames, with targets that the network itself improves."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from hubbub.asr.data.batches import shuffled_frames
from hubbub.asr.data.examples import Example, total_frames
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.mlp import Mlp, Scorer, initial_layers
from hubbub.asr.stages.alignments import Alignments, realign
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.frame_job import schedule, stepper_of
from hubbub.asr.stages.shared_epochs import SharedEpochs
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import parallel_map
from hubbub.training.checkpoints import Saved
from hubbub.training.guard import Guard

MODEL, ALIGNMENTS = "acoustic.safetensors", "alignments.store"

_PRIOR_FLOOR = 0.05  # of an even share: a state that is hardly seen must not win by its rarity


def train_cross_entropy(
    ctx: StageContext, model: AcousticModel, first: Alignments, folder: Path
) -> dict[str, float]:
    """Give ``model`` a network, and leave it in ``folder`` with its own alignments."""
    settings, frames = ctx.settings.ce, total_frames(ctx.train)
    epochs, minibatch = ctx.sizes.epochs, ctx.sizes.ce_minibatch
    sizes = [len(model.transform.shift), *ctx.sizes.hidden, model.system.pdfs]
    log.info("  %s units, %d epochs, %s", "-".join(map(str, sizes)), epochs, ctx.compute)
    rng = ctx.rng(1)
    module = Mlp(initial_layers(sizes, rng), ctx.compute, settings.dropout, rng)
    stepper = stepper_of(module, ctx.sizes.ce_rate, settings.weight_decay)
    guard = Guard(stepper, folder, ctx.settings.faults.checkpoint_seconds)
    aligned, pdf = ctx.train + ctx.held_out, model.system.transitions.pdf
    aligner = Aligner(model.system, ctx.language.vocabulary(aligned))
    # The last realignment gives sequence training its references.
    parts = settings.realignments + 1
    realign_after = sorted({math.ceil(epochs * part / parts) for part in range(1, parts + 1)})
    # Each has its own file, so that any checkpoint finds the targets that go with it.
    files = {
        n: folder / (ALIGNMENTS if n == epochs else f"{n}-{ALIGNMENTS}") for n in realign_after
    }
    made = [path for after, path in files.items() if after <= guard.done]
    alignments = Alignments(made[-1]) if made else first

    def targets_of(example: Example) -> Array:
        return pdf[alignments(example)]

    def with_priors() -> AcousticModel:
        counts = np.bincount(pdf[1:], alignments.tid_counts(ctx.train, model.system)[1:])
        priors = np.maximum(counts / counts.sum(), _PRIOR_FLOOR / len(counts))
        return replace(model, log_priors=np.log(priors).astype(np.float32))

    shared = None
    if ctx.replicas:
        shared = SharedEpochs(ctx, guard, module, stepper, model.transform, targets_of)

    def train_here(epoch: int) -> dict[str, Any]:
        module.rng, seen, total = (
            ctx.rng(9, epoch),
            0,
            torch.zeros((), device=ctx.compute.device),
        )
        if guard.place:
            _, place = guard.place
            module.rng.bit_generator.state, seen = place["rng"], place["seen"]
            total += place["loss"]

        def now() -> Saved:
            return {}, {"rng": module.rng.bit_generator.state, "seen": seen, "loss": float(total)}

        with (
            progress(f"epoch {epoch + 1} of {epochs}", frames - seen) as advance,
            guard.stepping(now) as pause,
        ):
            for inputs, targets in shuffled_frames(
                ctx.train, ctx.feats, targets_of, model.transform,
                settings.augmentation, minibatch, ctx.rng(2, epoch), seen,
            ):  # fmt: skip
                logits = module(ctx.compute.tensor(inputs))
                loss = cross_entropy(logits, ctx.compute.tensor(targets), reduction="sum")
                done = (epoch + (seen + len(targets) / 2) / frames) / epochs
                stepper.step(loss / minibatch, schedule(done))
                seen, total = seen + len(targets), total + loss.detach()
                advance(len(targets))
                pause()
        return {"loss": float(total) / seen}

    def train_epoch(epoch: int) -> float:
        started = time.perf_counter()
        notes = shared.train(epoch) if shared else train_here(epoch)
        guard.notes.update(notes, rate=frames / (time.perf_counter() - started))
        scorer = Scorer.of(module, model, ctx.worker_compute)  # priors of 1: plain logits
        items = (
            [(model.transform.cmvn(feats), targets_of(example)) for example, feats in batch]
            for batch in ctx.feats.batches(ctx.held_out, "dev")
        )
        sums = sum(parallel_map(ctx.team, _loss_and_hits, scorer, items), np.zeros(2))
        dev_loss, accuracy = (sums / total_frames(ctx.held_out)).tolist()
        guard.notes.update(dev_loss=dev_loss, dev_accuracy=accuracy)
        return dev_loss

    for epoch, _ in guard.rounds(epochs, train_epoch):
        ctx.run.record(epoch=epoch + 1, **guard.notes)
        told = "loss {loss:.3f}, dev loss {dev_loss:.3f}, dev accuracy {dev_accuracy:.1%}"
        told += ", {rate:,.0f} frames a second"
        if guard.notes.get("replica_distance"):
            told += ", replicas {replica_distance:.2%} apart"
        log.info("  epoch %d: %s", epoch + 1, told.format(**guard.notes))
        if epoch + 1 in files:
            scorer = Scorer.of(module, with_priors(), ctx.worker_compute)
            alignments = realign(
                ctx.team, aligned, ctx.feats, aligner, scorer, alignments, files[epoch + 1]
            )
    if shared:
        shared.close()
    for after in realign_after[:-1]:
        files[after].unlink(missing_ok=True)
    replace(with_priors(), layers=module.layers()).save(folder / MODEL)
    return guard.notes | {"epochs": epochs, "setbacks": guard.setbacks}


def _loss_and_hits(scorer: Scorer, batch: list[tuple[Array, Array]]) -> Array:
    logits = torch.from_numpy(scorer.scores(torch.cat([scorer.inputs(b) for b, _ in batch])))
    targets = torch.from_numpy(np.concatenate([targets for _, targets in batch])).long()
    loss = cross_entropy(logits, targets, reduction="sum")
    return np.array([float(loss), float((logits.argmax(1) == targets).sum())])
