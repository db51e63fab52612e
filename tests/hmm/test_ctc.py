"""CTC as a topology, against its definition: merge repeats, and then drop the blanks."""

from itertools import groupby, product

import numpy as np
import pytest

from hubbub.hmm.aligner import Aligner
from hubbub.hmm.decoding_graph import build_decoding_graph, spelling_graph
from hubbub.hmm.grammar import ngram_grammar
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.topology import ONE_STATE, THREE_STATE
from hubbub.hmm.tree import Tree
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.lm.estimation import unigram
from hubbub.search.decoder import Beams, search
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_path

LEXICON = {word: {tuple(word): 1.0} for word in ("a", "aa", "ab", "b")}
SYSTEM = HmmSystem.for_ctc(PhoneSet.of(LEXICON))
VOCABULARY = Vocabulary.of(LEXICON, SYSTEM.phones, LEXICON)
PATHS = np.array(list(product(range(4), repeat=7)))


def words_of(pdfs):
    return tuple("".join(["", " ", "a", "b"][pdf] for pdf, _ in groupby(pdfs)).split())


def scores_of(seed):
    """No word can begin before a blank or a letter has."""
    scores = 3 * np.random.default_rng(seed).standard_normal((7, 4), "f4")
    scores[0, 1] = -99
    return scores


SAID = [words_of(path) for path in PATHS]


def best(fst, scores):
    return best_path(
        search(SearchGraph.build(fst, SYSTEM.transitions.pdf), scores, 1, Beams(99)), 1
    )


@pytest.mark.parametrize("words", [("aa",), ("a", "a"), ("ab", "b"), ("b", "aa")])
def test_an_alignment_is_the_best_of_all_paths_that_spell_its_words(words):
    for scores in map(scores_of, range(8)):
        tids = Aligner(SYSTEM, VOCABULARY).align(words, lambda pdfs, s=scores: s[:, pdfs], 999)
        totals = scores[np.arange(7), PATHS].sum(1)
        expected = PATHS[np.where([said == words for said in SAID], totals, -np.inf).argmax()]
        assert SYSTEM.transitions.pdf[tids].tolist() == expected.tolist()


def test_a_graph_finds_the_best_sentence_under_its_model():
    model = unigram([("a", "aa", "ab", "b", "b", "b")])
    fst = build_decoding_graph(SYSTEM, VOCABULARY, ngram_grammar(VOCABULARY, model))
    prob = {word: np.log(10) * model.probs[model.ids[word] + 1] for word in LEXICON}
    prior = np.array([sum(prob.get(word, -np.inf) for word in said) for said in SAID])
    for scores in map(scores_of, range(40)):
        expected = SAID[(scores[np.arange(7), PATHS].sum(1) + prior).argmax()]
        assert tuple(VOCABULARY.words[n] for n in best(fst, scores).words) == expected


def test_without_a_model_the_search_is_greedy():
    for scores in map(scores_of, range(40)):
        path = best(spelling_graph(SYSTEM), scores)
        starts = SYSTEM.phone_starts(path.tids)
        found = "".join(
            " ab"[n] for n in SYSTEM.phones.base[SYSTEM.transitions.phone[path.tids[starts]]]
        )
        assert tuple(found.split()) == words_of(scores.argmax(1))
        assert len(path.words) == len(found.split())


def test_blanks_long_after_a_word_are_a_pause():
    scores = 9 * np.eye(4, dtype="f4")[[0, 0, 2, 0, 3, *20 * [0], 1, 3, 0]]
    spans = SYSTEM.word_spans(best(spelling_graph(SYSTEM), scores).tids)
    assert spans.tolist() == [[2, 9], [26, 28]]


@pytest.mark.parametrize("topology", [THREE_STATE, ONE_STATE, SYSTEM.topology])
def test_new_phones_get_pdfs_of_their_own_and_old_tids_keep_theirs(topology):
    old = SYSTEM
    if not topology.blank:
        old = HmmSystem.of(old.phones, topology, Tree.monophone(old.phones, topology))
    new, mixtures = old.extended(old.phones.extended(["b", "A", "c"]))
    before, after, tids = old.transitions, new.transitions, len(old.transitions.pdf)
    assert new.phones.bases == ("SIL", "a", "b", "A", "c")
    np.testing.assert_array_equal(after.phone[:tids], before.phone)
    np.testing.assert_array_equal(mixtures[after.pdf[:tids]], np.eye(old.pdfs)[before.pdf])
    own = set(after.pdf[tids:]) - set(after.pdf[:tids])
    per_phone = 1 if topology.blank else len(topology.speech) * (1 + topology.self_loop_pdfs)
    assert len(own) == new.pdfs - old.pdfs == 2 * per_phone
    np.testing.assert_allclose(mixtures.sum(1), 1, rtol=1e-6)
