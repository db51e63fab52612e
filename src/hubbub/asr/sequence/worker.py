"""The lattice worker: from utterances and weights to shuffled minibatches of occupancies."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.network import ROW_MULTIPLE, Scorer
from hubbub.asr.sequence.lattices import Aligned, Case, LatticeMaker
from hubbub.asr.sequence.outputs import cell_scores
from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array, gather_runs, offsets_of
from hubbub.search.criteria import Accuracy, Cells, expected_accuracy


@dataclass(frozen=True)
class Minibatch:
    """Row ``i`` has the occupancies ``offsets[i] : offsets[i + 1]``. Padding has none."""

    inputs: Array
    offsets: Array
    labels: Array
    occupancies: Array
    targets: Array
    """The reference pdfs, or -1 for padding."""


@dataclass(frozen=True)
class Tally:
    frames: int = 0
    correct: float = 0.0
    """Expected frames."""
    scored: int = 0
    kept: int = 0
    arc_frames: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def accuracy(self) -> float:
        return self.correct / max(self.frames, 1)


@dataclass(frozen=True)
class _Gradient:
    """Of several utterances, one after another."""

    inputs: Tensor
    offsets: Array
    labels: Array
    occupancies: Array
    targets: Array
    tally: Tally


@dataclass(frozen=True)
class LatticeWorker:
    pdf: Array
    """By transition-id."""
    accuracy: Accuracy
    acoustic_scale: float
    settings: Sequence

    def __call__(
        self, scorer: Scorer, work: tuple[int, list[Case]]
    ) -> tuple[list[Minibatch], Tally]:
        seed, cases = work
        gradient = self._gradient(scorer, cases)
        size = np.add.reduceat(np.abs(np.append(gradient.occupancies, 0)), gradient.offsets[:-1])
        # Written so that NaN is kept, and reaches the guard.
        kept = np.flatnonzero(~(size <= self.settings.least_gradient))
        if self.settings.randomization != "none":
            np.random.default_rng(seed).shuffle(kept)
        step = self.settings.minibatch
        minibatches = [
            _minibatch(scorer, gradient, kept[start : start + step])
            for start in range(0, len(kept), step)
        ]
        return minibatches, gradient.tally + Tally(kept=len(kept))

    def measure(self, scorer: Scorer, cases: list[Case]) -> Tally:
        return self._gradient(scorer, cases).tally

    def _gradient(self, scorer: Scorer, cases: list[Case]) -> _Gradient:
        # Where all paths agree the gradient is nil, so those frames never meet the network.
        found = [Cells.of(case.lattice, self.pdf, contested_only=True) for case in cases]
        pairs = list(zip(cases, found, strict=True))
        inputs = torch.cat([scorer.inputs(case.centred, cells.frames) for case, cells in pairs])
        offsets = offsets_of(np.concatenate([np.diff(cells.offsets) for cells in found]))
        labels = np.concatenate([cells.labels for cells in found])
        known = [c.scores[f.frames[f.rows], f.labels] for c, f in pairs if c.scores is not None]
        if known:
            scores = np.concatenate(known)
        else:
            scores = cell_scores(scorer, scorer.hidden(inputs), offsets, labels)

        occupancies, correct, start = np.empty(len(labels), np.float32), 0.0, 0
        for case, cells in pairs:
            own = slice(start, start := start + len(cells.labels))
            arc_accuracy = self.accuracy.of_arcs(cells, case.reference)
            mean, occupancies[own] = expected_accuracy(
                cells, scores[own], arc_accuracy, self.acoustic_scale
            )
            correct += mean
        targets = np.concatenate([self.pdf[case.reference[cells.frames]] for case, cells in pairs])
        tally = Tally(sum(cells.length for cells in found), correct, len(inputs))
        tally += Tally(arc_frames=sum(len(case.lattice.tids) for case in cases))
        return _Gradient(inputs, offsets, labels, occupancies, targets, tally)


@dataclass(frozen=True)
class FreshLatticeWorker:
    """Makes each lattice with the weights that it is for, so none is ever out of date."""

    maker: LatticeMaker
    worker: LatticeWorker

    def __call__(self, scorer: Scorer, work: tuple[int, Aligned]) -> tuple[list[Minibatch], Tally]:
        return self.worker(scorer, (work[0], self.maker(scorer, *work)))


def _minibatch(scorer: Scorer, gradient: _Gradient, rows: Array) -> Minibatch:
    offsets, cells = gather_runs(gradient.offsets, rows)
    padding = 0, -len(rows) % ROW_MULTIPLE
    inputs = gradient.inputs.view(torch.int16) if scorer.arithmetic.bf16 else gradient.inputs
    return Minibatch(
        inputs.numpy()[np.pad(rows, padding)],
        np.pad(offsets, padding, mode="edge").astype(np.int64),
        gradient.labels[cells].astype(np.int64),
        gradient.occupancies[cells],
        np.pad(gradient.targets[rows].astype(np.int64), padding, constant_values=-1),
    )
