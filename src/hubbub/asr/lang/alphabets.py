"""The words of a CTC model that knows only its letters."""

import unicodedata
from collections import Counter

from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.base.words import Normaliser
from hubbub.hmm.decoding_graph import spelling_graph
from hubbub.hmm.pronunciation_stats import PronunciationStats
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.vocabulary import SPELT


def any_words(system: HmmSystem, upper: bool) -> tuple[Dictionary, WordGraph]:
    """A dictionary without words, and a graph that spells whatever it hears."""
    names = system.phones.bases[1:]
    joined = [name for name in names if len(unicodedata.normalize("NFD", name)) > 1]
    g2p = G2p(upper, Normaliser.of(["".join(names)]).characters, None, joined)
    letters = {name: name.upper() if upper else name for name in names}
    graph = WordGraph(
        spelling_graph(system), ["<eps>", SPELT], letters=letters, characters=g2p.characters
    )
    return Dictionary({}, g2p, PronunciationStats(Counter(), Counter())), graph
