"""Competitor lattices: what the network could mistake each utterance for.

A trained network makes almost no errors on its own training audio, and sequence training learns
from errors. So the lattices are made from distorted audio.
"""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from hubbub.asr.alignment import Alignments
from hubbub.asr.examples import Example
from hubbub.asr.network import Scorer
from hubbub.asr.settings import Lattices
from hubbub.asr.workshop import Workshop
from hubbub.base.arrays import Array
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
class Case:
    """An utterance with its reference alignment and its competitors."""

    centred: Array
    """Filter banks, after ``InputTransform.centred``."""
    reference: Array
    lattice: Lattice
    scores: Array | None = None
    """Of every state at every frame, while the weights that made the lattice are still current."""

    def to_arrays(self) -> Record:
        return self.lattice.to_arrays() | {"centred": self.centred, "reference": self.reference}

    @classmethod
    def from_arrays(cls, arrays: Record) -> Self:
        return cls(arrays["centred"], arrays["reference"], Lattice.from_arrays(arrays))


Aligned = list[tuple[Array, Array]]
"""Filter banks and reference alignments."""


@dataclass(frozen=True)
class LatticeMaker:
    graph: SearchGraph
    settings: Lattices

    def __call__(self, scorer: Scorer, seed: int | None, batch: Aligned) -> list[Case]:
        """A case for each utterance, distorted unless there is no seed."""
        settings, rng, heard = self.settings, np.random.default_rng(seed), []
        for banks, reference in batch:
            if seed is not None:
                banks, source = distorted(banks, settings.augmentation, rng)
                reference = reference[source]
            heard.append((scorer.transform.centred(banks), reference))
        all_scores = scorer.scores_of_each([centred for centred, _ in heard])
        return [
            Case(centred, reference, self._lattice(scores), scores)
            for (centred, reference), scores in zip(heard, all_scores, strict=True)
        ]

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
    shop: Workshop,
    examples: list[Example],
    references: Alignments,
    maker: LatticeMaker,
    scorer: Scorer,
    rng: np.random.Generator | None,
    path: Path,
) -> None:
    """Store a case for each example, distorted if there is an ``rng``."""
    items = (
        (int(rng.integers(2**32)) if rng else None, [(banks, references(e)) for e, banks in batch])
        for batch in shop.banks.batches(examples, "lattices")
    )
    records = chain.from_iterable(parallel_map(shop.team, _records, (maker, scorer), items))
    with store_writer(path) as add:
        for example, record in zip(examples, records, strict=True):
            add(example.key, record)


def _records(
    context: tuple[LatticeMaker, Scorer], item: tuple[int | None, Aligned]
) -> list[Record]:
    maker, scorer = context
    return [case.to_arrays() for case in maker(scorer, *item)]
