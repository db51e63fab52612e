"""The lattice worker: from utterances and weights to shuffled minibatches of occupancies."""

from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.network import Scorer
from hubbub.asr.sequence.criterion import Criterion
from hubbub.asr.sequence.lattices import Aligned, Case, LatticeMaker
from hubbub.asr.sequence.minibatch import Frames
from hubbub.asr.sequence.outputs import cell_scores
from hubbub.base.arrays import Array, offsets_of
from hubbub.search.criteria import Cells


@dataclass(frozen=True)
class Tally:
    frames: int = 0
    correct: float = 0.0
    """Expected frames."""
    arc_frames: int = 0
    scored: int = 0
    kept: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def accuracy(self) -> float:
        return self.correct / max(self.frames, 1)


@dataclass(frozen=True)
class LatticeWorker:
    criterion: Criterion

    def __call__(self, scorer: Scorer, work: tuple[int, list[Case]]) -> tuple[list[Frames], Tally]:
        (seed, cases), settings = work, self.criterion.settings
        frames, utterance, tally = self._gradient(scorer, cases)
        size = np.add.reduceat(np.abs(np.append(frames.occupancies, 0)), frames.offsets[:-1])
        # Written so that NaN is kept, and reaches the guard.
        kept = np.flatnonzero(~(size < settings.least_gradient))
        if settings.randomization != "none":
            np.random.default_rng(seed).shuffle(kept)
        if settings.randomization == "utterance":
            kept = kept[np.argsort(utterance[kept], kind="stable")]
        return frames.minibatches(kept, settings.minibatch), tally + Tally(kept=len(kept))

    def measure(self, scorer: Scorer, cases: list[Case]) -> Tally:
        return self._gradient(scorer, cases)[2]

    def _gradient(self, scorer: Scorer, cases: list[Case]) -> tuple[Frames, Array, Tally]:
        """The frames that may have a gradient, in order, and the utterance of each."""
        criterion = self.criterion
        pairs = [(case, criterion.cells(case.lattice)) for case in cases]
        inputs = torch.cat([scorer.inputs(case.centred, cells.frames) for case, cells in pairs])
        found = [
            criterion(cells, scores, case.reference)
            for (case, cells), scores in zip(
                pairs, self._scores(scorer, inputs, pairs), strict=True
            )
        ]
        frames = Frames(
            scorer.arithmetic.array(inputs),
            offsets_of(np.concatenate([each.counts for each in found])),
            np.concatenate([each.labels for each in found]),
            np.concatenate([each.values for each in found]),
            np.concatenate([criterion.pdf[case.reference[cells.frames]] for case, cells in pairs]),
        )
        tally = Tally(
            frames=sum(len(case.reference) for case in cases),
            correct=sum(each.correct for each in found),
            arc_frames=sum(len(case.lattice.tids) for case in cases),
            scored=len(inputs),
        )
        return frames, np.repeat(np.arange(len(found)), [len(f.counts) for f in found]), tally

    def _scores(
        self, scorer: Scorer, inputs: Tensor, pairs: list[tuple[Case, Cells]]
    ) -> list[Array]:
        """For the cells of each lattice."""
        known = [c.scores[f.frames[f.rows], f.labels] for c, f in pairs if c.scores is not None]
        if len(known) == len(pairs):
            return known
        counts = np.concatenate([np.diff(cells.offsets) for _, cells in pairs])
        labels = np.concatenate([cells.labels for _, cells in pairs])
        if self.criterion.settings.sparse_outputs:
            scores = cell_scores(scorer, scorer.hidden(inputs), offsets_of(counts), labels)
        else:
            scores = scorer.scores(inputs)[np.repeat(np.arange(len(counts)), counts), labels]
        return np.split(
            scores, np.cumsum([len(cells.labels) for _, cells in pairs[:-1]], dtype=int)
        )


@dataclass(frozen=True)
class FreshLatticeWorker:
    """Makes each lattice with the weights that it is for, so none is ever out of date."""

    maker: LatticeMaker
    worker: LatticeWorker

    def __call__(self, scorer: Scorer, work: tuple[int, Aligned]) -> tuple[list[Frames], Tally]:
        return self.worker(scorer, (work[0], self.maker(scorer, *work)))
