"""Competitor lattices: what the network could mistake each utterance for."""

from pathlib import Path

import numpy as np

from hubbub.asr.acoustic import AcousticModel
from hubbub.asr.examples import Example
from hubbub.asr.network import Perceptron, Scorer
from hubbub.asr.settings import Lattices
from hubbub.asr.workshop import Workshop
from hubbub.base.arrays import Array
from hubbub.base.progress import log
from hubbub.formats.automata import Lattice
from hubbub.formats.store import store_writer
from hubbub.runtime.mapping import parallel_map
from hubbub.search.decoder import Beams, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.training.arithmetic import Arithmetic

LATTICES = "lattices.store"


def make_lattices(shop: Workshop, model: AcousticModel, path: Path) -> dict[str, float]:
    """Store a lattice for each training and held-out example. Returns their mean depth."""
    fst = shop.language.competitor_graph(model.system, shop.train)
    graph = SearchGraph.build(fst, model.system.transitions.pdf)
    module = Perceptron(model.layers, Arithmetic(), 0.0, np.random.default_rng())
    context = Scorer.of(module, model, shop.worker_arithmetic), graph, shop.settings.lattices
    items = shop.banks.batches(shop.train + shop.held_out, "lattices")
    frames = arc_frames = 0
    with store_writer(path) as add:
        for batch in parallel_map(shop.team, _lattices, context, items):
            for example, lattice in batch:
                add(example.key, lattice.to_arrays())
                frames, arc_frames = frames + example.frames, arc_frames + len(lattice.tids)
    log.info("  %.1f arcs over the average frame", depth := arc_frames / max(frames, 1))
    return {"depth": depth}


def _lattices(
    context: tuple[Scorer, SearchGraph, Lattices], batch: list[tuple[Example, Array]]
) -> list[tuple[Example, Lattice]]:
    scorer, graph, settings = context
    beams = Beams(settings.beam, settings.lattice_beam, settings.max_active)
    scale, found = settings.acoustic_scale, []
    for (example, _), scores in zip(batch, scorer.scores_of_each([b for _, b in batch]), strict=True):
        if states := search(graph, scores, scale, beams, partial=True):
            found.append((example, determinize(states, scale, settings.lattice_beam)))
    return found
