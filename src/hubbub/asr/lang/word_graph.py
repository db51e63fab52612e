"""A decoding graph with its words, and the language model that it stands for."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.files import damaged, stamp
from hubbub.formats.automata import Fst, Lattice
from hubbub.formats.ngrams import NgramModel
from hubbub.formats.store import load_arrays, part, prefixed, save_arrays
from hubbub.hmm.vocabulary import SPELT
from hubbub.search.rescoring import UNKNOWN, rescored

_KIND, _VERSION = "hubbub-graph", 2


@dataclass(frozen=True)
class WordGraph:
    fst: Fst
    words: list[str]
    lm: NgramModel | None = None
    """The whole model. Graphs of version 1 lack it."""
    first_pass: NgramModel | None = None
    """The pruned model that ``fst`` was built from, if the whole was too large."""
    letters: dict[str, str] = field(default_factory=dict)
    """With an open vocabulary, how each base phone is written."""
    characters: bool = False
    """Whether the words are the characters of a script without spaces."""
    detours: int = 0
    """How many of the last ``words`` are phrases on detours from the model. None is stored."""
    grammar: bool = False
    """Whether it is of a grammar, and its last word marks what is rejected. None is stored."""

    @property
    def spells_freely(self) -> bool:
        """Whether it has no language model at all."""
        return bool(self.letters) and not self.lm

    def stands_in(self, word: str) -> bool:
        """Whether the word is no text, but stands for what is spelt or rejected."""
        return word == SPELT or (self.grammar and word == self.words[-1])

    def rescored(self, lattice: Lattice) -> Lattice:
        """A determinised lattice of ``fst``, with the whole model's costs."""
        if not (self.lm and self.first_pass):
            return lattice
        return rescored(lattice, self.first_pass, self.lm, self._lm_ids)

    @cached_property
    def _lm_ids(self) -> Array:
        assert self.lm
        ids = np.array([self.lm.ids.get(word, UNKNOWN) for word in self.words])
        ids[len(ids) - self.detours :] = UNKNOWN
        return ids

    def save(self, path: Path) -> None:
        arrays = self.fst.to_arrays()
        arrays["words"] = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        for prefix, model in (("lm.", self.lm), ("first_pass.", self.first_pass)):
            arrays |= prefixed(prefix, model.to_arrays()) if model else {}
        header = {"letters": self.letters, "characters": self.characters}
        save_arrays(path, arrays, stamp(_KIND, _VERSION) | header)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, header = load_arrays(path, _KIND, _VERSION, mapped=True)
        try:
            parts = (part(arrays, prefix) for prefix in ("lm.", "first_pass."))
            lm, first_pass = (NgramModel.from_arrays(own) if own else None for own in parts)
            fst, words = Fst.from_arrays(arrays), arrays["words"].tobytes().decode().split("\n")
        except KeyError as error:
            raise damaged(path, f"it has no {error}") from None
        return cls(
            fst, words, lm, first_pass, header.get("letters", {}), header.get("characters", False)
        )
