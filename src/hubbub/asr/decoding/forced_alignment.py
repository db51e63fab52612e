"""When each word and phone of known transcripts is said."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.timed_alignment import TimedAligner
from hubbub.asr.decoding.transcription import Transcript, in_order, remember_inputs
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.text import names, some
from hubbub.base.words import is_tag
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.formats.lexicon import Lexicon
from hubbub.hmm.aligner import Aligner
from hubbub.hmm.vocabulary import Vocabulary
from hubbub.runtime.machines import Machines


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
    exact, machines = replace(aligner, exact=True), Machines(cluster)
    return map(
        _explained, in_order("aligning", exact, exact.model, given, machines, workers), given
    )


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


def _explained(found: Transcript, given: Utterance) -> Transcript:
    numbers = [word for word in given.words or () if word[0].isdecimal()]
    if numbers and (found.error or "").startswith("will not align"):
        cure = f"write its numbers out ({some(numbers)}), as digits say little of their sound"
        return replace(found, error=f"will not align: {cure}")
    return found
