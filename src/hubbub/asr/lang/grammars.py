"""The decoding graph of a grammar: its sentences, or else any sounds, which are rejected."""

from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.sentences import REJECTED, Phrases, read_sentences
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.text import some
from hubbub.formats.automata import Fst
from hubbub.hmm.decoding_graph import build_decoding_graph
from hubbub.hmm.phone_loop import phone_loop
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import Vocabulary

USUAL_REJECTION = 0.5
_USUAL_WEIGHT = 1.0  # of the phone loop's costs, at that rejection


def grammar_graph(
    given: Phrases,
    rejection: float | None,
    dictionary: Dictionary,
    lexicon: StrPath | None,
    system: HmmSystem,
    word_penalty: float,
) -> WordGraph:
    """A path lies wholly in the grammar or wholly in the phone loop, which pays no word penalty."""
    if not 0 <= (rejection := USUAL_REJECTION if rejection is None else rejection) <= 1:
        raise HubbubError(f"--rejection cannot be {rejection:g}: give 0 to 1")
    sentences = read_sentences(given, dictionary.g2p.words)
    words = {word for _, _, word, _ in sentences.arcs}
    known = dictionary.at_any_cost(words, system.phones, lexicon)
    if mute := sorted(words.difference(known)):
        raise HubbubError(
            f"the grammar's words {some(mute)} cannot be pronounced: write numbers out, or add "
            "them to a --lexicon"
        )
    vocabulary = Vocabulary.of(known, system.phones, words)
    vocabulary, ids = dictionary.pronunciation_stats.applied_to(vocabulary), vocabulary.ids
    arcs = [(a, b, ids[word], ids[word], cost) for a, b, word, cost in sentences.arcs]
    fst = build_decoding_graph(system, vocabulary, Fst.from_arcs(arcs, sentences.finals))
    if rejection:
        weight = _USUAL_WEIGHT * (1 - rejection) / rejection
        fst = Fst.union([fst, phone_loop(system, len(vocabulary.words), -word_penalty, weight)])
    names, characters = [*vocabulary.words, REJECTED], dictionary.g2p.characters
    return WordGraph(fst, names, characters=characters, grammar=True)
