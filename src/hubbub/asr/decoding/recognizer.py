"""A trained recognizer: an acoustic model, a decoding graph, and the options of the search."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from hubbub.asr.decoding.confidence import calibrated, misfits_of, of_spelling
from hubbub.asr.decoding.locating import model_folder
from hubbub.asr.decoding.stored import DecodeOptions, read_options
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Pieces
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths
from hubbub.base.text import composed
from hubbub.base.words import Normaliser
from hubbub.formats.audio import check_length, mono_samples, resample
from hubbub.formats.automata import Lattice
from hubbub.formats.timed import Word as Word
from hubbub.hmm.vocabulary import SPELT
from hubbub.search.confidence import confidences
from hubbub.search.decoder import Beams, Search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import Path as LatticePath
from hubbub.search.lattice import arc_costs, best_path, cheapest_paths, path_of, pruned

if TYPE_CHECKING:
    from hubbub.asr.lang.hotwords import Hotwords
    from hubbub.asr.lang.sentences import Phrases

_LATTICE_BEAM = 7.0
_GRAMMAR_BEAM = 150.0  # the phone loop must outlast a sentence that begins as the grammar's do
_PATHS_A_TEXT = 20  # that are looked at for an n-best list, since several may read alike

Lms = StrPath | Sequence[StrPath] | None
Nbest = tuple[tuple[str, float], ...]


class Decoder:
    """What training and transcription do with a recognizer. Users get ``Recognizer``."""

    def __init__(self, model: AcousticModel, graph: WordGraph, options: DecodeOptions) -> None:
        self.model, self.graph, self.options = model, graph, options
        plain = SearchGraph.build(graph.fst, model.system.transitions.pdf)
        self._search_graph = plain.with_word_penalty(options.word_penalty)

    def changed(self, options: DecodeOptions, model: AcousticModel | None = None) -> Self:
        """With other options, and maybe other weights. The graph is not laid out again."""
        other = copy.copy(self)
        other.model, other.options = model or self.model, options
        other._search_graph = self._search_graph.with_word_penalty(options.word_penalty)
        return other

    @property
    def beam(self) -> float:
        """The search's beam. A low weight magnifies acoustic differences, so it grows then."""
        return self.options.beam * max(1.0, self.model.usual_weight / self.options.lm_weight)

    @property
    def lattice_beam(self) -> float:
        """The lattice's beam. A high weight flattens the scores, so it shrinks then."""
        return min(_LATTICE_BEAM, _LATTICE_BEAM * self.model.usual_weight / self.options.lm_weight)

    def search(self, lattice_beam: float) -> Search:
        beams = Beams(self.beam, lattice_beam, self.options.max_active)
        return Search(self._search_graph, 1 / self.options.lm_weight, beams)

    def lattice(self, scores: Array, lattice_beam: float = 0.0) -> Lattice | None:
        """A piece's lattice of HMM states, or None if no path survives."""
        (search := self.search(lattice_beam)).advance(scores)
        return self._states(search)

    def word_lattice(self, scores: Array) -> Lattice | None:
        """A piece's lattice with one path for each word sequence, under the whole model."""
        (search := self.search(self.lattice_beam)).advance(scores)
        return self.word_lattice_of(search)

    def word_lattice_of(self, search: Search) -> Lattice | None:
        (scale, penalty), beam = self._weights, self.lattice_beam
        if (states := self._states(search)) is None:
            return None
        lattice = determinize(states, scale, beam, penalty)
        return (
            pruned(self.graph.rescored(lattice), scale, beam, penalty)
            if self.graph.first_pass
            else lattice
        )

    def _states(self, search: Search) -> Lattice | None:
        """Half a sentence is none of a grammar's."""
        return search.lattice(partial=not self.graph.grammar) if search.frames else None

    def said(self, path: LatticePath) -> list[list[str]]:
        """The words behind each label of a path: one, a hot phrase's, or one that is spelt."""
        found = [self.graph.words[label].split(" ") for label in path.words.tolist()]
        if self.graph.grammar and len(self.graph.words) - 1 in path.words:
            return [[] for _ in found]
        if [SPELT] in found:
            system, letters = self.model.system, self.graph.letters
            bases = system.phones.base[system.transitions.phone[path.tids]]
            spans = system.word_spans(path.tids).tolist()
            begins = system.phone_starts(path.tids)
            at = 0
            for words in found:
                if words == [SPELT]:  # audio that breaks off may leave it no phone
                    own = slice(*spans[at]) if at < len(spans) else slice(0)
                    phones = [system.phones.bases[base] for base in bases[own][begins[own]]]
                    text = "".join(letters.get(phone, "") for phone in phones) or "".join(phones)
                    words[:] = composed(text).split()
                at += max(len(words), 1)
        return found

    def words(self, scored: Pieces) -> list[str]:
        find = self.word_lattice if self.graph.first_pass else self.lattice
        lattices = filter(None, map(find, scored.arrays))
        return [
            w
            for each in lattices
            for own in self.said(best_path(each, *self._weights))
            for w in own
        ]

    def text(self, words: Sequence[str]) -> str:
        return Normaliser(characters=self.graph.characters).text(words)

    def timed_words(self, scored: Pieces, nbest: int = 0) -> tuple[list[Word], list[Word], Nbest]:
        """The best words with their times and confidences, their phones, and the ``nbest`` texts.

        Each text comes with how much more it costs than the best, in nats.
        """
        found, phones, best_texts = list[Word](), list[Word](), {tuple[str, ...](): 0.0}
        for piece, scores in scored:
            if (lattice := self.word_lattice(scores)) is None:
                continue
            found += self.timed(lattice, scores, piece)
            if sum(map(len, self.said(best := best_path(lattice, *self._weights)))):
                phones += self.model.timed_phones(best.tids, piece)
            if nbest:
                own = self._best_texts(lattice, nbest).items()
                joined = [(a + b, text + more) for text, a in best_texts.items() for more, b in own]
                best_texts = {text: cost for cost, text in sorted(joined)[:nbest][::-1]}
        ranked = sorted(best_texts.items(), key=lambda entry: entry[1])[:nbest]
        return found, phones, tuple((self.text(words), round(cost, 3)) for words, cost in ranked)

    def timed(self, lattice: Lattice, scores: Array, piece: slice) -> list[Word]:
        """The best words of a piece's word lattice."""
        words, spans, evidence = self.best_words(lattice, scores)
        times = self.model.seconds(spans, piece).tolist()
        sure = calibrated(evidence, self.options.calibration).round(2).tolist()
        return [Word(w, a, b, c) for w, (a, b), c in zip(words, times, sure, strict=True)]

    def best_words(self, lattice: Lattice, scores: Array) -> tuple[list[str], Array, Array]:
        """The words, each one's span of frames, and the evidence for its confidence."""
        best, costs = best_path(lattice, *self._weights), arc_costs(lattice, *self._weights)
        said, posteriors = self.said(best), confidences(lattice, costs, best.words.tolist())
        words, counts = [word for own in said for word in own], list(map(len, said))
        if self.graph.letters and self.model.system.topology.blank:
            names = [self.graph.words[label] for label in best.words.tolist()]
            posteriors = posteriors * of_spelling(self.model, names, best.tids, scores)
        # Audio that breaks off may leave a word that has hardly begun.
        last = np.tile([len(best.tids) - 1, len(best.tids)], (len(words), 1))
        spans = np.vstack([self.model.system.word_spans(best.tids), last])[: len(words)]
        misfits = misfits_of(self.model, best.tids, scores, spans)
        return words, spans, np.column_stack([posteriors.repeat(counts), misfits])

    def _best_texts(self, lattice: Lattice, count: int) -> dict[tuple[str, ...], float]:
        costs = arc_costs(lattice, *self._weights)
        found: dict[tuple[str, ...], float] = {}
        for cost, arcs in islice(cheapest_paths(lattice, costs), _PATHS_A_TEXT * count):
            found.setdefault(
                tuple(w for own in self.said(path_of(lattice, arcs)) for w in own), cost
            )
            if len(found) == count:
                break
        return {words: cost - min(found.values()) for words, cost in found.items()}

    @property
    def _weights(self) -> tuple[float, float]:
        """The acoustic scale and the word penalty."""
        return 1 / self.options.lm_weight, self.options.word_penalty

    @classmethod
    def load(
        cls,
        path: Path,
        lm: Lms = None,
        lexicon: StrPath | None = None,
        hotwords: "Hotwords | None" = None,
        grammar: "Phrases | None" = None,
        rejection: float | None = None,
    ) -> Self:
        if grammar is not None and (lm or hotwords is not None):
            raise HubbubError("--grammar says all that can be said: leave out --lm and --hotwords")
        if grammar is None and rejection is not None:
            raise HubbubError("--rejection is for what lies outside a grammar: add --grammar")
        if lexicon and not (lm or hotwords or grammar):
            raise HubbubError(
                "new words need a language model too: add --lm, --hotwords or --grammar"
            )
        folder = model_folder(path)
        options, model = read_options(folder), AcousticModel.load(folder / "acoustic.safetensors")
        if grammar is not None:
            from hubbub.asr.lang.grammars import grammar_graph

            dictionary, penalty = Dictionary.load(folder).heeding(lexicon), options.word_penalty
            graph = grammar_graph(grammar, rejection, dictionary, lexicon, model.system, penalty)
            options = replace(options, beam=_GRAMMAR_BEAM)
        elif lm:
            from hubbub.asr.lang.other_words import graph_of

            graph = graph_of(paths(lm), lexicon, folder, model.system)
        else:
            graph = WordGraph.load(folder / "graph.safetensors")
        if hotwords is not None:
            from hubbub.asr.lang.hotwords import with_hotwords

            dictionary = Dictionary.load(folder).heeding(lexicon)
            graph = with_hotwords(graph, hotwords, dictionary, lexicon, model.system)
        return cls(model, graph, options)


class Recognizer:
    """Transcribes samples in memory. ``path`` is a run, its model folder, or a hub's CTC model.

    ``lm`` replaces the vocabulary: it is a text or an ARPA model, or several to be mixed equally.
    ``hotwords`` are phrases to favour, known or new: a file, a list, or a mapping to their boosts.
    ``grammar`` is all that can be said: a file of JSGF or of phrases, or a list of phrases. Other
    sounds give no words, the more readily the nearer ``rejection`` is to 1; by default it is 0.5.
    ``lexicon`` adds pronunciations for these, in the model's phones. ``device`` runs an encoder.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        lm: Lms = None,
        lexicon: StrPath | None = None,
        hotwords: "Hotwords | None" = None,
        grammar: "Phrases | None" = None,
        rejection: float | None = None,
        device: str = "cpu",
    ) -> None:
        self._decoder = Decoder.load(Path(path), lm, lexicon, hotwords, grammar, rejection)
        self._model = self._decoder.model.on(chosen_device(device))

    @property
    def sample_rate(self) -> int:
        """The rate that the model was trained at. Other rates are converted."""
        return self._decoder.model.front_end.sample_rate

    def transcribe(self, samples: Array, sample_rate: int) -> str:
        """``samples`` are floats within ±1 or 16-bit integers, with a column for each channel."""
        return self._decoder.text(self._decoder.words(self._scored(samples, sample_rate)))

    def words(self, samples: Array, sample_rate: int) -> list[Word]:
        """The words of such samples, with their times and confidences."""
        return self._decoder.timed_words(self._scored(samples, sample_rate))[0]

    def _scored(self, samples: Array, rate: int) -> Pieces:
        mono = mono_samples(samples, rate)
        check_length("the audio", len(mono) / rate)
        return self._model.scored(resample(mono, rate, self.sample_rate))


def chosen_device(name: str) -> str:
    """The CPU is chosen without torch."""
    if name == "cpu":
        return name
    from hubbub.training.compute import Compute

    return Compute.choose(name, "float32").device
