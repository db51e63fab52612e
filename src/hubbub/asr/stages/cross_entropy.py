"""Cross-entropy training, on targets that the network improves."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hubbub.asr.data.batches import Minibatch, Pool, Shuffler
from hubbub.asr.data.examples import Example, named, sentences
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.batcher import ROW_MULTIPLE
from hubbub.asr.models.network import Network
from hubbub.asr.models.scorer import Scorer
from hubbub.asr.settings import CrossEntropy
from hubbub.asr.stages.alignments import Alignments, align_by_network
from hubbub.asr.stages.context import StageContext
from hubbub.asr.stages.first_stage import ALIGNMENTS, FirstStageTrainer, Plan, stepper_of
from hubbub.base.arrays import Array, offsets_of
from hubbub.hmm.aligner import Aligner
from hubbub.runtime.mapping import parallel_map
from hubbub.training.compute import Compute
from hubbub.training.job import Epoch, ReplicaSpec
from hubbub.training.step import Stepper

_CLIP = 5.0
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
        return stepper_of(self.network, spec, self.settings, self.compute, _CLIP)

    def batches(self, data: Minibatch | tuple[Pool, list[Any]]) -> Iterable[Minibatch]:
        if isinstance(data, Minibatch):
            return [data]
        return self.shuffler.minibatches(*data, self.network.rng)

    def loss(self, batch: Minibatch) -> Tensor:
        inputs, targets = map(self.network.compute.tensor, (batch.inputs, batch.targets))
        logits = self.network(inputs, torch.from_numpy(batch.lengths)).flatten(0, 1)
        return cross_entropy(logits, targets, ignore_index=-1, reduction="sum") / self.frames


class CrossEntropyTrainer(FirstStageTrainer):
    def __init__(
        self, ctx: StageContext, model: AcousticModel, network: Network, first: Path, folder: Path
    ) -> None:
        """``first`` holds the first alignments."""
        super().__init__(ctx, model, network, folder)
        settings, batcher = ctx.settings.ce, self._scorer.batcher
        size = batcher.rows_in(settings.minibatch)
        if ctx.replicas:  # they share out a minibatch, so each makes as many steps as one would
            multiple = ROW_MULTIPLE if batcher.by_frame else 1
            size = max(size // len(ctx.replicas) // multiple, 1) * multiple
        self._shuffler = Shuffler(batcher, model.front_end, settings.augmentation, size)
        # The last realignment gives sequence training its references. Each has its own file, so
        # that any checkpoint finds the targets that go with it.
        parts = settings.realignments + 1
        after = sorted({math.ceil(settings.epochs * part / parts) for part in range(1, parts + 1)})
        self._files = {0: first} | {n: folder / f"{n}-{ALIGNMENTS}" for n in after}
        self._files[settings.epochs] = folder / ALIGNMENTS
        self._alignments = Alignments(
            self._files[max(n for n in self._files if n <= self.finished)]
        )

    def after_epoch(self, epoch: Epoch) -> None:
        super().after_epoch(epoch)
        if path := self._files.get(epoch.number):
            ctx, aligned = self._ctx, self._ctx.train + self._ctx.held_out
            aligner = Aligner(self._model.system, ctx.language.vocabulary(sentences(aligned)))
            scorer = replace(self._scorer.following(self._network), log_priors=self._priors())
            align_by_network(ctx.team, aligned, ctx.feats, aligner, scorer, path, self._alignments)
            self._alignments = Alignments(path)

    def _job(self, network: Network) -> CrossEntropyJob:
        return CrossEntropyJob(network, self._shuffler, self._ctx.settings.ce, self._ctx.compute)

    def _plan(self, rng: np.random.Generator) -> Plan:
        return self._shared_plan(rng) if self._ctx.replicas else self._local_plan(rng)

    def _dev_figures(self, scorer: Scorer) -> dict[str, float]:
        items = (
            [(feats, self._targets(example)) for example, feats in batch]
            for batch in self._ctx.feats.batches(self._ctx.held_out, "dev")
        )
        loss, hits, frames = np.sum(list(parallel_map(self._ctx.team, _sums, scorer, items)), 0)
        return {"dev_loss": float(loss / frames), "dev_accuracy": float(hits / frames)}

    def _finish(self) -> Array:
        for path in list(self._files.values())[1:-1]:
            path.unlink(missing_ok=True)
        return self._priors()

    def _local_plan(self, rng: np.random.Generator) -> Plan:
        """Each minibatch is an item, made here from a large pool."""
        size = self._shuffler.size
        pools = self._shuffler.large_pools(self._ctx.train, rng)
        sizes = [np.diff([*pool.rows[::size], len(pool.rows)]) for pool in pools]

        def data(skipped: int) -> Iterator[Minibatch]:
            for pool, own, own_rng in zip(pools, sizes, rng.spawn(len(pools)), strict=True):
                if skipped < len(own):
                    yield from self._shuffler.minibatches(pool, self._read(pool), own_rng, skipped)
                skipped = max(skipped - len(own), 0)

        bounds = offsets_of(np.concatenate(sizes))
        return Plan(bounds, (bounds[:-1] + np.diff(bounds) / 2) / bounds[-1], data)

    def _shared_plan(self, rng: np.random.Generator) -> Plan:
        """Each small pool is an item, which a replica shuffles."""
        pools = self._shuffler.small_pools(self._ctx.train, len(self._ctx.replicas), rng)
        return Plan(
            offsets_of(np.array([len(pool.rows) for pool in pools])),
            (np.arange(len(pools)) + 0.5) / len(pools),
            lambda first: ((pool, list(self._read(pool))) for pool in pools[first:]),
            lambda item: named(pools[item].examples),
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
