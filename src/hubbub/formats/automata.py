"""Graphs and lattices as flat arrays, one element an arc."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array, gather_runs, offsets_of

_FST_KEYS = "source", "target", "label", "word", "cost", "final"
_LATTICE_KEYS = "source", "target", "word", "graph_cost", "acoustic_cost", "offsets", "tids"


@dataclass(frozen=True)
class Fst:
    """A transducer in the tropical semiring. Label 0 is epsilon; arcs are in any order."""

    source: Array
    target: Array
    label: Array
    """The input label: a transition-id in a decoding graph."""
    word: Array
    cost: Array
    final: Array
    """One cost a state, infinite where the state is not final."""
    start: int = 0

    @classmethod
    def from_arcs(
        cls, arcs: list[tuple[int, int, int, int, float]], finals: dict[int, float], start: int = 0
    ) -> Self:
        """From (source, target, label, word, cost) tuples and the costs of final states."""
        table = np.array(arcs, np.float64).reshape(-1, 5)
        source, target, label, word = np.ascontiguousarray(table[:, :4].T, np.int32)
        final = np.full(max(int(table[:, :2].max(initial=start)), *finals, 0) + 1, np.inf)
        final[list(finals)] = list(finals.values())
        cost = table[:, 4].astype(np.float32)
        return cls(source, target, label, word, cost, final.astype(np.float32), start)

    @classmethod
    def union(cls, parts: Sequence[Self]) -> Self:
        """A new start, with an epsilon arc to each part's."""
        firsts = 1 + offsets_of(np.array([part.states for part in parts]))[:-1]
        shift, nothing = firsts.repeat([len(p.source) for p in parts]), np.zeros(len(parts), "i4")

        def joined(name: str) -> Array:
            return np.concatenate([getattr(part, name) for part in parts])

        return cls(
            np.append(nothing, joined("source") + shift).astype(np.int32),
            np.append(firsts + [p.start for p in parts], joined("target") + shift).astype(np.int32),
            np.append(nothing, joined("label")),
            np.append(nothing, joined("word")),
            np.append(nothing, joined("cost")).astype(np.float32),
            np.append(np.inf, joined("final")).astype(np.float32),
        )

    @property
    def states(self) -> int:
        return len(self.final)

    def to_arrays(self) -> dict[str, Array]:
        arrays = self.source, self.target, self.label, self.word, self.cost, self.final
        return dict(zip(_FST_KEYS, arrays, strict=True)) | {"start": np.array([self.start])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        source, target, label, word, cost, final = (arrays[key] for key in _FST_KEYS)
        return cls(source, target, label, word, cost, final, int(arrays["start"][0]))


@dataclass(frozen=True)
class Lattice:
    """An acyclic word graph whose arcs carry one transition-id for each frame they cover.

    Paths run from state 0 to the last state. Kaldi's final weights, which may cover frames
    too, are wordless arcs into that state.
    """

    source: Array
    target: Array
    word: Array
    graph_cost: Array
    acoustic_cost: Array
    """Negated log-likelihood, unscaled."""
    offsets: Array
    """Arc ``a`` covers ``tids[offsets[a] : offsets[a + 1]]``."""
    tids: Array
    states: int

    @classmethod
    def in_series(cls, parts: Sequence[Self]) -> Self:
        """Each part's last state is the next one's first. Ordered parts give an ordered whole."""
        first_states = offsets_of(np.array([part.states - 1 for part in parts]))
        arcs = np.array([len(part.source) for part in parts])
        shift = np.repeat(first_states[:-1].astype(np.int32), arcs)

        def joined(name: str) -> Array:
            return np.concatenate([getattr(part, name) for part in parts])

        # The step from one part's last offset to the next one's first is no arc.
        lengths = np.delete(np.diff(joined("offsets")), np.cumsum(arcs + 1)[:-1] - 1)
        return cls(
            joined("source") + shift,
            joined("target") + shift,
            joined("word"),
            joined("graph_cost"),
            joined("acoustic_cost"),
            offsets_of(lengths),
            joined("tids"),
            int(first_states[-1]) + 1,
        )

    def select(self, arcs: Array, new_state: Array, states: int) -> Self:
        """The lattice of these arcs, in this order, with its states renumbered."""
        offsets, elements = gather_runs(self.offsets, arcs)
        return type(self)(
            new_state[self.source[arcs]],
            new_state[self.target[arcs]],
            self.word[arcs],
            self.graph_cost[arcs],
            self.acoustic_cost[arcs],
            offsets,
            self.tids[elements],
            states,
        )

    def to_arrays(self) -> dict[str, Array]:
        costs = self.graph_cost, self.acoustic_cost
        arrays = self.source, self.target, self.word, *costs, self.offsets, self.tids
        return dict(zip(_LATTICE_KEYS, arrays, strict=True)) | {"states": np.array([self.states])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        source, target, word, graph, acoustic, offsets, tids = (arrays[k] for k in _LATTICE_KEYS)
        return cls(source, target, word, graph, acoustic, offsets, tids, int(arrays["states"][0]))
