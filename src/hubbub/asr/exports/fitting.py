"""One graph for an export, since other programs neither rescore its lattices nor spell words."""

from collections.abc import Callable
from pathlib import Path

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.other_words import language_of
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.progress import log
from hubbub.formats.automata import Fst

_USUAL_MEGABYTES, _MOST_MEGABYTES = 100, 500
_STATE_BYTES, _ARC_BYTES, _HEADER_BYTES = 20, 16, 200  # in OpenFst's constant format
_NEAR, _AIM, _TRIES = 0.85, 0.95, 4  # shares of the size, and graphs that are built to get near


def fitted(
    decoder: Decoder,
    folder: Path,
    lexicon: StrPath | None,
    size: float | None,
    exported: Callable[[Decoder], Fst],
) -> Decoder:
    """The decoder with about the largest part of its model whose ``exported`` graph fits."""
    graph, system = decoder.graph, decoder.model.system
    if size is not None and not 0 < size <= _MOST_MEGABYTES:
        raise HubbubError(f"--size cannot be {size:g}: give up to {_MOST_MEGABYTES} megabytes")

    def megabytes(each: Decoder) -> float:
        fst = exported(each)
        return (_STATE_BYTES * fst.states + _ARC_BYTES * len(fst.source) + _HEADER_BYTES) / 1e6

    limit = size or (_USUAL_MEGABYTES if graph.first_pass else _MOST_MEGABYTES)
    found = megabytes(decoder)
    if not (graph.first_pass or graph.letters) and (found <= limit or size is None):
        return decoder
    if graph.lm is None:
        raise HubbubError(
            f"the graph takes {found:.3g} MB, and {folder} lacks its model: give --lm"
        )
    if graph.letters:
        log.warning("the export has a closed vocabulary, as only Hubbub can spell unseen words")
    dictionary = Dictionary.load(folder)
    language, words = language_of(graph.lm, dictionary, lexicon, system), len(graph.lm.vocabulary)
    count, best = (graph.first_pass or graph.lm).size, None
    tried = [(0, 0.0), (count, found)]
    while len(tried) < _TRIES + 2 or best is None:
        (x0, y0), (x1, y1) = tried[-2:]
        slope = (x1 - x0) / (y1 - y0) if (x1 - x0) * (y1 - y0) > 0 else x1 / y1
        count = int(min(x1 + slope * (_AIM * limit - y1), graph.lm.size))
        count = max(count if len(tried) < 2 * _TRIES else 0, words)
        built = language.decoding_graph(system, graph.lm, dictionary, ngrams=count - words)
        tried.append(
            (count, found := megabytes(each := Decoder(decoder.model, built, decoder.options)))
        )
        if found <= limit:
            best = max(filter(None, [best, (found, each)]), key=lambda pair: pair[0])
            if found >= _NEAR * limit or count == graph.lm.size:
                break
        elif count == words:
            raise HubbubError(
                f"the words alone take {found:.3g} MB: raise --size, or give a smaller --lm"
            )
    log.info("the graph takes %.3g MB", best[0])
    return best[1]
