"""Phones, topology, tree and transitions: all that gives a transition-id (tid) its meaning.

Alignments are in Kaldi's *reordered* form: a state's leaving transition comes first, and its
self-loops follow.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import UtteranceError
from hubbub.formats.kaldi.transitions import TransitionModel
from hubbub.hmm.phones import POSITIONS, SILENCE, PhoneSet
from hubbub.hmm.topology import CTC, MOST_STATES, Topology
from hubbub.hmm.tree import CENTRE, STATE, Tree

_PROBABILITY_FLOOR = 0.01
_FEWEST_TRANSITIONS = 5
_TRAILING_BLANKS = 4  # that still belong to a word


@dataclass(frozen=True)
class HmmSystem:
    phones: PhoneSet
    topology: Topology
    tree: Tree
    transitions: TransitionModel

    @classmethod
    def of(
        cls, phones: PhoneSet, topology: Topology, tree: Tree, log_probs: Array | None = None
    ) -> Self:
        """The system with the topology's own transition probabilities, unless others are given."""
        hmms = topology.hmms(phones)
        rows = [
            (phone, state, pdf, pdf)
            for phone, hmm in hmms.items()
            for state in range(len(hmm))
            for pdf in sorted(set(tree.reachable(phone, state)))
        ]
        if log_probs is None:
            arcs = (hmms[phone][state] for phone, state, _, _ in rows)
            log_probs = np.log([1.0, *(p for leaving in arcs for _, p in leaving)], dtype="f4")
        tuples, classes = np.array(rows, np.int32), {}
        if topology.self_loop_pdfs:  # they follow the tree's leaves, in the same order
            tuples[:, 3] += tuples[:, 2].max() + 1
            for phone, hmm in hmms.items():
                classes[phone] = tuple((2 * state, 2 * state + 1) for state in range(len(hmm)))
        return cls(phones, topology, tree, TransitionModel(hmms, tuples, log_probs, classes))

    @classmethod
    def for_ctc(cls, phones: PhoneSet) -> Self:
        return cls.of(phones, CTC, Tree.with_blank(phones))

    def extended(self, phones: PhoneSet) -> tuple["HmmSystem", Array]:
        """The system for more phones, and its pdfs as mixtures of these: (new pdfs, old pdfs).

        Old tids keep their meaning. A new pdf is the mean of all those of speech.
        """
        old, topology = self.transitions, self.topology
        tree = Tree.with_blank(phones) if topology.blank else self.tree.extended(phones, topology)
        log_probs = HmmSystem.of(phones, topology, tree).transitions.log_probs.copy()
        log_probs[: len(old.pdf)] = old.log_probs
        system = HmmSystem.of(phones, topology, tree, log_probs)
        speech = np.setdiff1d(old.pdf, old.pdf[~self.phones.is_speech[old.phone]])
        mixtures = np.zeros((system.pdfs, self.pdfs), np.float32)
        mixtures[:, speech] = 1 / len(speech)
        kept, first = np.unique(system.transitions.pdf[: len(old.pdf)], return_index=True)
        mixtures[kept] = 0
        mixtures[kept, old.pdf[first]] = 1
        return system, mixtures

    @property
    def pdfs(self) -> int:
        return self.transitions.pdfs

    @cached_property
    def silence_pdfs(self) -> Array:
        return np.unique(self.transitions.pdf[self.transitions.phone == SILENCE])

    @property
    def silence_phones(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(~self.phones.is_speech)[1:].tolist())

    @cached_property
    def pause_tid(self) -> int:
        """The self-loop in the middle of a silence."""
        (first,) = self.first_tids(np.array([[0, SILENCE, 0, len(self.topology.silence) // 2]]))
        return int(self.transitions.loop_tid[first])

    def first_tids(self, contexts: Array) -> Array:
        """The first tid of each context's state; its other transitions follow in order."""
        keys = self._key(contexts[:, CENTRE], contexts[:, STATE], self.tree.pdfs_of(contexts))
        return self.transitions.first_tid[np.searchsorted(self._row_keys, keys)]

    def phone_starts(self, tids: Array) -> Array:
        """Whether a phone begins at each frame of an alignment."""
        return (self.transitions.state[tids] == 0) & ~self.transitions.is_self_loop[tids]

    def phone_spans(self, tids: Array) -> Array:
        """Each phone's first frame and its end. Many blanks after a word are a pause."""
        starts = np.flatnonzero(self.phone_starts(tids))
        ends = np.append(starts[1:], len(tids))[: len(starts)]
        if self.topology.blank and len(starts):
            sounding = np.add.reduceat(self.transitions.state[tids] == 0, starts)
            last = self.phones.ends_word[self.transitions.phone[tids[starts]]]
            ends = np.where(last, np.minimum(ends, starts + sounding + _TRAILING_BLANKS), ends)
        return np.column_stack([starts, ends])

    def word_spans(self, tids: Array) -> Array:
        """Each word's first frame and its end. The last may break off with the alignment."""
        starts, ends = self.phone_spans(tids).T
        phones = self.transitions.phone[tids[starts]]
        marks = np.where(phones > SILENCE, np.array([*POSITIONS])[self.phones.position[phones]], "")
        firsts, lasts = starts[np.isin(marks, [*"BS"])], ends[np.isin(marks, [*"ES"])]
        return np.column_stack([firsts, np.append(lasts, len(tids))[: len(firsts)]])

    def contexts_of(self, tids: Array) -> Array:
        """The context of each frame of an alignment."""
        model, begins = self.transitions, self.phone_starts(tids)
        phones, index = np.pad(model.phone[tids[begins]], 1), np.cumsum(begins)
        columns = phones[index - 1], phones[index], phones[index + 1], model.state[tids]
        return np.stack(columns, axis=1)

    def with_counted_transitions(self, tid_counts: Array) -> Self:
        """Probabilities re-estimated, pooled over the word positions that share a pdf."""
        model = self.transitions
        choice = np.arange(len(model.row)) - model.first_tid[model.row]
        leaf, pooled = model.tuples[model.row, 2], np.zeros((self.pdfs, MOST_STATES))
        np.add.at(pooled, (leaf[1:], choice[1:]), tid_counts[1:])
        counts, totals = pooled[leaf, choice], pooled.sum(axis=1)[leaf]
        estimate = np.maximum(counts / np.maximum(totals, 1), _PROBABILITY_FLOOR)
        probs = np.where(totals < _FEWEST_TRANSITIONS, np.exp(model.log_probs), estimate)[1:]
        probs /= np.bincount(model.row[1:], probs)[model.row[1:]]
        log_probs = np.log(np.append(1.0, probs)).astype(np.float32)
        return replace(self, transitions=replace(model, log_probs=log_probs))

    def to_arrays(self) -> dict[str, Array]:
        names = np.frombuffer(" ".join(self.phones.bases).encode(), np.uint8)
        return self.tree.to_arrays() | {"phones": names, "transitions": self.transitions.log_probs}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], topology: Topology) -> Self:
        phones = PhoneSet(tuple(arrays["phones"].tobytes().decode().split(" ")))
        return cls.of(phones, topology, Tree.from_arrays(arrays), arrays["transitions"])

    @cached_property
    def _row_keys(self) -> Array:
        return self._key(*self.transitions.tuples[:, :3].T)

    @staticmethod
    def _key(phone: Array, state: Array, pdf: Array) -> Array:
        return ((phone.astype(np.int64) * MOST_STATES + state) << 32) + pdf


def convert_alignment(
    tids: Array, source: HmmSystem, target: HmmSystem, subsampling: int = 1
) -> Array:
    """An alignment in another system of the same phones, with a tid for ``subsampling`` frames.

    If the topology or the frame rate changes, the phones keep their times as nearly as their
    states allow, and each phone's states share its frames evenly.
    """
    model, contexts = source.transitions, source.contexts_of(tids)
    if source.topology == target.topology and subsampling == 1:
        choice = tids - model.first_tid[model.row[tids]]
        return (target.first_tids(contexts) + choice).astype(np.int32)
    starts, frames = np.flatnonzero(source.phone_starts(tids)), -(-len(tids) // subsampling)
    hmms = target.transitions.topology
    states = np.array([len(hmms[phone]) for phone in contexts[starts, CENTRE].tolist()])
    least = offsets_of(states)
    if least[-1] > frames:
        detail = f"its {len(starts)} phones do not fit its {frames} frames: check the transcript"
        raise UtteranceError("will not align", detail)
    wanted = np.append(np.rint(starts / subsampling).astype(np.int64), frames)
    bounds = least + np.maximum.accumulate(wanted - least).clip(max=frames - least[-1])
    phone = np.repeat(np.arange(len(starts)), np.diff(bounds))
    contexts = contexts[starts[phone]]
    contexts[:, STATE] = (
        (np.arange(frames) - bounds[phone]) * states[phone] // np.diff(bounds)[phone]
    )
    entering = np.diff(least[phone] + contexts[:, STATE], prepend=-1) > 0
    first = target.first_tids(contexts)
    # A state's arcs go to consecutive states, so a wanted one is counted from the first.
    choice = contexts[:, STATE] + entering - target.transitions.next_state[first]
    return (first + choice).astype(np.int32)
