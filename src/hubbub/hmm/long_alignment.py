"""Forced alignment of any length, a window at a time, in memory that does not grow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.hmm.aligner import Aligner
from hubbub.search.decoder import Beams, search
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_path

_WINDOW, _UNSETTLED = 6000, 2000  # frames: what comes later may still move a window's last words
_HASTE = 0.75  # of a state a frame: nobody keeps up more for a minute
_BEAMS = Beams(60.0, 0.0, 4000)


def align_stream(
    aligner: Aligner, words: Sequence[str], scores: Iterator[Array], frames: int
) -> Iterator[tuple[Array, Array]]:
    """Align ``frames`` rows of log-likelihoods. Yields tids of whole words, and their rows."""
    vocabulary, system = aligner.vocabulary, aligner.system
    scale, states = system.topology.acoustic_scale, len(system.topology.speech)
    phones = np.cumsum(
        [0, *(len(vocabulary.pronunciations[vocabulary.ids[w]][0][0]) for w in words)]
    )
    held, said = next(scores), 0
    while True:
        parts = [held]
        while sum(map(len, parts)) < min(_WINDOW, frames):
            parts.append(next(scores))
        if len(held := np.concatenate(parts)) == frames:
            break
        ahead = np.searchsorted(phones, phones[said] + int(_HASTE * len(held)) // states)
        fst = aligner.graph(words[said:ahead])
        graph = SearchGraph.build(
            replace(fst, final=np.zeros_like(fst.final)), system.transitions.pdf
        )
        if (lattice := search(graph, held, scale, _BEAMS)) is None:
            raise UtteranceError(
                "will not align", "the model's scores are not finite: check the audio"
            )
        tids = best_path(lattice, scale).tids
        cut, count = _settled(system.word_spans(tids), len(held) - _UNSETTLED)
        yield tids[:cut], held[:cut]
        held, frames, said = held[cut:], frames - cut, said + count
    if phones[-1] - phones[said] > frames:  # too plain a case to build a graph for
        raise UtteranceError(
            "will not align",
            f"the audio ends after about {said} of its {len(words)} words: check that the "
            "transcript belongs to the recording",
        )
    yield aligner.align(words[said:], lambda pdfs: held[:, pdfs], _BEAMS.beam), held


def _settled(spans: Array, limit: int) -> tuple[int, int]:
    """A frame in the longest pause of the later half up to ``limit``, and the words before it."""
    starts, ends = np.append(0, spans[:, 1]), np.append(spans[:, 0], 2 * limit)
    usable = np.flatnonzero((starts <= limit) & (ends >= limit // 2))
    if not len(usable):  # one word is drawn out over all of it
        count = int(np.searchsorted(starts, limit))
        return int(starts[count]), count
    count = int(usable[(ends - starts)[usable].argmax()])
    return int(np.clip((starts[count] + ends[count]) // 2, limit // 2, limit)), count
