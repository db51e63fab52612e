"""Cross-entropy training, in this process or on replicas, on targets that the network improves."""

import copy
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hubbub.asr.data.batches import Minibatch, Pool, Shuffler
from hubbub.asr.data.examples import Example, named, sentences, total_frames
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.batcher import ROW_MULTIPLE
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.settings import CrossEntropy
from hubbub.asr.stages.alignments import Alignments, align_by_network
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.progress import log, progress
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import parallel_map
from hubbub.training.compute import Compute
from hubbub.training.fit import Trainer
from hubbub.training.job import CheckpointHook, Epoch, ReplicaSpec, StepStats, TrainState
from hubbub.training.muon import Muon
from hubbub.training.replicas.driver import Replicas
from hubbub.training.replicas.replica import Replica
from hubbub.training.step import Optimiser, Stepper

MODEL, ALIGNMENTS = "acoustic.safetensors", "alignments.store"

_CLIP, _WARM_UP = 5.0, 0.03
_PRIOR_FLOOR = 0.05  # of an even share: a state that is hardly seen must not win by its rarity


@dataclass
class CrossEntropyJob:
    """An item is a ready minibatch, or a pool with its utterances' features and pdfs."""

    network: Network
    shuffler: Shuffler
    settings: CrossEntropy
    compute: Compute

    @property
    def frames(self) -> int:
        """The output frames of a full minibatch."""
        return self.shuffler.size * self.shuffler.batcher.chunk

    def start(self, spec: ReplicaSpec) -> Stepper:
        """Muon for the hidden matrices, and AdamW for the rest."""
        compute = replace(self.compute, device=spec.device)
        rate = self.settings.rate
        decay = self.settings.weight_decay
        self.network.use(compute, self.settings.dropout).rng = np.random.default_rng(spec.seed)
        hidden, decayed, others = self.network.parameter_groups()
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
        adam = torch.optim.AdamW(groups, rate, (0.9, 0.98), weight_decay=decay, fused=True)
        muon: list[Optimiser] = [Muon(hidden, rate, decay, compute)] if hidden else []
        return Stepper(self.network, adam, *muon, clip=_CLIP)

    def batches(self, data: Minibatch | tuple[Pool, list[Any]]) -> Iterable[Minibatch]:
        if isinstance(data, Minibatch):
            return [data]
        return self.shuffler.minibatches(*data, self.network.rng)

    def loss(self, batch: Minibatch) -> Tensor:
        inputs, targets = map(self.network.compute.tensor, (batch.inputs, batch.targets))
        logits = self.network(inputs, torch.from_numpy(batch.lengths)).flatten(0, 1)
        return cross_entropy(logits, targets, ignore_index=-1, reduction="sum") / self.frames


@dataclass(frozen=True)
class _Plan:
    """An epoch's work items."""

    bounds: Array
    """The rows before each item, and the total."""
    middles: Array
    """The share of the epoch that is done at each item's middle."""
    data: Callable[[int], Iterator[Any]]
    """Each item's data, from a given item on."""


class CrossEntropyTrainer(Trainer):
    """Epochs do not overlap, because the same workers evaluate and realign between them."""

    def __init__(
        self, ctx: StageContext, model: AcousticModel, network: Network, first: Path, folder: Path
    ) -> None:
        """``first`` holds the first alignments."""
        self._ctx, self._model, self._network, self._folder = ctx, model, network, folder
        settings, batcher = ctx.settings.ce, network.batcher(model.transform, model.usual_frames)
        size = batcher.rows_in(settings.minibatch)
        if ctx.replicas:  # they share out a minibatch, so each makes as many steps as one would
            multiple = ROW_MULTIPLE if batcher.by_frame else 1
            size = max(size // len(ctx.replicas) // multiple, 1) * multiple
        self._shuffler = Shuffler(batcher, model.front_end, settings.augmentation, size)
        no_priors = np.zeros_like(model.log_priors)
        self._scorer = Scorer.of(network, batcher, no_priors, ctx.worker_compute)
        super().__init__(network, folder, ctx.settings.faults.checkpoint_seconds, math.inf)
        # The last realignment gives sequence training its references. Each has its own file, so
        # that any checkpoint finds the targets that go with it.
        parts = settings.realignments + 1
        after = sorted({math.ceil(settings.epochs * part / parts) for part in range(1, parts + 1)})
        self._files = {0: first} | {n: folder / f"{n}-{ALIGNMENTS}" for n in after}
        self._files[settings.epochs] = folder / ALIGNMENTS
        self._alignments = Alignments(
            self._files[max(n for n in self._files if n <= self.finished)]
        )

    def train(self) -> dict[str, Any]:
        """Leave the model and its own alignments in the folder, and return the summary."""
        ctx, count = self._ctx, sum(p.numel() for p in self._network.parameters())
        told = f"{self._network.kind} of {count:,} weights, {ctx.settings.ce.epochs} epochs"
        shared = f", {len(ctx.replicas)} replicas by {ctx.settings.sync.method}"
        log.info("  %s, %s%s", told, ctx.compute, shared if ctx.replicas else "")
        self.fit()
        for path in list(self._files.values())[1:-1]:
            path.unlink(missing_ok=True)
        trained = replace(self._model, network=self._network.trained(), log_priors=self._priors())
        trained.save(self._folder / MODEL)
        return self.notes | {"epochs": ctx.settings.ce.epochs, "setbacks": self.setbacks}

    def epochs(self, start: TrainState, hook: CheckpointHook) -> Generator[Epoch, None, None]:
        ctx, epochs = self._ctx, self._ctx.settings.ce.epochs
        job = CrossEntropyJob(
            copy.deepcopy(self._network), self._shuffler, ctx.settings.ce, ctx.compute
        )
        driver: Replica | Replicas | None = None

        def keep(state: TrainState) -> None:
            if state.epochs == number:  # in rows, as other workers cut an epoch into other items
                self.notes["place"] = {"seen": int(plan.bounds[state.items])}
                if not ctx.replicas:
                    self.notes["place"]["rng"] = job.network.rng.bit_generator.state
                hook.keep(state)

        def schedule(done: float) -> float:
            done = (number + plan.middles[int((done - number) * len(plan.middles))]) / epochs
            return self.lr_scale * float(min(done / _WARM_UP, 1 - done))

        def data_of(item: int) -> Any:
            advance(int(plan.bounds[item + 1] - plan.bounds[item]))
            return next(data) if isinstance(driver, Replica) else next(plan.data(item))

        for number in range(start.epochs, epochs):
            started, place = time.perf_counter(), self.notes.get("place", {})
            plan = self._shared_plan(number) if ctx.replicas else self._local_plan(number)
            seen = place.get("seen", plan.bounds[-1] * place.get("items", 0) // place.get("of", 1))
            first = int(np.searchsorted(plan.bounds, seen, "right")) - 1
            if driver is None:
                work = StepStats(loss=place["loss"] / job.frames) if "loss" in place else start.work
                driver = self._driver(
                    job, replace(start, items=first, work=work), len(plan.middles)
                )
            if not ctx.replicas:
                job.network.rng = rng = ctx.rng(Stream.CE_DROPOUT, number)
                rng.bit_generator.state = place.get("rng", rng.bit_generator.state)
            data, items = plan.data(first), [range(len(plan.middles))]
            with progress(f"epoch {number + 1} of {epochs}", plan.bounds[-1] - seen) as advance:
                (epoch,) = driver.epochs(
                    items, schedule, data_of, replace(hook, keep=keep),
                    lambda item: named(next(plan.data(item))[0].examples),  # noqa: B023
                )  # fmt: skip
            frames = total_frames(ctx.train)
            self.notes = {"loss": epoch.work.loss * job.frames * self._network.subsampling / frames}
            self.notes |= {"replica_distance": epoch.distance} if ctx.replicas else {}
            self.notes["rate"] = frames / (time.perf_counter() - started)
            yield epoch
        if isinstance(driver, Replicas):
            driver.release()

    def held_out_loss(self, epoch: Epoch) -> float:
        self.flat.write(epoch.weights)
        items = (
            [(feats, self._targets(example)) for example, feats in batch]
            for batch in self._ctx.feats.batches(self._ctx.held_out, "dev")
        )
        scorer = self._scorer.following(self._network)
        loss, hits, frames = np.sum(list(parallel_map(self._ctx.team, _sums, scorer, items)), 0)
        self.notes |= {"dev_loss": float(loss / frames), "dev_accuracy": float(hits / frames)}
        return self.notes["dev_loss"]

    def after_epoch(self, epoch: Epoch) -> None:
        ctx = self._ctx
        ctx.run.record(epoch=epoch.number, **self.notes)
        told = "loss {loss:.3f}, dev loss {dev_loss:.3f}, dev accuracy {dev_accuracy:.1%}"
        told += ", {rate:,.0f} frames a second"
        if self.notes.get("replica_distance"):
            told += ", replicas {replica_distance:.2%} apart"
        log.info("  epoch %d: %s", epoch.number, told.format(**self.notes))
        if path := self._files.get(epoch.number):
            aligned = ctx.train + ctx.held_out
            aligner = Aligner(self._model.system, ctx.language.vocabulary(sentences(aligned)))
            scorer = replace(self._scorer.following(self._network), log_priors=self._priors())
            align_by_network(ctx.team, aligned, ctx.feats, aligner, scorer, path, self._alignments)
            self._alignments = Alignments(path)

    def _driver(self, job: CrossEntropyJob, start: TrainState, items: int) -> Replica | Replicas:
        ctx = self._ctx
        if not ctx.replicas:
            return Replica(job, ReplicaSpec(0, ctx.compute.device, 0)).take_up(start)
        seed = int(ctx.rng(Stream.REPLICAS, start.epochs).integers(2**31))
        start = replace(start, items=min(start.items, items - 1))  # the last brings the weights
        return Replicas(ctx.team, job, start, ctx.settings.sync, ctx.replicas, seed)

    def _local_plan(self, epoch: int) -> _Plan:
        """Each minibatch is an item, made here from a large pool."""
        rng, size = self._ctx.rng(Stream.CE_ORDER, epoch), self._shuffler.size
        pools = self._shuffler.large_pools(self._ctx.train, rng)
        sizes = [np.diff([*pool.rows[::size], len(pool.rows)]) for pool in pools]

        def data(skipped: int) -> Iterator[Minibatch]:
            for pool, own, own_rng in zip(pools, sizes, rng.spawn(len(pools)), strict=True):
                if skipped < len(own):
                    yield from self._shuffler.minibatches(pool, self._read(pool), own_rng, skipped)
                skipped = max(skipped - len(own), 0)

        bounds = offsets_of(np.concatenate(sizes))
        return _Plan(bounds, (bounds[:-1] + np.diff(bounds) / 2) / bounds[-1], data)

    def _shared_plan(self, epoch: int) -> _Plan:
        """Each small pool is an item, which a replica shuffles."""
        ctx, rng = self._ctx, self._ctx.rng(Stream.CE_ORDER, epoch)
        pools = self._shuffler.small_pools(ctx.train, len(ctx.replicas), rng)
        return _Plan(
            offsets_of(np.array([len(pool.rows) for pool in pools])),
            (np.arange(len(pools)) + 0.5) / len(pools),
            lambda first: ((pool, list(self._read(pool))) for pool in pools[first:]),
        )

    def _read(self, pool: Pool) -> Iterator[tuple[Array, Array]]:
        return ((self._ctx.feats(example), self._targets(example)) for example in pool.examples)

    def _targets(self, example: Example) -> Array:
        return self._model.system.transitions.pdf[self._alignments(example)]

    def _priors(self) -> Array:
        system = self._model.system
        tids = self._alignments.tid_counts(self._ctx.train, system)
        counts = np.bincount(system.transitions.pdf[1:], tids[1:])
        priors = np.maximum(counts / counts.sum(), _PRIOR_FLOOR / len(counts))
        return np.log(priors).astype(np.float32)


def _sums(scorer: Scorer, batch: list[tuple[Array, Array]]) -> tuple[float, int, int]:
    """The loss, the correct frames and all frames of some utterances' features and pdfs."""
    scores = scorer.scores_of_each([scorer.batcher.cmvn(feats) for feats, _ in batch])
    logits = torch.from_numpy(np.concatenate(scores))
    targets = torch.from_numpy(np.concatenate([pdfs for _, pdfs in batch])).long()
    loss = cross_entropy(logits, targets, reduction="sum")
    return float(loss), int((logits.argmax(1) == targets).sum()), len(targets)
