"""A decoding graph for other words and sentences than a model was trained with."""

from collections import Counter
from pathlib import Path

from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.graphs import Language
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.progress import log
from hubbub.base.text import lines
from hubbub.formats.arpa import read_arpa
from hubbub.formats.automata import Fst
from hubbub.hmm.ngram import kneser_ney
from hubbub.hmm.system import HmmSystem

_ORDER, _MOST_WORDS = 3, 5_000_000


def graph_of(
    lm: Path, lexicon: StrPath | None, folder: Path, system: HmmSystem
) -> tuple[Fst, list[str]]:
    """HCLG, and its words by id. ``lm`` is an ARPA model, or has a sentence on each line."""
    dictionary = Dictionary.load(folder)
    if ".arpa" in lm.name.lower() or _is_arpa(lm):
        model = dictionary.g2p.ngrams(read_arpa(lm))
    elif sentences := [own for _, line in lines(lm) if (own := dictionary.g2p.words([line]))]:
        model = kneser_ney(sentences, _ORDER)
    else:
        raise HubbubError(f"{lm} has no words: write a sentence on each line")
    log.info("building a graph of %d words", len(model.words))
    known = dictionary.covering(model.words, system.phones, lexicon)
    return Language(known, system.phones, Counter()).decoding_graph(
        system, model, dictionary.pronunciation_stats
    )


def _is_arpa(path: Path) -> bool:
    count = 0
    for _, line in lines(path):
        if line == "\\data\\":
            return True
        if (count := count + len(line.split())) > _MOST_WORDS:
            raise HubbubError(f"{path} has over {_MOST_WORDS:,} words: give a pruned ARPA model")
    return False
