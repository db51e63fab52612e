"""The sequence criteria, as the gradient that each gives the cells of one lattice."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array, offsets_of
from hubbub.formats.automata import Lattice
from hubbub.search.criteria import Accuracy, Cells, expected_accuracy, posteriors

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


@dataclass(frozen=True)
class Criterion:
    settings: Sequence
    acoustic_scale: float
    pdf: Array
    """By transition-id."""
    accuracy: Accuracy
    phone_accuracy: Accuracy
    """In which silence never scores."""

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

    def __call__(self, cells: Cells, scores: Array, reference: Array) -> Occupancies:
        arc_accuracy = self.accuracy.of_arcs(cells, reference)
        correct, values = expected_accuracy(cells, scores, arc_accuracy, self.acoustic_scale)
        counts, labels = np.diff(cells.offsets), cells.labels
        if self.settings.criterion == "mmi":
            counts, labels, values = self._mmi(cells, scores, reference)
        return Occupancies(counts, labels, values.astype(np.float32), correct)

    def _mmi(self, cells: Cells, scores: Array, reference: Array) -> tuple[Array, Array, Array]:
        boost = self.settings.boost * self._wrong_phones(cells, reference)
        _, posterior = posteriors(cells, scores, self.acoustic_scale, boost=boost)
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
