"""The refiner's stages: it learns from what the real first pass and SOND make of recordings."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import cross_entropy

from hubbub.base.arrays import Array
from hubbub.base.progress import log, progress
from hubbub.diarization import objective
from hubbub.diarization.data.example import SECONDS_PER_FRAME, Example, labels_of
from hubbub.diarization.data.turn_taking import TurnPattern
from hubbub.diarization.jobs import StageJob
from hubbub.diarization.model import FILE, Model
from hubbub.diarization.network.power_set import classes_of
from hubbub.diarization.network.refiner import SLOTS, Refiner
from hubbub.diarization.pipeline.listener import Listener
from hubbub.diarization.pipeline.sond_pass import evidence_of
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.rendering import Batch, Renderer, stacked
from hubbub.diarization.selection import Selector
from hubbub.diarization.settings import TrainSettings
from hubbub.diarization.sources import Sources
from hubbub.diarization.stages import fit
from hubbub.diarization.thresholds import SondPass
from hubbub.diarization.trainer import StageContext
from hubbub.features.mixing import Mix
from hubbub.formats.store import Record, Store, store_writer
from hubbub.runtime.mapping import parallel_map
from hubbub.training.compute import Compute, prepare_process

_CHUNK = 250  # frames of 80 ms


def write_evidence(
    sources: Sources, listener: Listener, ctx: StageContext, model: Model
) -> dict[str, Any]:
    """Returns the first pass's DER on dev's frames, if there are any."""
    counts, context = Counter[str](), (listener, copy.deepcopy(model))
    for name in ("train", "dev"):
        total, items = sources.whole(dev=name == "dev")
        with (
            ctx.machines.helpers(needed=total > 8) as team,
            store_writer(ctx.folder / f"{name}.store") as add,
            progress("conversations", total) as advance,
        ):
            for number, record in enumerate(parallel_map(team, _record, context, items)):
                if record:
                    add(str(number), record)
                if record and name == "dev":
                    tables = (torch.from_numpy(record[key]) for key in ("first", "labels"))
                    counts.update(objective.frame_counts(*tables))
                advance(1)
    return {"first_pass_der": 100 * objective.frame_rates(counts)["der"]} if counts else {}


def refine(evidence: Path, ctx: StageContext, model: Model) -> dict[str, Any]:
    settings, stage = ctx.settings, ctx.settings.refining
    train, dev = (Store(evidence / f"{name}.store") for name in ("train", "dev"))
    if not train:
        log.warning("the first pass hears no speech in these data, so no refiner is trained")
        model.save(ctx.folder / FILE)
        return {"epochs": 0}
    torch.manual_seed(settings.seed)
    refiner = copy.deepcopy(model.refiner) or Refiner(stage.network)
    selector = Selector(replace(model, refiner=refiner), settings.selection, ctx.folder, "refiner")
    held = _Whole(dev) if dev else None
    return fit(ctx, RefinerJob(refiner, settings), selector, _Chunks(train, stage.batch_size), held)


def targets(first: Array, truth: Array) -> Array:
    """Who of the first pass's speakers should speak, from two tables (frames, speakers).

    They are matched as DER matches them. Someone whom it has not found counts as the one whom it
    took them for, and a speaker too many should be silent.
    """
    common = truth.T.astype(np.float32) @ first
    owners, (found, matched) = common.argmax(1), linear_sum_assignment(-common)
    owners[found] = np.where(common[found, matched] > 0, matched, owners[found])
    return truth @ (owners[:, None] == np.arange(first.shape[1]))


def _record(context: tuple[Listener, Model], item: tuple[Mix, TurnPattern]) -> Record:
    prepare_process()
    (listener, model), (mix, turns) = context, item
    rate = model.front_end.sample_rate
    waveform = Waveform.of(mix.samples(rate), rate)
    if not (first := listener.speakers(waveform, states=True)).active.any():
        return {}
    evidence = evidence_of(
        model.on(Compute.choose("cpu", "float32")), waveform, first, {}, SondPass()
    )
    frames, chosen = len(evidence.shares), np.argsort(-evidence.shares.sum(0))[:SLOTS]
    (shared, own), shares = evidence.rows(0, frames), evidence.shares[:, chosen]
    width, seconds = max(turns.speakers, 1), frames * SECONDS_PER_FRAME
    truth = labels_of(turns.starts, turns.ends, turns.roles, width, seconds)
    labels = targets(shares, truth)
    return {"frames": shared, "speakers": own[chosen], "labels": labels, "first": shares > 0.5}


@dataclass(frozen=True)
class _Whole:
    store: Store

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        return [[key] for key in self.store]

    def example(self, key: str, rng: np.random.Generator) -> Example:
        record = self.store[key]
        return Example(record["frames"], record["speakers"], record["labels"])


@dataclass(frozen=True)
class _Chunks(_Whole):
    size: int

    def batches(self, rng: np.random.Generator) -> list[list[Any]]:
        keys = rng.permutation(list(self.store))
        return np.resize(keys, (-(-len(keys) // self.size), self.size)).tolist()

    def example(self, key: str, rng: np.random.Generator) -> Example:
        record = self.store[key]
        start = int(rng.integers(max(len(record["labels"]) - _CHUNK, 0) + 1))
        span = slice(start, start + _CHUNK)
        return Example(record["frames"][span], record["speakers"][:, span], record["labels"][span])


class _Padder(Renderer):
    def batch(self, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        frames: list[Any] = [own.sound for own in examples]
        labels = stacked([own.labels for own in examples])
        classes = np.stack([classes_of(own, self.shape.at_once) for own in labels])
        speakers = stacked([own.profiles for own in examples])
        return Batch(stacked(frames), list(map(len, frames)), classes, speakers, labels)


class RefinerJob(StageJob):
    """A batch's features and profiles are the evidence of frames and of speakers."""

    network: Refiner

    def __init__(self, refiner: Refiner, settings: TrainSettings) -> None:
        super().__init__(refiner, refiner, settings, settings.refining)
        shape = settings.network.model_copy(update={"at_once": refiner.shape.at_once})
        self.renderer = self.plain_renderer = _Padder(settings.features, shape)

    def _loss(self, batch: Batch) -> Tensor:
        return self._forward(batch)[1]

    def scores(self, batches: Iterable[Batch]) -> dict[str, float]:
        counts, losses, network = Counter[str](), [], self.network
        for batch in batches:
            logits, loss = self._forward(batch)
            guessed = network.members(batch.labels.shape[2])[logits[0].argmax(1)] > 0
            counts.update(objective.frame_counts(guessed, network.compute.tensor(batch.labels[0])))
            losses.append(float(loss))
        return {"loss": float(np.mean(losses))} | objective.frame_rates(counts)

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        arrays = batch.features, batch.profiles, batch.classes
        frames, speakers, classes = map(self.network.compute.tensor, arrays)
        logits = self.network(frames, speakers)
        return logits, cross_entropy(logits.flatten(0, 1), classes.flatten())
