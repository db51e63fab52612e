"""Phones, tree and transitions together: all that gives a transition-id (tid) its meaning.

Alignments are in Kaldi's *reordered* form: a state's leaving transition comes first, and its
self-loops follow.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.formats.kaldi.transitions import TransitionModel
from hubbub.hmm.phones import MOST_STATES, POSITIONS, SILENCE, PhoneSet
from hubbub.hmm.tree import CENTRE, STATE, Tree

_PROBABILITY_FLOOR = 0.01
_FEWEST_TRANSITIONS = 5


@dataclass(frozen=True)
class HmmSystem:
    phones: PhoneSet
    tree: Tree
    transitions: TransitionModel

    @classmethod
    def of(cls, phones: PhoneSet, tree: Tree, log_probs: Array | None = None) -> Self:
        """With the topology's own probabilities, unless others are given."""
        tuples = [
            (phone, state, pdf, pdf)
            for phone, hmm in phones.topology.items()
            for state in range(len(hmm))
            for pdf in sorted(set(tree.reachable(phone, state)))
        ]
        if log_probs is None:
            arcs = (phones.topology[phone][state] for phone, state, _, _ in tuples)
            log_probs = np.log([1.0, *(p for leaving in arcs for _, p in leaving)], dtype="f4")
        model = TransitionModel(phones.topology, np.array(tuples, np.int32), log_probs)
        return cls(phones, tree, model)

    @property
    def pdfs(self) -> int:
        return self.transitions.pdfs

    @property
    def silence_phones(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(~self.phones.is_speech)[1:].tolist())

    def first_tids(self, contexts: Array) -> Array:
        """The first tid of each context's state; its other transitions follow in order."""
        keys = self._key(contexts[:, CENTRE], contexts[:, STATE], self.tree.pdfs_of(contexts))
        return self.transitions.first_tid[np.searchsorted(self._row_keys, keys)]

    def phone_starts(self, tids: Array) -> Array:
        """Whether a phone begins at each frame of an alignment."""
        return (self.transitions.state[tids] == 0) & ~self.transitions.is_self_loop[tids]

    def word_spans(self, tids: Array) -> Array:
        """Each word's first frame and its end. The last may break off with the alignment."""
        starts = np.flatnonzero(self.phone_starts(tids))
        phones, ends = self.transitions.phone[tids[starts]], np.append(starts[1:], len(tids))
        marks = np.where(phones > SILENCE, np.array([*POSITIONS])[self.phones.position[phones]], "")
        firsts, lasts = starts[np.isin(marks, [*"BS"])], ends[np.isin(marks, [*"ES"])]
        return np.column_stack([firsts, np.append(lasts, len(tids))[: len(firsts)]])

    def contexts_of(self, tids: Array) -> Array:
        """The context of each frame of an alignment."""
        model, begins = self.transitions, self.phone_starts(tids)
        phones, index = np.pad(model.phone[tids[begins]], 1), np.cumsum(begins)
        columns = phones[index - 1], phones[index], phones[index + 1], model.state[tids]
        return np.stack(columns, axis=1)

    def convert(self, tids: Array, source: "HmmSystem") -> Array:
        """The same alignment, from a system with another tree."""
        model = source.transitions
        choice = tids - model.first_tid[model.row[tids]]
        return (self.first_tids(source.contexts_of(tids)) + choice).astype(np.int32)

    def with_counted_transitions(self, tid_counts: Array) -> Self:
        """Probabilities re-estimated, pooled over the word positions that share a pdf."""
        model = self.transitions
        choice = np.arange(len(model.row)) - model.first_tid[model.row]
        pooled = np.zeros((self.pdfs, MOST_STATES))
        np.add.at(pooled, (model.pdf[1:], choice[1:]), tid_counts[1:])
        counts, totals = pooled[model.pdf, choice], pooled.sum(axis=1)[model.pdf]
        estimate = np.maximum(counts / np.maximum(totals, 1), _PROBABILITY_FLOOR)
        probs = np.where(totals < _FEWEST_TRANSITIONS, np.exp(model.log_probs), estimate)[1:]
        probs /= np.bincount(model.row[1:], probs)[model.row[1:]]
        log_probs = np.log(np.append(1.0, probs)).astype(np.float32)
        return replace(self, transitions=replace(model, log_probs=log_probs))

    def to_arrays(self) -> dict[str, Array]:
        names = np.frombuffer(" ".join(self.phones.bases).encode(), np.uint8)
        tree = {f"tree.{name}": array for name, array in vars(self.tree).items()}
        return tree | {"phones": names, "transitions": self.transitions.log_probs}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        phones = PhoneSet(tuple(arrays["phones"].tobytes().decode().split(" ")))
        parts = (arrays[f"tree.{name}"] for name in ("roots", "column", "members", "children"))
        return cls.of(phones, Tree(*parts), arrays["transitions"])

    @cached_property
    def _row_keys(self) -> Array:
        return self._key(*self.transitions.tuples[:, :3].T)

    @staticmethod
    def _key(phone: Array, state: Array, pdf: Array) -> Array:
        return ((phone.astype(np.int64) * MOST_STATES + state) << 32) + pdf
