"""A trained recognizer: an acoustic model, a decoding graph, and the options of the search."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import (
    StrPath,
    atomic_folder,
    check_stamp,
    damaged,
    read_json,
    stamp,
    write_json,
)
from hubbub.formats.audio import check_length, mono_samples, resample
from hubbub.formats.automata import Fst, Lattice
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.formats.timed import Word as Word
from hubbub.search.confidence import confidences
from hubbub.search.decoder import Beams, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import arc_costs, best_path, best_words

_KIND, _GRAPH_KIND, _VERSION = "hubbub-recognizer", "hubbub-graph", 1
_OPTION_KEYS = "lm_weight", "word_penalty", "beam", "max_active"
_LATTICE_BEAM = 7.0


@dataclass(frozen=True)
class DecodeOptions:
    lm_weight: float
    """The inverse of the acoustic scale."""
    word_penalty: float
    beam: float
    max_active: int

    def to_json(self) -> dict[str, Any]:
        values = self.lm_weight, self.word_penalty, self.beam, self.max_active
        return dict(zip(_OPTION_KEYS, values, strict=True))

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(*(values[key] for key in _OPTION_KEYS))


@dataclass(frozen=True)
class WordGraph:
    fst: Fst
    words: list[str]

    def save(self, path: Path) -> None:
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        save_arrays(path, self.fst.to_arrays() | {"words": words}, stamp(_GRAPH_KIND, _VERSION))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, _ = load_arrays(path, _GRAPH_KIND, _VERSION)
        words = arrays.pop("words").tobytes().decode().split("\n")
        return cls(Fst.from_arrays(arrays), words)


class Decoder:
    """What training and transcription do with a recognizer. Users get ``Recognizer``."""

    def __init__(self, model: AcousticModel, graph: WordGraph, options: DecodeOptions) -> None:
        self.model, self.graph, self.options = model, graph, options
        plain = SearchGraph.build(graph.fst, model.system.transitions.pdf)
        self._search_graph = plain.with_word_penalty(options.word_penalty)

    @property
    def beam(self) -> float:
        """The search's beam. A low weight magnifies acoustic differences, so it grows then."""
        return self.options.beam * max(1.0, self.model.usual_weight / self.options.lm_weight)

    @property
    def lattice_beam(self) -> float:
        """The lattice's beam. A high weight flattens the scores, so it shrinks then."""
        return min(_LATTICE_BEAM, _LATTICE_BEAM * self.model.usual_weight / self.options.lm_weight)

    def lattice(self, feats: Array, lattice_beam: float = 0.0) -> Lattice | None:
        """A piece's lattice of HMM states, or None if no path survives."""
        if not len(feats):
            return None
        beams = Beams(self.beam, lattice_beam, self.options.max_active)
        scores = self.model.scores(feats)
        return search(self._search_graph, scores, 1 / self.options.lm_weight, beams, partial=True)

    def words(self, feats: Array) -> list[str]:
        scale, penalty = 1 / self.options.lm_weight, self.options.word_penalty
        lattices = (self.lattice(feats[piece]) for piece in self.model.pieces(feats))
        return [
            self.graph.words[w]
            for each in lattices
            if each
            for w in best_words(each, scale, penalty)
        ]

    def timed_words(self, feats: Array) -> list[Word]:
        """The best words, with their times in seconds and their confidences."""
        scale, penalty, found = 1 / self.options.lm_weight, self.options.word_penalty, []
        for piece in self.model.pieces(feats):
            if (states := self.lattice(feats[piece], self.lattice_beam)) is None:
                continue
            best = best_path(states, scale, penalty)
            lattice = determinize(states, scale, self.lattice_beam, penalty)
            sure = confidences(lattice, arc_costs(lattice, scale, penalty), best.words.tolist())
            # Audio that breaks off may leave a word that has hardly begun.
            spans = [
                *self.model.system.word_spans(best.tids),
                *[[len(best.tids) - 1, len(best.tids)]] * len(sure),
            ]
            times = self.model.seconds(np.array(spans), piece).tolist()
            for word, (start, end), confidence in zip(
                best.words, times, sure.tolist(), strict=False
            ):
                found.append(Word(self.graph.words[word], start, end, round(confidence, 2)))
        return found

    def save(self, folder: Path) -> None:
        with atomic_folder(folder) as partial:
            self.model.save(partial / "acoustic.safetensors")
            self.graph.save(partial / "graph.safetensors")
            write_json(partial / "model.json", stamp(_KIND, _VERSION) | self.options.to_json())

    @classmethod
    def load(cls, path: Path, lm: StrPath | None = None, lexicon: StrPath | None = None) -> Self:
        if lexicon and not lm:
            raise HubbubError("new words need a language model too: add --lm, with some sentences")
        folder = model_folder(path)
        header = read_json(folder / "model.json")
        check_stamp(folder / "model.json", header, _KIND, _VERSION)
        values = [header.get(key) for key in _OPTION_KEYS]
        if not all(isinstance(value, int | float) for value in values) or header["lm_weight"] <= 0:
            raise damaged(folder / "model.json", "a number in it is missing or wrong")
        model = AcousticModel.load(folder / "acoustic.safetensors")
        if lm:
            from hubbub.asr.lang.grammar import graph_of

            graph = WordGraph(*graph_of(Path(lm), lexicon, folder, model.system))
        else:
            graph = WordGraph.load(folder / "graph.safetensors")
        return cls(model, graph, DecodeOptions.of(header))


class Recognizer:
    """Transcribes samples in memory. ``path`` is a run folder, or a model folder inside one.

    ``lm`` replaces the vocabulary: it is an ARPA model, or a text file with a sentence on each
    line. ``lexicon`` adds pronunciations, in the model's phones.
    """

    def __init__(
        self, path: StrPath, *, lm: StrPath | None = None, lexicon: StrPath | None = None
    ) -> None:
        self._decoder = Decoder.load(Path(path), lm, lexicon)

    @property
    def sample_rate(self) -> int:
        """The rate that the model was trained at. Other rates are converted."""
        return self._decoder.model.front_end.sample_rate

    def transcribe(self, samples: Array, sample_rate: int) -> str:
        """``samples`` are floats within ±1 or 16-bit integers, with a column for each channel."""
        return " ".join(self._decoder.words(self._feats(samples, sample_rate)))

    def words(self, samples: Array, sample_rate: int) -> list[Word]:
        """The same, with times and confidences."""
        return self._decoder.timed_words(self._feats(samples, sample_rate))

    def _feats(self, samples: Array, rate: int) -> Array:
        mono = mono_samples(samples, rate)
        check_length("the audio", len(mono) / rate)
        return self._decoder.model.front_end(resample(mono, rate, self.sample_rate))


def model_folder(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / "model.json").exists():
            return folder
    if (path / "run.json").exists():
        meanwhile = f", or use {path / 'ce'} meanwhile" if (path / "ce").is_dir() else ""
        raise HubbubError(f"{path} has not finished: give its training command again{meanwhile}")
    cause = "holds no model" if path.exists() else "does not exist"
    raise HubbubError(f"{path} {cause}: name the folder that 'hubbub asr train' wrote")
