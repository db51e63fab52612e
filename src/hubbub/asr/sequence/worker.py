"""The lattice worker: from utterances and weights to shuffled minibatches of occupancies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hubbub.asr.models.scorer import Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.sequence.outputs import cell_scores
from hubbub.base.arrays import Array, offsets_of


@dataclass(frozen=True)
class SequenceStats:
    """Counts of output frames."""

    frames: int = 0
    correct: float = 0.0
    """The frames that are expected to be correct."""
    arc_frames: int = 0
    scored: int = 0
    kept: int = 0

    def values(self) -> list[Any]:
        """The counts in the order in which checkpoints hold them, which is the constructor's."""
        return [self.frames, self.correct, self.arc_frames, self.scored, self.kept]

    def __add__(self, other: "SequenceStats") -> "SequenceStats":
        return SequenceStats(*map(sum, zip(self.values(), other.values(), strict=True)))

    @property
    def accuracy(self) -> float:
        return self.correct / max(self.frames, 1)


@dataclass(frozen=True)
class LatticeWorker:
    criterion: Criterion
    make: Callable[[Scorer, int | None, Any], LatticeBatch] | None = None
    """Makes the lattices from a seed and an item's data, unless that is a ``LatticeBatch``."""

    def __call__(
        self, scorer: Scorer, work: tuple[int, Any]
    ) -> tuple[list[FrameBatch], SequenceStats]:
        (seed, data), settings = work, self.criterion.settings
        rng = np.random.default_rng(seed)
        batch, utterance, stats = self._gradient(scorer, seed, data)
        batch, kept = batch.thinned(settings.threshold, rng)
        if settings.randomization != "none":
            rng.shuffle(kept)
        if settings.randomization == "utterance":
            kept = kept[np.argsort(utterance[kept], kind="stable")]
        stats = replace(stats, kept=int(np.count_nonzero(batch.targets[kept] >= 0)))
        return batch.minibatches(kept, scorer.batcher.rows_in(settings.minibatch)), stats

    def measure(self, scorer: Scorer, data: Any) -> SequenceStats:
        return self._gradient(scorer, None, data)[2]

    def _gradient(
        self, scorer: Scorer, seed: int | None, data: Any
    ) -> tuple[FrameBatch, Array, SequenceStats]:
        """The rows that may have a gradient, in order, and the utterance that each is of."""
        given: LatticeBatch = self.make(scorer, seed, data) if self.make else data
        criterion, batcher, compute = self.criterion, scorer.batcher, scorer.compute
        cells = criterion.cells(given.lattice)
        rows, places = batcher.covering(given.cmvn_feats, given.bounds, cells.frames)
        rows = replace(rows, inputs=compute.array(torch.from_numpy(rows.inputs).to(compute.dtype)))
        if given.scores is not None:
            scores = given.scores[cells.frames[cells.rows], cells.labels]
        elif not len(cells.frames):
            scores = np.zeros(0, np.float32)
        elif criterion.settings.sparse_outputs and scorer.skeleton.head:
            scores = cell_scores(scorer, scorer.hidden(rows)[places], cells.offsets, cells.labels)
        else:
            scores = scorer.scores(rows)[places][cells.rows, cells.labels]
        found = criterion(cells, scores, given.reference)
        counts, targets = np.zeros(rows.frames.size, np.int64), np.full(rows.frames.shape, -1)
        counts[places] = found.counts
        targets.reshape(-1)[places] = criterion.pdf[given.reference[cells.frames]]
        cell_arrays = offsets_of(counts), found.labels, found.values
        return (
            FrameBatch(rows.inputs, rows.lengths, targets, *cell_arrays),
            np.searchsorted(batcher.output_bounds(given.bounds), rows.frames[:, 0], "right"),
            SequenceStats(
                len(given.reference), found.correct, len(given.lattice.tids), len(counts)
            ),
        )
