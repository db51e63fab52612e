"""The lattice worker: from utterances and weights to shuffled minibatches of occupancies."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from hubbub.asr.models.mlp import Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import Aligned, LatticeBatch, LatticeMaker
from hubbub.asr.sequence.minibatch import FrameBatch
from hubbub.asr.sequence.networks import Scoring
from hubbub.asr.sequence.outputs import cell_scores
from hubbub.base.arrays import Array, offsets_of


@dataclass(frozen=True)
class SequenceStats:
    frames: int = 0
    correct: float = 0.0
    """Expected frames."""
    arc_frames: int = 0
    scored: int = 0
    kept: int = 0

    def __add__(self, other: "SequenceStats") -> "SequenceStats":
        return SequenceStats(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def accuracy(self) -> float:
        return self.correct / max(self.frames, 1)


@dataclass(frozen=True)
class LatticeWorker:
    criterion: Criterion

    def __call__(
        self, scorer: Scoring, work: tuple[int, LatticeBatch]
    ) -> tuple[list[FrameBatch], SequenceStats]:
        (seed, case), settings = work, self.criterion.settings
        rng = np.random.default_rng(seed)
        frames, times, stats = self._gradient(scorer, case)
        frames, kept = frames.thinned(settings.threshold, rng)
        if settings.randomization != "none":
            rng.shuffle(kept)
        if settings.randomization == "utterance":
            utterance = np.searchsorted(case.bounds, times[kept], "right")
            kept = kept[np.argsort(utterance, kind="stable")]
        return frames.minibatches(kept, settings.minibatch), replace(stats, kept=len(kept))

    def measure(self, scorer: Scoring, case: LatticeBatch) -> SequenceStats:
        return self._gradient(scorer, case)[2]

    def _gradient(
        self, scorer: Scoring, case: LatticeBatch
    ) -> tuple[FrameBatch, Array, SequenceStats]:
        """The frames that may have a gradient, in order, and the place of each in the case."""
        criterion = self.criterion
        cells = criterion.cells(case.lattice)
        inputs = scorer.inputs(case.cmvn_feats, cells.frames, case.bounds)
        if case.scores is not None:
            scores = case.scores[cells.frames[cells.rows], cells.labels]
        elif criterion.settings.sparse_outputs:
            scores = cell_scores(scorer, scorer.hidden(inputs), cells.offsets, cells.labels)
        else:
            scores = scorer.scores(inputs)[cells.rows, cells.labels]
        found = criterion(cells, scores, case.reference)
        frames = FrameBatch(
            scorer.compute.array(inputs),
            offsets_of(found.counts),
            found.labels,
            found.values,
            criterion.pdf[case.reference[cells.frames]],
        )
        stats = SequenceStats(
            len(case.reference), found.correct, len(case.lattice.tids), len(inputs)
        )
        return frames, cells.frames, stats


@dataclass(frozen=True)
class FreshLatticeWorker:
    """Makes each lattice with the weights that it is for, so none is ever out of date."""

    maker: LatticeMaker
    worker: LatticeWorker

    def __call__(
        self, scorer: Scorer, work: tuple[int, Aligned]
    ) -> tuple[list[FrameBatch], SequenceStats]:
        return self.worker(scorer, (work[0], self.maker(scorer, *work)))
