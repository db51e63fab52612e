"""Denominator lattices: what the network could mistake each utterance for.

A trained network makes almost no errors on its own training audio, and sequence training learns
from errors. So the lattices are made from distorted audio.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hubbub.asr.data.distortion import Distorter
from hubbub.asr.models.scorer import DeviceScorer, Scorer
from hubbub.asr.settings import Lattices
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import UtteranceError
from hubbub.features.masking import masked
from hubbub.formats.automata import Lattice
from hubbub.formats.store import Record
from hubbub.hmm.aligner import Aligner
from hubbub.search.decoder import Beams, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_path
from hubbub.training.step import NonFiniteStep

_SANE_SCORE, _ALIGNING_BEAM = 1e5, 40.0


@dataclass(frozen=True)
class LatticeBatch:
    """Utterances end to end, with their reference alignments and their lattices.

    The criteria add up over lattices in series, so a worker's buffer costs only one round of calls.
    """

    cmvn_feats: Array
    """(input frames, dimensions), after ``InputTransform.cmvn``."""
    bounds: Array
    """The input frame at which each utterance starts, and the total."""
    reference: Array
    """A tid for each output frame."""
    lattice: Lattice
    scores: Array | None = None
    """(output frames, pdfs), while the weights that made the lattice are still current."""

    @classmethod
    def of(
        cls, cmvn_feats: Sequence[Array], references: Sequence[Array], lattices: Sequence[Lattice]
    ) -> Self:
        bounds = offsets_of(np.array([len(rows) for rows in cmvn_feats]))
        return cls(
            np.concatenate(cmvn_feats),
            bounds,
            np.concatenate(references),
            Lattice.in_series(lattices),
        )

    def to_arrays(self) -> Record:
        own = {"centred": self.cmvn_feats, "bounds": self.bounds, "reference": self.reference}
        return self.lattice.to_arrays() | own

    @classmethod
    def from_arrays(cls, arrays: Record) -> Self:
        lattice = Lattice.from_arrays(arrays)
        return cls(arrays["centred"], arrays["bounds"], arrays["reference"], lattice)


Aligned = list[tuple[Array, Any]]
"""Each utterance's features, and its reference alignment or else its words."""

Scored = list[tuple[Array, Any, Array]]
"""The same after CMVN, with the scores."""


@dataclass(frozen=True)
class LatticeMaker:
    """Makes each lattice with the weights that it is for, so none is ever out of date."""

    graph: SearchGraph
    distort: Distorter
    settings: Lattices
    aligner: Aligner | None = None
    """Makes the references from words, with the same scores. CTC's spikes move as it learns."""
    masks: bool = False

    def __call__(self, scorer: Scorer, seed: int | None, batch: Aligned) -> LatticeBatch:
        return self.searched(scorer, seed, self.scored(scorer, seed, batch))

    def scored(self, scorer: Scorer | DeviceScorer, seed: int | None, batch: Aligned) -> Scored:
        """Score the utterances, after distorting them unless there is no seed."""
        rng = np.random.default_rng(seed)
        cmvn_feats, references = [], []
        for feats, reference in batch:
            if seed is not None and self.masks:
                feats = masked(feats, batch[rng.integers(len(batch))][0], rng)
            elif seed is not None and not self.aligner:
                feats, reference = self.distort(feats, reference, rng)
            cmvn_feats.append(scorer.batcher.cmvn(feats))
            references.append(reference)
        scores = scorer.scores_of_each(cmvn_feats)
        return list(zip(cmvn_feats, references, scores, strict=True))

    def searched(self, _: Scorer, __: int | None, batch: Scored) -> LatticeBatch:
        cmvn_feats, references, scores = zip(*batch, strict=True)
        lattices = list(map(self._lattice, scores))
        aligned = list(map(self._reference, references, scores, lattices))
        return replace(
            LatticeBatch.of(cmvn_feats, aligned, lattices), scores=np.concatenate(scores)
        )

    def _reference(self, given: Any, scores: Array, lattice: Lattice) -> Array:
        if not self.aligner:
            return given
        try:
            return self.aligner.align(given, lambda pdfs: scores[:, pdfs], _ALIGNING_BEAM)
        except UtteranceError:  # a copy that is too quick for its words teaches nothing new
            return best_path(lattice, self.settings.acoustic_scale).tids

    def _lattice(self, scores: Array) -> Lattice:
        settings, scale = self.settings, self.settings.acoustic_scale
        beams = Beams(settings.beam, settings.lattice_beam, settings.max_active)
        # Every state of the graph can go on, so only broken weights leave no path.
        if not np.abs(scores).max() < _SANE_SCORE:
            raise NonFiniteStep
        if not (states := search(self.graph, scores, scale, beams, partial=True)):
            raise NonFiniteStep
        return determinize(states, scale, settings.lattice_beam)
