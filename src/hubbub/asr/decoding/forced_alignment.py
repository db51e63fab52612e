"""When each word and phone of known transcripts is said."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hubbub.asr.data.examples import fault_of_transcript
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.transcription import Transcript, in_order, remember_inputs
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.base.errors import UtteranceError
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.text import names, some
from hubbub.base.words import is_tag
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.formats.timed import Word
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.long_alignment import align_stream
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.machines import Machines

_WORST_MISFIT, _WORST_CTC_MISFIT = 5.0, 1.0  # most of CTC's frames are blank, whatever is said


def align(
    model: StrPath,
    corpus: StrPath,
    *,
    lexicon: StrPath | None = None,
    tier: str | Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
) -> Iterator[Transcript]:
    """Each utterance of the corpus, in order, with its ``words`` and ``phones`` or an ``error``.

    ``lexicon`` adds to the model's own. Other words get guessed pronunciations.
    """
    with guarded() as inputs:
        folder, given = model_folder(Path(model)), read_corpus(Path(corpus), tiers=names(tier))
        dictionary = Dictionary.load(folder).heeding(lexicon)
    remember_inputs(given, inputs)
    acoustic = AcousticModel.load(folder / "acoustic.safetensors")
    utterances = [replace(u, words=u.words and dictionary.g2p.words(u.words)) for u in given]
    spoken, phones = {word for u in utterances for word in u.words or ()}, acoustic.system.phones
    known = dictionary.at_any_cost(spoken, phones, lexicon)
    noise: dict[tuple[str, ...], float] = {(phones.noise,): 1.0}
    if mute := sorted(word for word in spoken if word not in known and not is_tag(word)):
        told = "%s cannot be pronounced, and count as noise: write numbers out, or give --lexicon"
        log.warning(told, some(mute))
    vocabulary = Vocabulary.of(dict.fromkeys(spoken, noise) | known, phones, spoken)
    aligner = _TimedAligner(acoustic, Aligner(acoustic.system, vocabulary), dictionary.g2p)
    found = in_order("aligning", aligner, acoustic, utterances, Machines(cluster), workers)
    speakers = Counter(recording for recording, _ in {(u.recording, u.speaker) for u in given})
    return (_explained(t, u, speakers[u.recording] > 1) for t, u in zip(found, given, strict=True))


def _explained(found: Transcript, given: Utterance, among_others: bool) -> Transcript:
    numbers = [word for word in given.words or () if word[0].isdecimal()]
    if numbers and (found.error or "").startswith("will not align"):
        cure = f"write its numbers out ({some(numbers)}), as digits say little of their sound"
        return replace(found, error=f"will not align: {cure}")
    if not (given.recording and among_others and found.words):
        return found
    end = given.end or given.start + found.seconds
    return replace(
        found, turn=Word(" ".join(given.words or ()), given.start, end, None, given.speaker)
    )


@dataclass(frozen=True)
class _TimedAligner:
    model: AcousticModel
    aligner: Aligner
    g2p: G2p

    def __call__(self, utterance: Utterance, scored: Pieces) -> Transcript:
        if fault := fault_of_transcript(utterance):
            raise fault
        words, system = utterance.words or (), self.model.system
        model, whole = self.model, slice(0, scored.spans[-1].stop)
        runs, misfits = [], []
        for tids, rows in align_stream(
            self.aligner, words, iter(scored.arrays), model.output_frames(whole.stop)
        ):
            runs.append(tids)
            misfits.append(
                rows.max(axis=1) - rows[np.arange(len(rows)), system.transitions.pdf[tids]]
            )
        tids, misfit = np.concatenate(runs), np.concatenate(misfits)
        if misfit.mean() > (_WORST_CTC_MISFIT if system.topology.blank else _WORST_MISFIT):
            raise UtteranceError(
                "will not align",
                "the audio does not sound like its words: check that the transcript belongs to the "
                "recording, and that the model suits it",
            )
        spans = model.seconds(system.word_spans(tids), whole).tolist()
        times = model.seconds(frames := system.phone_spans(tids), whole).tolist()
        phones = [
            Word(system.phones.bases[system.phones.base[phone]], *span)
            for phone, span in zip(system.transitions.phone[tids[frames[:, 0]]], times, strict=True)
            if phone != SILENCE
        ]
        timed = tuple(Word(word, *span) for word, span in zip(words, spans, strict=True))
        return Transcript("", self.g2p.text(words), 0, words=timed, phones=tuple(phones))
