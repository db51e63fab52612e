from functools import cache

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.fst import read_fst
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_alignment, read_matrix
from hubbub.search.decoder import Beams, align, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_path
from support.brute_force import graph_walks, lattice_walks, random_graph

COLUMNS = np.array([0, 0, 1, 2, 1], np.int32)
SCALE = 0.7


@cache
def random_batch(seed):
    rng = np.random.default_rng(seed)
    fst = random_graph(rng, labels=4)
    loglik = rng.normal(size=(rng.integers(1, 5), 3)).astype(np.float32)
    penalty = float(rng.choice([0.0, 0.6]))
    graph = SearchGraph.build(fst, COLUMNS).with_word_penalty(penalty)
    return graph, loglik, penalty, graph_walks(fst, loglik, COLUMNS)


def random_cases(count):
    return map(random_batch, range(count))


def test_best_path_is_the_cheapest_of_all_paths():
    solvable = 0
    for graph, loglik, penalty, walks in random_cases(300):
        path = align(graph, loglik, SCALE, beam=100.0)
        assert (path is None) == (not walks)
        if walks:
            solvable += 1
            cost = path.graph_cost + SCALE * path.acoustic_cost + penalty * len(path.words)
            assert cost == pytest.approx(min(w.cost(SCALE, penalty) for w in walks), abs=1e-4)
            assert (tuple(path.words), tuple(path.tids)) in {walk[:2] for walk in walks}
    assert 150 < solvable < 300


@pytest.mark.parametrize("beam", [0.8, 100.0])
def test_lattice_holds_every_path_within_its_beam_and_invents_none(beam):
    def key(walk):
        return walk.words, walk.tids, round(walk.cost(SCALE), 2)

    for graph, loglik, penalty, walks in random_cases(150):
        if walks:
            found = lattice_walks(search(graph, loglik, SCALE, Beams(1000.0, beam)))
            limit = min(walk.cost(SCALE, penalty) for walk in walks) + beam - 1e-3
            wanted = {key(walk) for walk in walks if walk.cost(SCALE, penalty) < limit}
            assert wanted <= set(map(key, found)) <= set(map(key, walks))


@pytest.mark.parametrize("beam", [1.5, 100.0])
def test_determinising_keeps_each_word_sequence_once_with_its_best_alignment(beam):
    for graph, loglik, penalty, walks in random_cases(300):
        if not walks:
            continue
        best = {}
        for walk in sorted(walks, key=lambda walk: walk.cost(SCALE, penalty)):
            best.setdefault(walk.words, walk)
        raw = search(graph, loglik, SCALE, Beams(1000.0, 100.0))
        found = lattice_walks(determinize(raw, SCALE, beam, penalty, max_depth=1e6))
        assert len({walk.words for walk in found}) == len(found)
        limit = next(iter(best.values())).cost(SCALE, penalty) + beam - 1e-3
        wanted = {words for words, walk in best.items() if walk.cost(SCALE, penalty) < limit}
        assert wanted <= {walk.words for walk in found}
        for walk in found:
            cost = -sum(loglik[t, COLUMNS[tid]] for t, tid in enumerate(walk.tids))
            assert walk.acoustic == pytest.approx(cost, abs=2e-2)
            if walk.words in wanted:
                assert walk.cost(SCALE) == pytest.approx(best[walk.words].cost(SCALE), abs=5e-3)


def test_partial_search_ends_anywhere_when_no_final_state_is_reached():
    fst = Fst.from_arcs([(0, 1, 1, 7, 0.0), (1, 2, 2, 0, 0.0)], {2: 0.0})
    graph, loglik = SearchGraph.build(fst, COLUMNS), np.zeros((1, 3))
    assert search(graph, loglik, 1.0, Beams(10.0)) is None
    lattice = search(graph, loglik, 1.0, Beams(10.0), partial=True)
    assert best_path(lattice, 1.0).words.tolist() == [7]


def test_epsilon_cycle_is_refused():
    fst = Fst.from_arcs([(0, 1, 0, 0, 1.0), (1, 0, 0, 0, 1.0)], {1: 0.0})
    with pytest.raises(HubbubError, match="cycle"):
        SearchGraph.build(fst, COLUMNS)


@pytest.mark.parametrize("beams", [Beams(1000.0, 1.0, 10**6), Beams(16.0, 6.0, 1000)])
def test_finds_kaldis_best_paths(fixtures, beams):
    def table(name, read):
        return dict(read_table(fixtures / name, read))

    def costs(name):
        return dict(line.split() for line in (fixtures / name).read_text().splitlines())

    model = read_transition_model(fixtures / "model/final.mdl")
    graph = SearchGraph.build(read_fst(fixtures / "graph/HCLG.fst"), model.pdf)
    ids = dict(line.split() for line in (fixtures / "model/words.txt").read_text().splitlines())
    tids, words = (table(f"graph/best.{name}.txt", read_alignment) for name in ("ali", "words"))
    graph_cost, acoustic = costs("graph/best.graph_cost.txt"), costs("graph/best.acoustic_cost.txt")

    def sound(sequence):
        return np.where(sequence == int(ids["OH"]), int(ids["O"]), sequence).tolist()

    logliks = table("nnet/loglik.ark", read_matrix)
    assert len(logliks) == 12
    for key, loglik in logliks.items():
        raw = search(graph, loglik, 0.1, beams)
        for lattice in (raw, determinize(raw, 0.1, beams.lattice_beam)):
            path = best_path(lattice, 0.1)
            assert path.tids.tolist() == tids[key].tolist()
            assert sound(path.words) == sound(words[key])
            assert path.graph_cost == pytest.approx(float(graph_cost[key]), abs=1e-2)
            assert path.acoustic_cost == pytest.approx(float(acoustic[key]), abs=2e-2)


def test_a_lattice_of_countless_paths_is_determinised_to_a_bounded_one_with_the_best():
    loops = [(0, word, word, word, 0.0) for word in (1, 2, 3)]
    loops += [(word, to, word, 0, 0.0) for word in (1, 2, 3) for to in (0, word)]
    graph = SearchGraph.build(Fst.from_arcs(loops, {0: 0.0}), np.array([0, 0, 1, 2]))
    loglik = np.random.default_rng(0).normal(0, 0.3, (300, 3))
    raw = search(graph, loglik, 1.0, Beams(50.0, 20.0))
    found = determinize(raw, 1.0, 20.0, 0.1, max_depth=20)
    assert len(found.tids) < 40 * len(loglik)
    assert best_path(found, 1.0, 0.1).words.tolist() == best_path(raw, 1.0, 0.1).words.tolist()
