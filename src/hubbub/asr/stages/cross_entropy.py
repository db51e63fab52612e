"""Cross-entropy training, maybe with lattice-free MMI, on targets that the network improves."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hubbub.asr.data.batches import Minibatch, Pool, Shuffler
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, named, sentences
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.batcher import ROW_MULTIPLE
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.sequence.lattice_free import LatticeFree
from hubbub.asr.settings import CrossEntropy
from hubbub.asr.stages.alignments import Alignments, align_by_network
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.first_stage import ALIGNMENTS, FirstStageTrainer, Plan, stepper_of
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.prefetch import prefetched
from hubbub.hmm.aligner import Aligner
from hubbub.training.compute import Compute
from hubbub.training.job import Epoch, ReplicaSpec
from hubbub.training.layers import with_gradient
from hubbub.training.replay import Replayable
from hubbub.training.step import Stepper

_CLIP = 5.0
_FEWEST_CHUNKS = 16  # in a minibatch
_LEAST = 1e-37  # a target's posterior that float32 can hold
_PRIOR_FLOOR = 0.05  # of an even share: a state that is hardly seen must not win by its rarity


@dataclass
class CrossEntropyJob:
    """An item is a ready minibatch, or a pool with its utterances' features and pdfs."""

    network: Network
    shuffler: Shuffler
    settings: CrossEntropy
    compute: Compute
    lattice_free: LatticeFree | None = None

    @property
    def frames(self) -> int:
        """The output frames of a full minibatch."""
        return self.shuffler.size * self.shuffler.batcher.chunk

    def start(self, spec: ReplicaSpec) -> Stepper:
        stepper = stepper_of(self.network, spec, self.settings, self.compute, _CLIP)
        self.shuffler = self.shuffler.on(self.network.compute)
        if self.lattice_free:
            self.lattice_free = replace(self.lattice_free, compute=self.network.compute)
        return stepper

    def batches(self, data: Minibatch | tuple[Pool, list[Any]]) -> Iterator[tuple[Tensor, ...]]:
        network = self.network
        made = (
            [data] if isinstance(data, Minibatch) else self.shuffler.minibatches(*data, network.rng)
        )
        for batch in made:
            tensors = map(network.compute.tensor, (batch.inputs, batch.targets))
            if network.replayable:
                yield Replayable(tensors)
            else:
                yield *tensors, torch.from_numpy(batch.lengths)

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, targets, *lengths = batch
        logits = self.network(inputs, lengths[0] if lengths else None)
        with torch.no_grad():
            gradient, places = logits.softmax(2), targets.clamp(min=0).view(len(logits), -1, 1)
            real = (targets >= 0).view_as(places)
            loss = -(gradient.gather(2, places).clamp_(min=_LEAST).log_() * real).sum()
            if not self.shuffler.batcher.by_frame and not (real.is_cpu and real.all()):
                gradient *= real
            gradient.scatter_add_(2, places, -real.to(gradient.dtype))
        if mmi := self.lattice_free:
            pdfs = targets.view(logits.shape[:2])
            mmi.add_gradient(logits, pdfs, self.settings.lattice_free, gradient)
        return with_gradient(loss, logits, gradient, 1 / self.frames)


class CrossEntropyTrainer(FirstStageTrainer):
    def __init__(
        self, ctx: StageContext, model: AcousticModel, network: Network, first: Path, folder: Path
    ) -> None:
        """``first`` holds the first alignments."""
        super().__init__(ctx, model, network, folder)
        settings, batcher = ctx.settings.ce, self._batcher
        if batcher.context and not batcher.by_frame:  # longer chunks repeat less context
            wanted = settings.minibatch // (_FEWEST_CHUNKS * batcher.subsampling)
            batcher = replace(batcher, chunk=min(max(wanted, batcher.chunk), 2 * batcher.chunk))
        size = batcher.rows_in(settings.minibatch)
        if ctx.replicas:  # they share out a minibatch, so each makes as many steps as one would
            multiple = ROW_MULTIPLE if batcher.by_frame else 1
            size = max(size // len(ctx.replicas) // multiple, 1) * multiple
        system, looped = model.system, None
        if system.topology.self_loop_pdfs:
            looped = np.tile(np.arange(system.pdfs // 2, system.pdfs), 2)
        distort = Distorter(settings.augmentation, network.subsampling, looped, ctx.surroundings)
        self._shuffler = Shuffler(batcher, distort, size, settings.distortions)
        self._here = self._shuffler.on(ctx.compute)
        self._examples = ctx.train + ctx.feats.silences
        self._alignments, self._lattice_free = Alignments(first), None
        if settings.lattice_free:
            pdfs, scale = map(self._targets, ctx.train), system.topology.acoustic_scale
            self._lattice_free = LatticeFree.of(pdfs, self._priors(), scale)
        self._first = first
        self._alignments = Alignments(
            self._files[max(n for n in self._files if n <= self.finished)]
        )

    @property
    def _files(self) -> dict[int, Path]:
        """The alignments, by the epoch that they follow, so that any checkpoint finds its own.

        The last are the references of sequence training.
        """
        settings, last = self._ctx.settings.ce, self.schedule.last
        parts = settings.realignments + 1
        after = (math.ceil(settings.epochs * part / parts) for part in range(1, parts))
        between = {n: self._folder / f"{n}-{ALIGNMENTS}" for n in after if n < last}
        return {0: self._first, **between, last: self._folder / ALIGNMENTS}

    def after_epoch(self, epoch: Epoch) -> None:
        super().after_epoch(epoch)
        if path := self._files.get(epoch.number):
            ctx, aligned = self._ctx, self._ctx.train + self._ctx.held_out
            aligner = Aligner(self._model.system, ctx.language.vocabulary(sentences(aligned)))
            scorer = self._scorer(self._priors())
            align_by_network(ctx.team, aligned, ctx.feats, aligner, scorer, path, self._alignments)
            self._alignments = Alignments(path)

    def _job(self, network: Network) -> CrossEntropyJob:
        settings, compute = self._ctx.settings.ce, self._ctx.compute
        return CrossEntropyJob(network, self._shuffler, settings, compute, self._lattice_free)

    def _plan(self, rng: np.random.Generator) -> Plan:
        return self._shared_plan(rng) if self._ctx.replicas else self._local_plan(rng)

    def _dev_figures(self) -> dict[str, float]:
        items = (
            [(feats, self._targets(example)) for example, feats in batch]
            for batch in self._ctx.feats.batches(self._ctx.held_out, "dev")
        )
        loss, hits, frames = self._dev_sums(_sums, items)
        return {"dev_loss": loss / frames, "dev_accuracy": hits / frames}

    def _finish(self) -> Array:
        for path in list(self._files.values())[1:-1]:
            path.unlink(missing_ok=True)
        return self._priors()

    def _local_plan(self, rng: np.random.Generator) -> Plan:
        """Each minibatch is an item, made from a large pool beside the training thread."""
        size = self._shuffler.size
        pools = self._shuffler.large_pools(self._examples, rng)
        sizes = [np.diff([*range(0, len(pool.rows), size), len(pool.rows)]) for pool in pools]

        def distorted(skipped: int) -> Iterator[Iterator[Minibatch]]:
            for pool, own, own_rng in zip(pools, sizes, rng.spawn(len(pools)), strict=True):
                if skipped < len(own):
                    yield self._here.minibatches(pool, self._read(pool), own_rng, skipped)
                skipped = max(skipped - len(own), 0)

        def data(skipped: int) -> Iterator[Minibatch]:
            batches = chain.from_iterable(prefetched(distorted(skipped)))
            return batches if self._here.on_device else prefetched(batches)

        bounds = offsets_of(np.concatenate(sizes))
        return Plan(bounds, (bounds[:-1] + np.diff(bounds) / 2) / bounds[-1], data)

    def _shared_plan(self, rng: np.random.Generator) -> Plan:
        """Each small pool is an item, which a replica shuffles."""
        pools = self._shuffler.small_pools(self._examples, len(self._ctx.replicas), rng)
        return Plan(
            offsets_of(np.array([len(pool.rows) for pool in pools])),
            (np.arange(len(pools)) + 0.5) / len(pools),
            lambda first: ((pool, list(self._read(pool))) for pool in pools[first:]),
            lambda item: named(pools[item].examples),
        )

    def _read(self, pool: Pool) -> Iterator[tuple[Array, Array]]:
        return ((self._ctx.feats(example), self._targets(example)) for example in pool.examples)

    def _targets(self, example: Example) -> Array:
        system = self._model.system
        if example.words:
            return system.transitions.pdf[self._alignments(example)]
        frames = -(-example.frames // self._network.subsampling)
        return np.full(frames, system.transitions.pdf[system.pause_tid])

    def _priors(self) -> Array:
        if self._lattice_free:  # the network has learnt to go with these
            return self._lattice_free.log_priors
        system = self._model.system
        tids = self._alignments.tid_counts(self._ctx.train, system)
        counts = np.bincount(system.transitions.pdf[1:], tids[1:])
        priors = np.maximum(counts / counts.sum(), _PRIOR_FLOOR / len(counts))
        return np.log(priors).astype(np.float32)


def _sums(
    scorer: Scorer | DeviceScorer, batch: list[tuple[Array, Array]]
) -> tuple[float, int, int]:
    """The loss, the correct frames and all frames of some utterances' features and pdfs."""
    logits = scorer.joined_scores([scorer.batcher.cmvn(feats) for feats, _ in batch])
    targets = scorer.compute.tensor(np.concatenate([pdfs for _, pdfs in batch], dtype=np.int64))
    loss = cross_entropy(logits, targets, reduction="sum")
    return float(loss), int((logits.argmax(1) == targets).sum()), len(targets)
