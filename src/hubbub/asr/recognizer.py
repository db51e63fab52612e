"""A trained recognizer: an acoustic model, a decoding graph, and their balance."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from hubbub.asr.acoustic import AcousticModel
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import atomic_folder, check_stamp, damaged, read_json, stamp, write_json
from hubbub.features.fbank import FRAMES_PER_SECOND
from hubbub.formats.audio import mono_samples, resample
from hubbub.formats.automata import Fst, Lattice
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.search.decoder import Beams, search
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import best_words

_KIND, _GRAPH_KIND, _VERSION = "hubbub-recognizer", "hubbub-graph", 1
_USUAL_WEIGHT = 10.0
_LONGEST, _PAUSE = 40 * FRAMES_PER_SECOND, 30  # frames


@dataclass(frozen=True)
class Balance:
    lm_weight: float
    """The inverse of the acoustic scale."""
    word_penalty: float
    beam: float
    max_active: int

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(*(values[field.name] for field in fields(cls)))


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

    def __init__(self, model: AcousticModel, graph: WordGraph, balance: Balance) -> None:
        self.model, self.graph, self.balance = model, graph, balance
        plain = SearchGraph.build(graph.fst, model.system.transitions.pdf)
        self._search_graph = plain.with_word_penalty(balance.word_penalty)

    @property
    def beam(self) -> float:
        """A low weight magnifies acoustic differences, and the beam must grow with them."""
        return self.balance.beam * max(1.0, _USUAL_WEIGHT / self.balance.lm_weight)

    def lattice(self, banks: Array, lattice_beam: float = 0.0) -> Lattice | None:
        """At the level of states."""
        if not len(banks):
            return None
        beams = Beams(self.beam, lattice_beam, self.balance.max_active)
        scores = self.model.scores(banks)
        return search(self._search_graph, scores, 1 / self.balance.lm_weight, beams, partial=True)

    def words(self, banks: Array) -> list[str]:
        scale, penalty = 1 / self.balance.lm_weight, self.balance.word_penalty
        lattices = filter(None, map(self.lattice, _pieces(banks)))
        return [self.graph.words[w] for each in lattices for w in best_words(each, scale, penalty)]

    def save(self, folder: Path) -> None:
        with atomic_folder(folder) as partial:
            self.model.save(partial / "acoustic.safetensors")
            self.graph.save(partial / "graph.safetensors")
            write_json(partial / "model.json", stamp(_KIND, _VERSION) | asdict(self.balance))

    @classmethod
    def load(cls, path: Path) -> Self:
        folder = _model_folder(path)
        header = read_json(folder / "model.json")
        check_stamp(folder / "model.json", header, _KIND, _VERSION)
        values = [header.get(field.name) for field in fields(Balance)]
        if not all(isinstance(value, int | float) for value in values) or header["lm_weight"] <= 0:
            raise damaged(folder / "model.json", "a number in it is missing or wrong")
        model = AcousticModel.load(folder / "acoustic.safetensors")
        return cls(model, WordGraph.load(folder / "graph.safetensors"), Balance.of(header))


class Recognizer:
    """Transcribes samples in memory. ``path`` is a run folder, or a model folder inside one."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._decoder = Decoder.load(Path(path))

    @property
    def sample_rate(self) -> int:
        """The rate that the model was trained at. Other rates are converted."""
        return self._decoder.model.front_end.sample_rate

    def transcribe(self, samples: Array, sample_rate: int) -> str:
        """``samples`` are floats within ±1 or 16-bit integers, with a column for each channel."""
        mono = mono_samples(samples, sample_rate)
        banks = self._decoder.model.front_end(resample(mono, sample_rate, self.sample_rate))
        return " ".join(self._decoder.words(banks))


def _model_folder(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / "model.json").exists():
            return folder
    if (path / "run.json").exists():
        meanwhile = f", or use {path / 'ce'} meanwhile" if (path / "ce").is_dir() else ""
        raise HubbubError(f"{path} has not finished: give its training command again{meanwhile}")
    cause = "holds no model" if path.exists() else "does not exist"
    raise HubbubError(f"{path} {cause}: name the folder that 'hubbub asr train' wrote")


def _pieces(banks: Array) -> Iterator[Array]:
    """Long audio, cut at its quietest moments, so that the search's memory stays bounded."""
    while len(banks) > _LONGEST:
        level = np.convolve(banks[_LONGEST // 4 : _LONGEST].mean(axis=1), np.ones(_PAUSE), "valid")
        cut = _LONGEST // 4 + int(level.argmin()) + _PAUSE // 2
        yield banks[:cut]
        banks = banks[cut:]
    yield banks
