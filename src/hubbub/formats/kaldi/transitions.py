"""Kaldi's transition model, which gives every HMM transition its transition-id (tid)."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.formats.kaldi.stream import Stream, open_stream

Hmm = tuple[tuple[tuple[int, float], ...], ...]
"""For each emitting state, its (next state, probability) pairs. The state after the last ends."""


@dataclass(frozen=True)
class TransitionModel:
    """Tids count from 1 through the rows of ``tuples``, one for each transition of the state."""

    topology: dict[int, Hmm]
    tuples: Array
    """Sorted rows of phone, HMM state, forward pdf and self-loop pdf."""
    log_probs: Array
    """By tid, like the arrays below, whose element 0 means nothing."""

    @cached_property
    def first_tid(self) -> Array:
        """By row of ``tuples``, and then one past the last tid."""
        counts = [len(self.topology[phone][state]) for phone, state, _, _ in self.tuples.tolist()]
        return offsets_of(np.array(counts, np.int64)) + 1

    @cached_property
    def row(self) -> Array:
        return np.append(0, np.repeat(np.arange(len(self.tuples)), np.diff(self.first_tid)))

    @cached_property
    def phone(self) -> Array:
        return self.tuples[self.row, 0].astype(np.int32)

    @cached_property
    def state(self) -> Array:
        return self.tuples[self.row, 1].astype(np.int32)

    @cached_property
    def next_state(self) -> Array:
        hmm_states = (self.topology[phone][state] for phone, state, _, _ in self.tuples.tolist())
        return np.array([-1, *(target for arcs in hmm_states for target, _ in arcs)], np.int32)

    @cached_property
    def is_self_loop(self) -> Array:
        return self.next_state == self.state

    @cached_property
    def pdf(self) -> Array:
        return self.tuples[self.row, 2 + self.is_self_loop].astype(np.int32)

    @property
    def pdfs(self) -> int:
        return int(self.tuples[:, 2:].max()) + 1


def read_transition_model(path: Path) -> TransitionModel:
    """The transition model at the start of a ``.mdl`` file, whatever follows it."""
    with open_stream(path) as stream:
        stream.detect_binary()
        stream.expect("<TransitionModel>")
        stream.expect("<Topology>")
        topology = _binary_topology(stream) if stream.binary else _text_topology(stream)
        name = stream.expect("<Triples>", "<Tuples>")
        width = 3 if name == "<Triples>" else 4
        rows = [[stream.integer() for _ in range(width)] for _ in range(stream.integer())]
        stream.expect(name.replace("<", "</"))
        stream.expect("<LogProbs>")
        log_probs = stream.reals().astype(np.float32)
        for phone, state, *pdfs in rows:
            if not 0 <= state < len(topology.get(phone, ())) or min(pdfs) < 0:
                raise stream.error(f"state {state} of phone {phone} does not fit the topology")
        tuples = np.array(rows, np.int32).reshape(-1, width)[:, [0, 1, 2, -1]]
        model = TransitionModel(topology, tuples, log_probs)
        if not rows or model.first_tid[-1] != len(log_probs):
            raise stream.error("the probabilities do not match the transitions")
    return model


def _binary_topology(stream: Stream) -> dict[int, Hmm]:
    phones, entry_of_phone = stream.integers(), stream.integers()
    count, pdf_classes = stream.integer(), 1
    if count == -1:  # marks states with a separate class for the self-loop
        count, pdf_classes = stream.integer(), 2
    entries = []
    for _ in range(count):
        states = []
        for _ in range(stream.integer()):
            for _ in range(pdf_classes):
                stream.integer()
            states.append(tuple((stream.integer(), stream.real()) for _ in range(stream.integer())))
        entries.append(tuple(states[:-1]))
    stream.expect("</Topology>")
    try:
        return {phone: entries[entry_of_phone[phone]] for phone in phones.tolist()}
    except IndexError:
        raise stream.error("a phone has no entry in the topology") from None


def _text_topology(stream: Stream) -> dict[int, Hmm]:
    classes = "<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>"
    topology: dict[int, Hmm] = {}
    while stream.expect("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        stream.expect("<ForPhones>")
        phones = stream.numbers(stream.until(b"</ForPhones>"), np.int32)
        states = []
        while stream.expect("<State>", "</TopologyEntry>") == "<State>":
            stream.integer()
            arcs = []
            while (tag := stream.expect(*classes, "<Transition>", "</State>")) != "</State>":
                number = stream.integer()
                if tag == "<Transition>":
                    arcs.append((number, stream.real()))
            states.append(tuple(arcs))
        topology |= dict.fromkeys(phones.tolist(), tuple(states[:-1]))
    return topology
