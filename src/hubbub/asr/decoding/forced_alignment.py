"""When each word and phone of known transcripts is said."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.segments import LONGEST
from hubbub.asr.decoding.timed_alignment import TimedAligner
from hubbub.asr.decoding.transcription import Transcript, in_order, remember_inputs
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.base.arrays import Array
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.text import names, some
from hubbub.base.words import is_tag
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.formats.lexicon import Lexicon
from hubbub.formats.timed import Word
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.machines import Machines

_PRECISION = 0.01  # seconds


def align(
    model: StrPath,
    corpus: StrPath,
    *,
    lexicon: StrPath | None = None,
    tier: str | Sequence[str] = (),
    transcripts: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Iterator[Transcript]:
    """Each utterance of the corpus, in order, with its ``words`` and ``phones`` or an ``error``.

    ``lexicon`` adds to the model's own. Other words get guessed pronunciations. ``tier`` and
    ``transcripts`` are as for ``train``. A long recording may lack words that nobody says in it.
    """
    with guarded() as inputs:
        folder = model_folder(Path(model))
        given = read_corpus(Path(corpus), Reading(names(tier), transcripts))
        aligner = aligner_of(folder, given, lexicon)
    remember_inputs(given, inputs)
    acoustic = aligner.model
    phases = round(acoustic.front_end.frame_seconds * acoustic.network.subsampling / _PRECISION)
    shifted = [
        replace(u, key=f"{u.key} {n}", start=u.start + n * _PRECISION) if n else u
        for u in given
        for n in range(phases)
    ]
    found = in_order("aligning", aligner, acoustic, shifted, Machines(cluster), workers)
    return (_finished(list(islice(found, phases)), u, aligner.g2p) for u in given)


def aligner_of(folder: Path, given: list[Utterance], lexicon: StrPath | None) -> TimedAligner:
    """A model's, for the words of these utterances."""
    dictionary = Dictionary.load(folder).heeding(lexicon)
    model, g2p = AcousticModel.load(folder / "acoustic.safetensors"), dictionary.g2p
    spoken = {word for u in given for word in g2p.words(u.words or ())}
    known = dictionary.at_any_cost(spoken, model.system.phones, lexicon)
    if mute := sorted(word for word in spoken if word not in known and not is_tag(word)):
        told = "%s cannot be pronounced, and count as noise: write numbers out, or give --lexicon"
        log.warning(told, some(mute))
    return timed_aligner(model, known, spoken, g2p)


def timed_aligner(model: AcousticModel, known: Lexicon, spoken: set[str], g2p: G2p) -> TimedAligner:
    """A word that is not ``known`` is a noise."""
    phones = model.system.phones
    noise: dict[tuple[str, ...], float] = {(phones.noise,): 1.0}
    vocabulary = Vocabulary.of(dict.fromkeys(spoken, noise) | known, phones, spoken)
    return TimedAligner(model, Aligner(model.system, vocabulary), g2p)


def _finished(phases: list[Transcript], given: Utterance, g2p: G2p) -> Transcript:
    """Where frames are long, the audio is aligned from each 10 ms on, and the times averaged."""
    found = phases[0]
    if found.error:
        numbers = [word for word in given.words or () if word[0].isdecimal()]
        if not (numbers and found.error.startswith("will not align")):
            return found
        cure = f"write its numbers out ({some(numbers)}), as digits say little of their sound"
        return replace(found, error=f"will not align: {cure}")
    if unsaid := len(g2p.words(given.words or ())) - len(found.words):
        log.warning("%s: %d of its words are not heard, and get no times", given.where, unsaid)
    end, segments = given.end or round(given.start + found.seconds, 3), found.segments
    if found.seconds <= LONGEST and len(segments) == 1 and not given.cues:
        segments = (replace(segments[0], start=given.start, end=end),)
    alike = [own for own in phases if _texts(own.words) == _texts(found.words)]
    if len(alike) == 1:
        return replace(found, segments=segments)
    words = _averaged(found.words, [own.words for own in alike], given.start, end)
    # Phases may choose other pronunciations, so phones follow the words unless all agree.
    old, new = (np.ravel([(w.start, w.end) for w in own]) for own in (found.words, words))
    times = np.interp([(phone.start, phone.end) for phone in found.phones], old, new)
    phones = _at(found.phones, times)
    if all(_texts(own.phones) == _texts(phones) for own in alike):
        phones = _averaged(phones, [own.phones for own in alike], given.start, end)
    return replace(found, words=words, phones=phones, segments=segments)


def _texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words]


def _averaged(
    words: Sequence[Word], phases: list[tuple[Word, ...]], start: float, end: float
) -> tuple[Word, ...]:
    times = np.mean([[(word.start, word.end) for word in own] for own in phases], axis=0)
    return _at(words, times.clip(start, end))


def _at(words: Sequence[Word], times: Array) -> tuple[Word, ...]:
    spans = times.round(3).tolist()
    return tuple(replace(w, start=a, end=b) for w, (a, b) in zip(words, spans, strict=True))
