"""Forced alignment of any length, a window at a time, in memory that does not grow.

Any pause may hold a *gap*: speech that the transcript leaves out. A gap's frames score a fixed
misfit below the best state's, so it beats only words that fit worse than that. In a long recording
a gap may also pass over words that nobody says.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import UtteranceError
from hubbub.formats.automata import Fst
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.system import HmmSystem
from hubbub.search.decoder import Beams, align, search
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_path

_WINDOW, _UNSETTLED = 6000, 2000  # frames: what comes later may still move a window's last words
_LONGEST_WINDOW = 4 * _WINDOW
_HASTE = 0.75  # of a state a frame: nobody keeps up more for a minute
_BEAMS = Beams(60.0, 0.0, 4000)
_GAP_COST, _SKIP_COST = 15.0, 1.5
_WIDEST_BEAM = 2000.0  # beside a gap, the paths of wrong words fall far behind


@dataclass(frozen=True)
class Alignment:
    """By frame."""

    tids: Array
    """A gap is a pause here."""
    misfits: Array
    """How far the score lies below the best."""
    gaps: Array
    skips: Array
    """Whether a word of the transcript is passed over."""

    def said(self, system: HmmSystem) -> tuple[Array, Array]:
        """The spans of the words that are said, and their numbers in the transcript."""
        spans = system.word_spans(self.tids)
        return spans, np.arange(len(spans)) + np.cumsum(self.skips)[spans[:, 0]]


def align_stream(
    aligner: Aligner,
    words: Sequence[str],
    scores: Iterator[Array],
    frames: int,
    gap_misfit: float,
    skipping: bool,
) -> Alignment:
    """Align ``frames`` rows of log-likelihoods. Only with ``skipping`` may words go unsaid."""
    vocabulary, system = aligner.vocabulary, aligner.system
    states, scale = len(system.topology.speech), system.topology.acoustic_scale
    lengths = (len(vocabulary.pronunciations[vocabulary.ids[w]][0][0]) for w in words)
    phones, found = np.cumsum([0, *lengths]), list[Alignment]()
    if not skipping and phones[-1] > frames:  # too plain a case to build a graph for
        raise _crowded(words, frames)
    held, said, size = np.zeros((0, system.pdfs + 1), np.float32), 0, _WINDOW
    while frames:
        parts = [held]
        while sum(map(len, parts)) < (min(size, frames) if skipping else frames):
            parts.append(_with_gap_scores(next(scores), system, gap_misfit))
        last = len(held := np.concatenate(parts)) == frames
        ahead = np.searchsorted(phones, phones[said] + int(_HASTE * len(held)) // states)
        graph = _graph(aligner, words[said : ahead if skipping else None], skipping, last)
        if not skipping:
            paths = (align(graph, held, scale, beam) for beam in (_BEAMS.beam, _WIDEST_BEAM))
            if not (path := next(filter(None, paths), None)):
                raise _crowded(words, frames)
            return _read(system, path.tids, held)
        if (lattice := search(graph, held, scale, _BEAMS, partial=True)) is None:
            raise UtteranceError(
                "will not align", "the model's scores are not finite: check the audio"
            )
        whole = _read(system, labels := best_path(lattice, scale).tids, held)
        if not last and size < _LONGEST_WINDOW and whole.gaps[-_UNSETTLED:].mean() > 0.5:
            size *= 2  # words that were found in a gap are sure only once it has ended
            continue
        spans = system.word_spans(whole.tids)
        cut, count = (frames, len(spans)) if last else _settled(spans, len(held) - _UNSETTLED)
        found.append(_read(system, labels[:cut], held[:cut]))
        said += count + int(found[-1].skips.sum())
        held, frames, size = held[cut:], frames - cut, _WINDOW
    return Alignment(*map(np.concatenate, zip(*(vars(own).values() for own in found), strict=True)))


def _crowded(words: Sequence[str], frames: int) -> UtteranceError:
    return UtteranceError(
        "will not align",
        f"its {len(words)} words do not fit its {frames} frames of audio: check that the "
        "transcript belongs to the recording",
    )


def _with_gap_scores(rows: Array, system: HmmSystem, misfit: float) -> Array:
    silent = rows[:, system.silence_pdfs].max(axis=1)
    return np.column_stack([rows, np.maximum(rows.max(axis=1) - np.float32(misfit), silent)])


def _graph(aligner: Aligner, words: Sequence[str], skipping: bool, last: bool) -> SearchGraph:
    """Two labels follow the tids: a frame of a gap, and one that passes over a word."""
    (fst, pauses), system = aligner.graph_and_pauses(words), aligner.system
    gap, (ends, places) = len(system.transitions.pdf), pauses.T
    own = fst.states + np.arange(len(words) + 1)
    arcs = [(ends, own[places], gap, _GAP_COST), (own[places], ends, gap, 0), (own, own, gap, 0)]
    arcs += skipping * [(own[:-1], own[1:], gap + 1, _SKIP_COST)]
    source, target, label, cost = (
        np.concatenate([old, *(np.broadcast_to(arc[n], len(arc[0])) for arc in arcs)], dtype="f8")
        for n, old in enumerate((fst.source, fst.target, fst.label, fst.cost))
    )
    final = np.append(fst.final, np.full(len(own), np.inf))
    if not last:
        final[:] = 0
    elif skipping:
        final[ends] = np.minimum(final[ends], _GAP_COST + _SKIP_COST * (len(words) - places))
        final[own] = _SKIP_COST * (own[-1] - own)
    source, target, label = (each.astype(np.int32) for each in (source, target, label))
    whole = Fst(source, target, label, 0 * label, cost.astype(np.float32), final.astype(np.float32))
    return SearchGraph.build(whole, np.append(system.transitions.pdf, 2 * [system.pdfs]))


def _read(system: HmmSystem, labels: Array, rows: Array) -> Alignment:
    gaps, rows = labels >= (gap := len(system.transitions.pdf)), rows[:, :-1]
    tids = np.where(gaps, system.pause_tid, labels)
    own = rows[np.arange(len(rows)), system.transitions.pdf[tids]]
    own[gaps] = rows[gaps][:, system.silence_pdfs].max(axis=1)
    return Alignment(tids, rows.max(axis=1) - own, gaps, labels > gap)


def _settled(spans: Array, limit: int) -> tuple[int, int]:
    """A frame in the longest pause of the later half up to ``limit``, and the words before it."""
    starts, ends = np.append(0, spans[:, 1]), np.append(spans[:, 0], 2 * limit)
    usable = np.flatnonzero((starts <= limit) & (ends >= limit // 2))
    if not len(usable):  # one word is drawn out over all of it
        count = int(np.searchsorted(starts, limit))
        return int(starts[count]), count
    count = int(usable[(ends - starts)[usable].argmax()])
    return int(np.clip((starts[count] + ends[count]) // 2, limit // 2, limit)), count
