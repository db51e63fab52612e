import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest

from hubbub.base.errors import UtteranceError
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import read_transition_model, write_transition_model
from hubbub.formats.ngrams import WordIds
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.hmm.grammar import ngram_grammar
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem, convert_alignment
from hubbub.hmm.topology import ONE_STATE, THREE_STATE, Topology
from hubbub.hmm.tree import Tree, grow_tree
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.lm.estimation import estimate, kneser_ney, unigram
from hubbub.lm.text import tokens_of
from hubbub.search.decoder import Beams, align, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import arc_costs, cheapest_paths, path_of
from hubbub.search.rescoring import rescored
from support.brute_force import lattice_walks
from support.plain_ngrams import entries_of, sentence_log10

LEXICON = {
    "ab": {("a", "b"): 1.0},
    "ba": {("b", "a"): 1.0, ("b", "a", "c"): 0.5},
    "c": {("c",): 1.0},
    "see": {("c",): 0.8},
}
PHONES = PhoneSet.of(LEXICON)
VOCABULARY = replace(Vocabulary.of(LEXICON, PHONES, LEXICON), pauses=[0.6, 0.1, 0.3, 0.5, 0.8])
SENTENCES = [("ab", "c"), ("ba", "ab", "ab"), ("c",), ("see", "ba"), ("ab", "c", "c")]


@pytest.fixture(scope="module")
def system():
    """Tied on made-up statistics in which every context sounds different."""
    rng = np.random.default_rng(0)
    phones = range(1, len(PHONES))
    sides = [0, 1, *range(2, len(PHONES), 4)]
    contexts = np.array(list(itertools.product(sides, phones, sides, range(3))))
    means = sum(rng.normal(size=(len(PHONES), 2))[PHONES.base[contexts[:, n]]] for n in range(3))
    sums = 100 * np.hstack([np.ones((len(means), 1)), means, means**2 + 0.1])
    tied = HmmSystem.of(PHONES, THREE_STATE, grow_tree(PHONES, THREE_STATE, contexts, sums, 60))
    assert (
        tied.pdfs > HmmSystem.of(PHONES, THREE_STATE, Tree.monophone(PHONES, THREE_STATE)).pdfs + 20
    )
    return tied.with_counted_transitions(rng.integers(5, 50, len(tied.transitions.pdf)))


def hclg(system, model):
    return build_decoding_graph(system, VOCABULARY, ngram_grammar(VOCABULARY, model))


def best(fst, system, loglik):
    path = align(SearchGraph.build(fst, system.transitions.pdf), loglik, 1.0, 1e4)
    return path, path.graph_cost + path.acoustic_cost if path else math.inf


@pytest.mark.parametrize("seed", range(6))
def test_the_decoding_graph_finds_the_best_of_all_sentences_aligned_one_by_one(system, seed):
    model = unigram(SENTENCES)
    loglik = np.random.default_rng(seed).normal(0, 4, (14, system.pdfs)).astype(np.float32)
    costs = {}
    for words in (w for n in range(5) for w in itertools.product(LEXICON, repeat=n)):
        language = -math.log(10) * sentence_log10(entries_of(model), words)
        graph = Aligner(system, VOCABULARY).graph(words)
        costs[words] = language + best(graph, system, loglik)[1]
    path, cost = best(hclg(system, model), system, loglik)
    assert cost == pytest.approx(min(costs.values()), abs=0.02)
    assert costs[tuple(VOCABULARY.words[w] for w in path.words)] == pytest.approx(cost, abs=0.02)


@pytest.mark.parametrize("words", [("ab", "c", "c"), ("ba", "ba", "ab", "ba")])
def test_the_graph_charges_the_trigrams_cost_with_its_back_off(system, words):
    model, aligner = kneser_ney(SENTENCES, 3), Aligner(system, VOCABULARY)
    noise = np.random.default_rng(0).normal(0, 4, (60, system.pdfs)).astype(np.float32)
    pdfs = system.transitions.pdf[aligner.align(words, lambda needed: noise[:, needed])]
    loglik = np.where(np.arange(system.pdfs) == pdfs[:, None], 0, -100).astype(np.float32)
    language = sentence_log10(entries_of(model), words)
    _, cost = best(hclg(system, model), system, loglik)
    expected = best(aligner.graph(words), system, loglik)[1] - math.log(10) * language
    assert cost == pytest.approx(expected, abs=0.02)


def test_alignments_use_cross_word_contexts_and_word_positions(system):
    loglik = np.random.default_rng(0).normal(0, 4, (40, system.pdfs)).astype(np.float32)
    tids = Aligner(system, VOCABULARY).align(("ab", "c"), lambda needed: loglik[:, needed])
    contexts = system.contexts_of(tids)
    assert system.tree.pdfs_of(contexts).tolist() == system.transitions.pdf[tids].tolist()
    names = [PHONES.names[phone] for phone, _ in itertools.groupby(contexts[:, 1])]
    assert [name for name in names if name != "SIL"] == ["a_B", "b_E", "c_S"]


def test_pronunciations_and_pauses_are_counted_from_alignments(system):
    def said(words, sounds):
        """An alignment that can be of these phones alone."""
        wanted = np.repeat([PHONES.names.index(name) for name in sounds.split()], 6)
        transitions, loglik = system.transitions, np.full((len(wanted), system.pdfs), -1e3, "f4")
        for frame, phone in enumerate(wanted):
            loglik[frame, transitions.pdf[transitions.phone == phone]] = 0
        return words, Aligner(system, VOCABULARY).align(words, lambda needed: loglik[:, needed])

    pronunciation_stats = PronunciationStats.of(
        system,
        [
            said(("ba", "ba", "ab"), "SIL b_B a_I c_E SIL b_B a_I c_E a_B b_E"),
            said(("ba", "c"), "b_B a_I c_E SIL c_S SIL"),
        ],
    )
    counted, ids = pronunciation_stats.applied_to(VOCABULARY), VOCABULARY.ids
    costs = [cost for _, cost in counted.pronunciations[ids["ba"]]]
    assert costs == pytest.approx([math.log(4), math.log(2)])
    usual = 4 / 7  # three pauses after five words, and one more of each kind
    assert [counted.pauses[ids[word]] for word in ("ba", "ab", "see")] == pytest.approx(
        [(2 + 2 * usual) / 5, 2 * usual / 3, usual]
    )


def test_too_few_frames_will_not_align(system):
    with pytest.raises(UtteranceError, match="will not align"):
        Aligner(system, VOCABULARY).align(("ab",), lambda pdfs: np.zeros((5, len(pdfs)), "f4"))


def test_transition_ids_are_numbered_as_kaldi_numbers_them(kaldi, tmp_path):
    entries = "".join(
        f"<TopologyEntry> <ForPhones> {phone} </ForPhones> "
        + "".join(
            f"<State> {state} <PdfClass> {state} "
            + "".join(f"<Transition> {to} {p} " for to, p in arcs)
            + "</State> "
            for state, arcs in enumerate(hmm)
        )
        + f"<State> {len(hmm)} </State> </TopologyEntry> "
        for phone, hmm in THREE_STATE.hmms(PHONES).items()
    )
    (tmp_path / "topo").write_text(f"<Topology> {entries}</Topology>")
    kaldi("gmm-init-mono", tmp_path / "topo", 3, tmp_path / "mdl", tmp_path / "tree")
    theirs = read_transition_model(tmp_path / "mdl")
    ours = HmmSystem.of(PHONES, THREE_STATE, Tree.monophone(PHONES, THREE_STATE)).transitions
    for name in ("phone", "state", "is_self_loop", "log_probs"):
        np.testing.assert_allclose(getattr(ours, name)[1:], getattr(theirs, name)[1:], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_rescoring_gives_every_path_the_cost_of_the_whole_model(system, seed):
    """A bigram's graph is exact, so what is left of a path's cost is its alignment's."""
    rng = np.random.default_rng(seed)
    tokens = tokens_of([rng.choice(list(LEXICON), 4).tolist() for _ in range(30)], ids := WordIds())
    small, large = (estimate(tokens, list(ids), order) for order in (2, 4))
    loglik = rng.normal(0, 1, (18, system.pdfs)).astype(np.float32)
    graph = SearchGraph.build(hclg(system, small), system.transitions.pdf)
    lattice = determinize(search(graph, loglik, 1.0, Beams(1e3, 9.0)), 1.0, 9.0)
    labels = np.array([ids.get(word, -1) for word in VOCABULARY.words])

    def paths(lattice):
        found = list(cheapest_paths(lattice, arc_costs(lattice, 1.0)))
        assert [cost for cost, _ in found] == sorted(cost for cost, _ in found)
        assert len(found) == len(list(lattice_walks(lattice)))
        return {tuple(path_of(lattice, arcs).words.tolist()): cost for cost, arcs in found}

    before, after = paths(lattice), paths(rescored(lattice, small, large, labels))
    assert before.keys() == after.keys() and len(before) > 20
    for path, cost in after.items():
        words = [VOCABULARY.words[label] for label in path]
        old, new = (sentence_log10(entries_of(model), words) for model in (small, large))
        assert cost == pytest.approx(before[path] + math.log(10) * (old - new), abs=1e-3)


@pytest.mark.parametrize(("topology", "step"), [(ONE_STATE, 3), (ONE_STATE, 1), (THREE_STATE, 2)])
@pytest.mark.parametrize("seed", range(5))
def test_a_converted_alignment_is_a_path_with_the_same_phones_and_times(
    system, topology, step, seed
):
    rng, words = np.random.default_rng(seed), ("ba", "ab", "c", "ab")
    target = HmmSystem.of(PHONES, topology, Tree.monophone(PHONES, topology))
    loglik = rng.normal(size=(200 + seed, system.pdfs)).astype("f4")
    tids = Aligner(system, VOCABULARY).align(words, lambda pdfs: loglik[:, pdfs], 1e4)
    converted = convert_alignment(tids, system, target, step)
    assert len(converted) == math.ceil(len(tids) / step)

    only = np.full((len(converted), len(target.transitions.pdf)), -1e4, "f4")
    only[np.arange(len(converted)), converted] = 0
    graph = SearchGraph.build(Aligner(target, VOCABULARY).graph(words), np.arange(only.shape[1]))
    assert align(graph, only, 1.0, 1e3).tids.tolist() == converted.tolist()

    old, new = (np.flatnonzero(s.phone_starts(t)) for s, t in ((system, tids), (target, converted)))
    assert (
        target.transitions.phone[converted[new]].tolist()
        == system.transitions.phone[tids[old]].tolist()
    )
    if topology == ONE_STATE:  # every phone has room
        assert np.abs(new * step - old).max() <= step / 2
    with pytest.raises(UtteranceError, match="do not fit"):
        convert_alignment(tids, system, target, 50)


def test_kaldi_reads_one_state_phones_with_their_self_loop_pdfs(kaldi, tmp_path):
    topology = Topology.from_json(json.loads(json.dumps(ONE_STATE.to_json())))
    system = HmmSystem.of(PHONES, topology, Tree.monophone(PHONES, topology))
    assert topology == ONE_STATE and system.pdfs == 2 * len(PHONES.bases)
    write_transition_model(sink := Sink(True), system.transitions)
    (tmp_path / "mdl").write_bytes(sink.data)
    tids = Aligner(system, VOCABULARY).align(
        ["ab", "c"], lambda pdfs: np.zeros((9, len(pdfs)), "f4")
    )
    given = f"key {' '.join(map(str, tids))}\n".encode()
    pdfs = kaldi("ali-to-pdf", tmp_path / "mdl", "ark:-", "ark,t:-", stdin=given).split()[1:]
    assert list(map(int, pdfs)) == system.transitions.pdf[tids].tolist()
    assert ((system.transitions.pdf[tids] < len(PHONES.bases)) == system.phone_starts(tids)).all()
