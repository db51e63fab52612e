"""Cross-entropy training on shuffled frames, with targets that the network itself improves."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.alignment import Alignments, realign
from hubbub.asr.examples import Example, total_frames
from hubbub.asr.frames import shuffled_frames
from hubbub.asr.network import Perceptron, Scorer, initial_layers
from hubbub.asr.workshop import Workshop
from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import parallel_map
from hubbub.training.guard import Guard
from hubbub.training.muon import Muon
from hubbub.training.step import Stepper

MODEL, ALIGNMENTS = "acoustic.safetensors", "alignments.store"

_WARM_UP = 0.03
_CLIP = 5.0
_PRIOR_FLOOR = 0.05  # of an even share: a state that is hardly seen must not win by its rarity


def _stepper(module: Perceptron, rate: float, decay: float) -> Stepper:
    """Muon for the hidden matrices, and AdamW for the rest."""
    *hidden, output = module.weights
    groups: list[dict[str, Any]]
    groups = [{"params": [output]}, {"params": module.biases, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, rate, (0.9, 0.98), weight_decay=decay, fused=True)
    return Stepper(module, adam, Muon(hidden, rate, decay, module.arithmetic), clip=_CLIP)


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
    stepper = _stepper(module, shop.sizes.ce_rate, settings.weight_decay)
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

    def train_epoch(epoch: int) -> float:
        module.rng = rng = shop.rng(2, epoch)
        started, seen, total = (
            time.perf_counter(),
            0,
            torch.zeros((), device=shop.arithmetic.device),
        )
        with progress(f"epoch {epoch + 1} of {epochs}", frames) as advance:
            for inputs, targets in shuffled_frames(
                shop.train, shop.banks, targets_of, model.transform,
                settings.augmentation, minibatch, rng,
            ):  # fmt: skip
                logits = module(shop.arithmetic.tensor(inputs))
                loss = cross_entropy(logits, shop.arithmetic.tensor(targets), reduction="sum")
                done = (epoch + (seen + len(targets) / 2) / frames) / epochs
                stepper.step(loss / minibatch, min(done / _WARM_UP, 1 - done))
                seen, total = seen + len(targets), total + loss.detach()
                advance(len(targets))
        guard.notes.update(loss=float(total) / seen, rate=seen / (time.perf_counter() - started))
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
        log.info(
            f"  epoch {epoch + 1}: {told}, {{rate:,.0f}} frames a second".format(**guard.notes)
        )
        if epoch + 1 in realign_after:
            scorer = Scorer.of(module, with_priors(), shop.worker_arithmetic)
            alignments = realign(
                shop.team, aligned, shop.banks, aligner, scorer, alignments, folder / ALIGNMENTS
            )
    replace(with_priors(), layers=module.layers()).save(folder / MODEL)
    return guard.notes | {"epochs": epochs, "setbacks": guard.setbacks}


def _loss_and_hits(scorer: Scorer, batch: list[tuple[Array, Array]]) -> Array:
    logits = torch.from_numpy(scorer.scores(torch.cat([scorer.inputs(b) for b, _ in batch])))
    targets = torch.from_numpy(np.concatenate([targets for _, targets in batch])).long()
    loss = cross_entropy(logits, targets, reduction="sum")
    return np.array([float(loss), float((logits.argmax(1) == targets).sum())])
