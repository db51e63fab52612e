"""The sequence criteria, as the gradient that each gives the cells of one lattice."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import UtteranceError
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.transitions import TransitionModel
from hubbub.search.criteria import Accuracy, Cells, expected_accuracy, posteriors
from hubbub.search.lattice import ordered, state_times

_ABSENT = 1e-20  # Kaldi's: a reference with less posterior counts as not in the lattice


@dataclass(frozen=True)
class Occupancies:
    """For each of ``Cells.frames``, a count of labels; and for each label, the gradient.

    That is the derivative of the objective by the scaled log-likelihood. A frame's add up to 0.
    """

    counts: Array
    labels: Array
    values: Array
    correct: float
    """The expected number of correct frames, whichever the criterion."""
    log_score: float = 0.0
    """For MMI, the log-score of all paths, less what frames without cells would add."""


def checked(
    lattice: Lattice, reference: Array, model: TransitionModel, frames: int | None = None
) -> tuple[Lattice, Array]:
    """A lattice and an alignment from elsewhere, made fit for the kernels, which check nothing."""
    lattice, tids = ordered(lattice), len(model.pdf)
    for name, own in (("lattice", lattice.tids), ("alignment", reference)):
        if not (
            own.ndim == 1
            and own.dtype.kind in "iu"
            and len(own)
            and 0 < own.min() <= own.max() < tids
        ):
            detail = (
                "it is empty, or its transition-ids are not the model's: use the one that made it"
            )
            raise UtteranceError(f"bad {name}", detail)
    if not np.isfinite([lattice.graph_cost, lattice.acoustic_cost]).all():
        raise UtteranceError("bad lattice", "a cost in it is not finite: generate it again")
    lengths = {"lattice": int(state_times(lattice)[-1]), "alignment": len(reference)}
    lengths |= {} if frames is None else {"features": frames}
    if len(set(lengths.values())) > 1:
        told = ", ".join(f"its {name} {count}" for name, count in lengths.items())
        raise UtteranceError(
            "wrong length", f"frames differ, {told}: make all from the same features"
        )
    return lattice, reference.astype(np.int32, copy=False)


@dataclass(frozen=True)
class Criterion:
    settings: Sequence
    acoustic_scale: float
    pdf: Array
    """The pdf of each transition-id."""
    accuracy: Accuracy
    phone_accuracy: Accuracy
    """Accuracy by phone, in which silence never scores."""
    lm_scale: float = 1.0

    @classmethod
    def of(
        cls, settings: Sequence, scale: float, pdf: Array, phone: Array, silence: tuple[int, ...]
    ) -> Self:
        accuracy = Accuracy.of(
            "mpe" if settings.criterion == "mpe" else "smbr",
            pdf,
            phone,
            () if settings.silence == "plain" else silence,
            settings.silence == "one-class",
        )
        return cls(settings, scale, pdf, accuracy, Accuracy.of("mpe", pdf, phone, silence, False))

    def cells(self, lattice: Lattice) -> Cells:
        settings = self.settings
        # MMI has a gradient where all paths agree on the wrong state, unless it drops such frames.
        harmless = settings.criterion != "mmi" or settings.drop_frames
        return Cells.of(lattice, self.pdf, contested_only=settings.skip_uncontested and harmless)

    def __call__(self, cells: Cells, scores: Array | None, reference: Array) -> Occupancies:
        """The gradient, given each cell's log-likelihood, or else the lattice's own costs."""
        arc_accuracy = self.accuracy.of_arcs(cells, reference)
        scales = (self.acoustic_scale, self.lm_scale)
        correct, values = expected_accuracy(cells, scores, arc_accuracy, *scales)
        counts, labels, log_score = np.diff(cells.offsets), cells.labels, 0.0
        if self.settings.criterion == "mmi":
            boost = self.settings.boost * self._wrong_phones(cells, reference)
            log_score, posterior = posteriors(cells, scores, *scales, boost=boost)
            counts, labels, values = self._mmi(cells, posterior, reference)
        return Occupancies(counts, labels, values.astype(np.float32), correct, log_score)

    def _mmi(self, cells: Cells, posterior: Array, reference: Array) -> tuple[Array, Array, Array]:
        rows, targets = cells.rows, self.pdf[reference[cells.frames]]
        right = cells.labels == targets[rows]
        counts, values = np.diff(cells.offsets), right - posterior
        if self.settings.drop_frames:
            absent = np.bincount(rows, posterior * right, len(counts)) < _ABSENT
            return counts, cells.labels, np.where(absent[rows], 0, values)
        absent = np.bincount(rows, right, len(counts)) == 0
        places = cells.offsets[1:][absent]
        labels = np.insert(cells.labels, places, targets[absent])
        return counts + absent, labels, np.insert(values, places, 1)

    def _wrong_phones(self, cells: Cells, reference: Array) -> Array:
        """The frames of each arc that are speech, and not the reference's phone."""
        lattice, phones = cells.lattice, self.phone_accuracy
        speech = np.diff(offsets_of(~phones.silence[lattice.tids])[lattice.offsets])
        return speech - phones.of_arcs(cells, reference)
