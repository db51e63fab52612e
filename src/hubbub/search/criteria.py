"""Sequence criteria on lattices: sMBR, MPE and MMI, as Kaldi defines them.

A *cell* is one label, usually a pdf, at one frame. A lattice needs scores for its cells alone,
and its gradient lives on them. Frames are summed into their word arcs first, so the
forward-backward pass costs a few exponentials an arc, not a frame.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.base.kernel import kernel, wide
from hubbub.formats.automata import Lattice
from hubbub.search.lattice import state_times


@dataclass(frozen=True)
class Accuracy:
    """When a frame of a path counts as correct. The arrays are by transition-id."""

    unit: Array
    """What must match the reference: pdfs for sMBR, phones for MPE."""
    silence: Array
    one_silence_class: bool
    """Whether any silence matches any other. If not, silence never scores."""

    @classmethod
    def of(
        cls,
        criterion: Literal["smbr", "mpe"],
        pdf: Array,
        phone: Array,
        silence_phones: tuple[int, ...] = (),
        one_silence_class: bool = True,
    ) -> Self:
        unit = pdf if criterion == "smbr" else phone
        return cls(unit, np.isin(phone, silence_phones), one_silence_class)

    def of_arcs(self, cells: "Cells", reference: Array) -> Array:
        """The number of correct frames on each arc."""
        if len(reference) != cells.length:
            raise UtteranceError(
                "bad lattice",
                f"it has {cells.length} frames and its alignment {len(reference)}: "
                "make both from the same features",
            )
        lattice = cells.lattice
        if self.one_silence_class:
            wanted = unit = np.where(self.silence, -1, self.unit)
        else:
            wanted, unit = self.unit, np.where(self.silence, -1, self.unit)
        return _count_matches(
            lattice.offsets, lattice.tids, cells.arc_start, unit, wanted[reference]
        )


@dataclass(frozen=True)
class Cells:
    """The cells of an ordered lattice, frame by frame."""

    lattice: Lattice
    length: int
    """The length of the utterance, in frames."""
    arc_start: Array
    frames: Array
    """The frames that have cells. Frame ``frames[i]`` owns ``offsets[i] : offsets[i + 1]``."""
    offsets: Array
    labels: Array
    of_tid: Array
    """The cell of each element of ``lattice.tids``, or ``len(labels)`` if it has none."""

    @classmethod
    def of(cls, lattice: Lattice, label_of_tid: Array, *, contested_only: bool = False) -> Self:
        """Find a lattice's cells. With ``contested_only``, frames where all paths agree get none.

        Their score is common to all paths and their sMBR gradient is nil.
        """
        tids = lattice.tids
        if len(tids) and not 0 < tids.min() <= tids.max() < len(label_of_tid):
            raise UtteranceError(
                "bad lattice", "its transition-ids are not the model's: use the model that made it"
            )
        times = state_times(lattice)
        arc_start, length = times[lattice.source], int(times[-1])
        seen = np.zeros(label_of_tid.max() + 1, np.int32)
        found = _find_cells(
            lattice.offsets, tids, arc_start, length, label_of_tid, seen, 1 + contested_only
        )
        return cls(lattice, length, arc_start, *found)

    @property
    def rows(self) -> Array:
        """For each cell, the index of its frame in ``frames``."""
        return np.repeat(np.arange(len(self.frames)), np.diff(self.offsets))


def expected_accuracy(
    cells: Cells,
    loglik: Array | None,
    arc_accuracy: Array,
    acoustic_scale: float,
    lm_scale: float = 1.0,
) -> tuple[float, Array]:
    """The expected number of correct frames, and each cell's MBR occupancy.

    ``loglik`` has a value for each cell; without it the lattice's own costs serve. An occupancy
    is the derivative of the objective by the cell's *scaled* log-likelihood.
    """
    scores = _arc_scores(cells, loglik, acoustic_scale, lm_scale)
    _, mean, posterior, conditional = _forward_backward(
        cells.lattice.source, cells.lattice.target, cells.lattice.states, scores, arc_accuracy
    )
    return mean, _to_cells(cells, posterior * (conditional - mean))


def posteriors(
    cells: Cells,
    loglik: Array | None,
    acoustic_scale: float,
    lm_scale: float = 1.0,
    boost: Array | None = None,
) -> tuple[float, Array]:
    """The lattice's total log-score and each cell's posterior: MMI's denominator.

    ``boost`` lowers each arc's graph cost, as boosted MMI does for its errors.
    """
    scores = _arc_scores(cells, loglik, acoustic_scale, lm_scale)
    if boost is not None:
        scores += lm_scale * boost
    lattice = cells.lattice
    total, _, posterior, _ = _forward_backward(
        lattice.source, lattice.target, lattice.states, scores, np.zeros(len(scores))
    )
    return total, _to_cells(cells, posterior)


def arc_posteriors(lattice: Lattice, scores: Array) -> Array:
    nothing = np.zeros(len(scores))
    return _forward_backward(lattice.source, lattice.target, lattice.states, scores, nothing)[2]


def _arc_scores(
    cells: Cells, loglik: Array | None, acoustic_scale: float, lm_scale: float
) -> Array:
    graph = lm_scale * cells.lattice.graph_cost.astype(np.float64)
    if loglik is None:
        return -acoustic_scale * cells.lattice.acoustic_cost.astype(np.float64) - graph
    if len(loglik) != len(cells.labels):
        raise ValueError(f"{len(loglik)} log-likelihoods for {len(cells.labels)} cells")
    padded = np.zeros(len(loglik) + 1)
    padded[:-1] = loglik
    acoustic = _sum_over_arcs(cells.lattice.offsets, cells.of_tid, padded)
    return acoustic_scale * acoustic - graph


def _to_cells(cells: Cells, by_arc: Array) -> Array:
    return _spread_over_cells(cells.lattice.offsets, cells.of_tid, by_arc, len(cells.labels))


@kernel
def _find_cells(
    offsets: Array,
    tids: Array,
    arc_start: Array,
    length: int,
    label_of_tid: Array,
    seen: Array,
    fewest: int,
) -> tuple[Array, Array, Array, Array]:
    # Sort the elements of ``tids`` by frame. An arc adds one to the depth of a run of frames.
    change, cursor = np.zeros(length + 1, np.int32), np.zeros(length + 1, np.int32)
    for arc in range(len(arc_start)):
        change[arc_start[arc]] += 1
        change[arc_start[arc] + offsets[arc + 1] - offsets[arc]] -= 1
    depth = 0
    for frame in range(length):
        depth += change[frame]
        cursor[frame + 1] = cursor[frame] + depth
    by_frame = np.empty(len(tids), np.int32)
    for arc in range(len(arc_start)):
        shift = arc_start[arc] - offsets[arc]
        for element in range(offsets[arc], offsets[arc + 1]):
            by_frame[cursor[element + shift]] = element
            cursor[element + shift] += 1

    frames, bounds = np.empty(length, np.int32), np.zeros(length + 1, np.int32)
    labels, of_tid = np.empty(len(tids), np.int32), np.empty(len(tids), np.int32)
    kept = count = begin = 0
    for frame in range(length):
        first = count
        for position in range(begin, cursor[frame]):
            label = label_of_tid[tids[by_frame[position]]]
            cell = seen[label]
            if cell < first or cell >= count or labels[cell] != label:
                cell = seen[label] = count
                labels[count] = label
                count += 1
            of_tid[by_frame[position]] = cell
        if count - first >= fewest:
            frames[kept], bounds[kept + 1] = frame, count
            kept += 1
        else:
            count = first
            for position in range(begin, cursor[frame]):
                of_tid[by_frame[position]] = len(tids)
        begin = cursor[frame]
    for element in range(len(tids)):
        of_tid[element] = min(of_tid[element], count)
    return frames[:kept], bounds[: kept + 1], labels[:count], of_tid


@kernel
def _count_matches(
    offsets: Array, tids: Array, arc_start: Array, unit: Array, wanted: Array
) -> Array:
    matches = np.zeros(len(arc_start), np.float64)
    for arc in range(len(arc_start)):
        shift, count = arc_start[arc] - offsets[arc], 0
        for element in range(offsets[arc], offsets[arc + 1]):
            count += unit[tids[element]] == wanted[element + shift]
        matches[arc] = count
    return matches


@kernel
def _sum_over_arcs(offsets: Array, cell: Array, values: Array) -> Array:
    sums = np.zeros(len(offsets) - 1, np.float64)
    for arc in range(len(sums)):
        total = 0.0
        for element in range(offsets[arc], offsets[arc + 1]):
            total += values[cell[element]]
        sums[arc] = total
    return sums


@kernel
def _spread_over_cells(offsets: Array, cell: Array, by_arc: Array, cells: int) -> Array:
    sums = np.zeros(cells + 1, np.float64)
    for arc in range(len(by_arc)):
        for element in range(offsets[arc], offsets[arc + 1]):
            sums[cell[element]] += by_arc[arc]
    return sums[:cells]


@kernel
def _forward_backward(
    source: Array, target: Array, states: int, scores: Array, accuracy: Array
) -> tuple[float, float, Array, Array]:
    """Total log-score, mean accuracy, and by arc: posterior, and mean accuracy of its paths."""
    alpha, before = _sweep(source, target, states, scores, accuracy, wide(1))
    beta, after = _sweep(target, source, states, scores, accuracy, wide(-1))
    posterior, conditional = np.zeros(len(source), np.float64), np.zeros(len(source), np.float64)
    for arc in range(len(source)):
        posterior[arc] = np.exp(alpha[source[arc]] + scores[arc] + beta[target[arc]] - beta[0])
        conditional[arc] = before[source[arc]] + accuracy[arc] + after[target[arc]]
    return beta[0], after[0], posterior, conditional


@kernel
def _sweep(
    near: Array, far: Array, states: int, scores: Array, accuracy: Array, step: int
) -> tuple[Array, Array]:
    """By state, the log-score and mean accuracy of the partial paths, forwards or backwards."""
    total, mean = np.zeros(states, np.float64), np.zeros(states, np.float64)
    entered = np.zeros(states, np.int32)
    arc = 0 if step > 0 else len(near) - 1
    for _ in range(len(near)):
        state = far[arc]
        score, correct = total[near[arc]] + scores[arc], mean[near[arc]] + accuracy[arc]
        if entered[state]:
            ratio = np.exp(-abs(score - total[state]))
            share = (1.0 if score > total[state] else ratio) / (1.0 + ratio)
            score = max(score, total[state]) + np.log1p(ratio)
            correct = mean[state] + share * (correct - mean[state])
        total[state], mean[state], entered[state] = score, correct, 1
        arc += step
    return total, mean
