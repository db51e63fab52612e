"""Competitor lattices: what the network could mistake each utterance for.

A trained network makes almost no errors on its own training audio, and sequence training learns
from errors. So the lattices are made from distorted audio.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hubbub.asr.data.examples import Example, total_frames
from hubbub.asr.models.mlp import Scorer
from hubbub.asr.settings import Lattices
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.context import StageContext
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.progress import progress
from hubbub.features.augment import distorted
from hubbub.formats.automata import Lattice
from hubbub.formats.store import Record, store_writer
from hubbub.runtime.mapping import parallel_map
from hubbub.search.decoder import Beams, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.training.step import NonFiniteStep

_SANE_SCORE = 1e5


@dataclass(frozen=True)
class LatticeBatch:
    """Utterances end to end, with their reference alignments and their competitors.

    The criteria add up over lattices in series, so a worker's buffer costs only one round of calls.
    """

    cmvn_feats: Array
    """Filter banks, after ``InputTransform.cmvn_feats``."""
    bounds: Array
    """The frame at which each utterance starts, and the total."""
    reference: Array
    lattice: Lattice
    scores: Array | None = None
    """Of every state at every frame, while the weights that made the lattice are still current."""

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


Aligned = list[tuple[Array, Array]]
"""Filter banks and reference alignments."""


@dataclass(frozen=True)
class LatticeMaker:
    graph: SearchGraph
    settings: Lattices

    def __call__(self, scorer: Scorer, seed: int | None, batch: Aligned) -> LatticeBatch:
        """The utterances are distorted, unless there is no seed."""
        settings, rng = self.settings, np.random.default_rng(seed)
        cmvn_feats, references = [], []
        for feats, reference in batch:
            if seed is not None:
                feats, source = distorted(feats, settings.augmentation, rng)
                reference = reference[source]
            cmvn_feats.append(scorer.transform.cmvn(feats))
            references.append(reference)
        scores = scorer.scores_of_each(cmvn_feats)
        case = LatticeBatch.of(cmvn_feats, references, list(map(self._lattice, scores)))
        return replace(case, scores=np.concatenate(scores))

    def _lattice(self, scores: Array) -> Lattice:
        settings, scale = self.settings, self.settings.acoustic_scale
        beams = Beams(settings.beam, settings.lattice_beam, settings.max_active)
        # Every state of the graph can go on, so only broken weights leave no path.
        if not np.abs(scores).max() < _SANE_SCORE:
            raise NonFiniteStep
        if not (states := search(self.graph, scores, scale, beams, partial=True)):
            raise NonFiniteStep
        return determinize(states, scale, settings.lattice_beam)


def store_lattices(
    ctx: StageContext,
    buffers: list[list[Example]],
    references: Alignments,
    maker: LatticeMaker,
    scorer: Scorer,
    rng: np.random.Generator | None,
    path: Path,
) -> None:
    """Store a case for each buffer, under its number, and distorted if there is an ``rng``."""
    items = (
        (
            int(rng.integers(2**32)) if rng else None,
            [(ctx.feats(e), references(e)) for e in buffer],
        )
        for buffer in buffers
    )
    with (
        store_writer(path) as add,
        progress("lattices", sum(map(total_frames, buffers))) as advance,
    ):
        for number, record in enumerate(parallel_map(ctx.team, _record, (maker, scorer), items)):
            add(str(number), record)
            advance(total_frames(buffers[number]))


def _record(context: tuple[LatticeMaker, Scorer], item: tuple[int | None, Aligned]) -> Record:
    maker, scorer = context
    return maker(scorer, *item).to_arrays()
