"""Back-off n-gram models as a trie in flat arrays, at 20 bytes an n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hubbub.base.arrays import Array, offsets_of

BEGIN, END = "<s>", "</s>"
BEGIN_ID, END_ID = 0, 1
IMPOSSIBLE = -99.0


@dataclass(frozen=True)
class NgramModel:
    """Each n-gram is a *node*. Node 0 is the empty history, and word ``w`` alone is ``w + 1``.

    With an n-gram, the model has its *parent* (less the last word) and *suffix* (less the first).
    """

    vocabulary: list[str]
    """The words by id, beginning with ``BEGIN`` and ``END``."""
    bounds: Array
    """The node at which each order starts, and the number of nodes."""
    keys: Array
    """By node, and increasing: its parent times the size of the vocabulary, plus its last word."""
    suffix: Array
    probs: Array
    """By node, log10 of its last word's probability after its parent."""
    backoffs: Array
    """By node, log10 of its back-off weight as a history."""

    @classmethod
    def of(cls, vocabulary: list[str], keys: Sequence[Array]) -> Self:
        """A model of these sorted keys for bigrams and up, with all probabilities still at 1."""
        levels = [np.arange(len(vocabulary)), *(level for level in keys if len(level))]
        bounds = 1 + offsets_of(np.array([len(level) for level in levels]))
        whole, zeros = np.concatenate([[-1], *levels]), np.zeros(bounds[-1], np.float32)
        model = cls(vocabulary, bounds, whole, np.zeros(len(whole), np.int32), zeros, zeros.copy())
        for nodes in model.levels[1:]:
            parents, words = model.split(nodes)
            model.suffix[nodes] = whole.searchsorted(model.key(model.suffix[parents], words))
        return model

    @property
    def words(self) -> list[str]:
        return self.vocabulary[END_ID + 1 :]

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    @property
    def levels(self) -> list[slice]:
        """The nodes of the unigrams, of the bigrams, and so on."""
        return list(map(slice, self.bounds[:-1].tolist(), self.bounds[1:].tolist()))

    @property
    def size(self) -> int:
        """The number of n-grams."""
        return len(self.keys) - 1

    def key(self, parents: Array, words: Array) -> Array:
        return parents.astype(np.int64) * len(self.vocabulary) + words

    def split(self, nodes: slice | Array) -> tuple[Array, Array]:
        """The nodes' parents, and their last words."""
        return np.divmod(self.keys[nodes], len(self.vocabulary))

    def subset(self, kept: Array) -> Self:
        """The model of the nodes that a mask keeps, with all unigrams, parents and suffixes."""
        number, (parents, words) = np.cumsum(kept, dtype=np.int32) - 1, self.split(kept)
        keys = np.append(-1, self.key(number[parents[1:]], words[1:]))
        return replace(
            self, bounds=np.unique(number[self.bounds - 1] + 1).astype(np.int64), keys=keys,
            suffix=number[self.suffix[kept]], probs=self.probs[kept], backoffs=self.backoffs[kept],
        )  # fmt: skip

    def renormalise(self) -> None:
        """Set the back-off weights so that the probabilities after each history add up to one."""
        self.backoffs[:] = 0
        for histories, nodes in zip(self.levels, self.levels[1:], strict=False):
            parents = self.split(nodes)[0] - histories.start
            count = histories.stop - histories.start
            own, shorter = (
                np.maximum(1 - np.bincount(parents, 10 ** logs.astype(np.float64), count), 1e-7)
                for logs in (self.probs[nodes], self.probs[self.suffix[nodes]])
            )
            self.backoffs[histories] = np.log10(own / shorter)

    def to_arrays(self) -> dict[str, Array]:
        vocabulary = np.frombuffer("\n".join(self.vocabulary).encode(), np.uint8)
        trie = {"bounds": self.bounds, "keys": self.keys, "suffix": self.suffix}
        return trie | {"vocabulary": vocabulary, "probs": self.probs, "backoffs": self.backoffs}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        own = (arrays[key] for key in ("bounds", "keys", "suffix", "probs", "backoffs"))
        return cls(arrays["vocabulary"].tobytes().decode().split("\n"), *own)


class WordIds(dict[str, int]):
    """A vocabulary that numbers each word as it is first looked up."""

    def __init__(self) -> None:
        super().__init__({BEGIN: BEGIN_ID, END: END_ID})

    def __missing__(self, word: str) -> int:
        return self.setdefault(word, len(self))
