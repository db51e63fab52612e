"""Competitor lattices: what the network could mistake each utterance for.

A trained network makes almost no errors on its own training audio, and sequence training learns
from errors. So the lattices are made from distorted audio, which is stored beside them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Case:
    """An utterance with its reference alignment and its competitors."""

    centred: Array
    """Filter banks, after ``InputTransform.centred``."""
    reference: Array
    lattice: Lattice

    def to_arrays(self) -> Record:
        return self.lattice.to_arrays() | {"centred": self.centred, "reference": self.reference}

    @classmethod
    def from_arrays(cls, arrays: Record) -> Self:
        return cls(arrays["centred"], arrays["reference"], Lattice.from_arrays(arrays))


_Item = tuple[np.random.Generator | None, list[tuple[str, Array, Array]]]


def make_lattices(
    shop: Workshop,
    examples: list[Example],
    references: Alignments,
    graph: SearchGraph,
    scorer: Scorer,
    rng: np.random.Generator | None,
    path: Path,
) -> float:
    """Store a case for each example, distorted if there is an ``rng``. Returns the mean depth."""
    items: Iterator[_Item] = (
        (rng and rng.spawn(1)[0], [(e.key, banks, references(e)) for e, banks in batch])
        for batch in shop.banks.batches(examples, "lattices")
    )
    frames = arc_frames = 0
    with store_writer(path) as add:
        for batch in parallel_map(
            shop.team, _cases, (scorer, graph, shop.settings.lattices), items
        ):
            for key, case in batch:
                add(key, case.to_arrays())
                frames += len(case.reference)
                arc_frames += len(case.lattice.tids)
    return arc_frames / max(frames, 1)


def _cases(context: tuple[Scorer, SearchGraph, Lattices], item: _Item) -> list[tuple[str, Case]]:
    (scorer, graph, settings), (rng, batch) = context, item
    heard = []
    for key, banks, reference in batch:
        if rng:
            banks, source = distorted(banks, settings.augmentation, rng)
            reference = reference[source]
        heard.append((key, scorer.transform.centred(banks), reference))
    beams = Beams(settings.beam, settings.lattice_beam, settings.max_active)
    scale, cases = settings.acoustic_scale, []
    all_scores = scorer.scores_of_each([centred for _, centred, _ in heard])
    for (key, centred, reference), scores in zip(heard, all_scores, strict=True):
        if states := search(graph, scores, scale, beams, partial=True):
            lattice = determinize(states, scale, settings.lattice_beam)
            cases.append((key, Case(centred, reference, lattice)))
    return cases
