"""Kaldi's transition model, which gives every HMM transition its transition-id (tid)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.formats.kaldi.places import open_object
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream

Hmm = tuple[tuple[tuple[int, float], ...], ...]
"""For each emitting state, its (next state, probability) pairs. The state after the last ends."""
Classes = tuple[tuple[int, int], ...]
"""For each emitting state, the pdf class of its leaving transitions and of its self-loop."""

_MOST_PDFS = 1 << 22


@dataclass(frozen=True)
class TransitionModel:
    """Tids count from 1 through the rows of ``tuples``, one for each transition of the state."""

    topology: dict[int, Hmm]
    tuples: Array
    """Sorted rows of phone, HMM state, forward pdf and self-loop pdf."""
    log_probs: Array
    """Log probabilities by tid. Here and in the arrays below, element 0 means nothing."""
    classes: dict[int, Classes] = field(default_factory=dict)
    """Pdf classes by phone. Where they are not given, a state's class is its number."""

    @cached_property
    def first_tid(self) -> Array:
        """The first tid of each row of ``tuples``, and then one past the last tid."""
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
    def loop_tid(self) -> Array:
        """The self-loop of each tid's state, or 0 if it has none."""
        loops, by_row = np.flatnonzero(self.is_self_loop), np.zeros(len(self.tuples), np.int64)
        by_row[self.row[loops]] = loops
        return np.append(0, by_row[self.row[1:]])

    @cached_property
    def pdf(self) -> Array:
        return self.tuples[self.row, 2 + self.is_self_loop].astype(np.int32)

    @property
    def pdfs(self) -> int:
        return int(self.tuples[:, 2:].max()) + 1

    def checked_phones(self, phones: Sequence[int]) -> tuple[int, ...]:
        if strays := sorted(set(phones) - self.topology.keys()):
            raise HubbubError(
                f"the model has no phone {strays[0]}: give numbers from its phones.txt"
            )
        return tuple(map(int, phones))


def read_transition_model(place: StrPath, *, nnet1: bool = False) -> TransitionModel:
    """The start of a ``.mdl`` file, whatever follows it, unless it must suit ``nnet1``."""
    with open_object(place) as stream:
        if nnet1:
            refuse_newer_setups(stream)
        model = transition_model_from(stream)
        if nnet1:
            refuse_newer_setups(stream, model)
    return model


def refuse_newer_setups(stream: Stream, model: TransitionModel | None = None) -> None:
    cure = "name the files of an nnet1 recipe, or of the GMM that it began with"
    if model and (model.tuples[:, 2] != model.tuples[:, 3]).any():
        raise stream.error("this is a chain model", cure)
    if stream.next_token() == "<Nnet3>":
        raise stream.error("this is an nnet3 model", cure)


def transition_model_from(stream: Stream) -> TransitionModel:
    stream.expect("<TransitionModel>")
    stream.expect("<Topology>")
    entries = _binary_topology(stream) if stream.binary else _text_topology(stream)
    topology = {phone: tuple(arcs for _, arcs in states) for phone, states in entries.items()}
    classes = {phone: tuple(pair for pair, _ in states) for phone, states in entries.items()}
    name = stream.expect("<Triples>", "<Tuples>")
    width = 3 if name == "<Triples>" else 4
    rows = [[stream.integer() for _ in range(width)] for _ in range(stream.integer())]
    stream.expect(name.replace("<", "</"))
    stream.expect("<LogProbs>")
    with np.errstate(over="ignore"):
        log_probs = stream.reals().astype(np.float32)
    stream.expect("</LogProbs>")
    stream.expect("</TransitionModel>")
    for phone, state, *pdfs in rows:
        known = 0 <= state < len(topology.get(phone, ()))
        if not known or min(pdfs) < 0 or max(pdfs) >= _MOST_PDFS:
            raise stream.error(f"state {state} of phone {phone} does not fit the topology")
    tuples = np.array(rows, np.int32).reshape(-1, width)[:, [0, 1, 2, -1]]
    model = TransitionModel(topology, tuples, log_probs, classes)
    if not rows or model.first_tid[-1] != len(log_probs):
        raise stream.error("the probabilities do not match the transitions")
    return model


_States = tuple[tuple[tuple[int, int], tuple[tuple[int, float], ...]], ...]


def _binary_topology(stream: Stream) -> dict[int, _States]:
    phones, entry_of_phone = stream.integers(), stream.integers()
    count, apart = stream.integer(), False
    if count == -1:  # marks states with a separate class for the self-loop
        count, apart = stream.integer(), True
    entries = []
    for _ in range(count):
        states = []
        for _ in range(stream.integer()):
            pair = (leaving := stream.integer()), stream.integer() if apart else leaving
            arcs = tuple((stream.integer(), stream.real()) for _ in range(stream.integer()))
            states.append((pair, arcs))
        entries.append(tuple(states[:-1]))
    stream.expect("</Topology>")
    try:
        in_order = sorted(phones.tolist(), key=lambda phone: entry_of_phone[phone])
        return {phone: entries[entry_of_phone[phone]] for phone in in_order}
    except IndexError:
        raise stream.error("a phone has no entry in the topology") from None


def _text_topology(stream: Stream) -> dict[int, _States]:
    tags = "<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>", "<Transition>", "</State>"
    topology: dict[int, _States] = {}
    while stream.expect("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        stream.expect("<ForPhones>")
        phones = stream.numbers(stream.until(b"</ForPhones>"), np.int32)
        states = []
        while stream.expect("<State>", "</TopologyEntry>") == "<State>":
            stream.integer()
            classes, arcs = [], []
            while (tag := stream.expect(*tags)) != "</State>":
                if tag == "<Transition>":
                    arcs.append((stream.integer(), stream.real()))
                else:
                    classes.append(stream.integer())
            states.append(((classes[0], classes[-1]) if classes else (-1, -1), tuple(arcs)))
        topology |= dict.fromkeys(phones.tolist(), tuple(states[:-1]))
    return topology


def write_transition_model(sink: Sink, model: TransitionModel) -> None:
    entries: dict[_States, list[int]] = {}
    for phone, hmm in model.topology.items():
        classes = model.classes.get(phone) or [(state, state) for state in range(len(hmm))]
        entries.setdefault((*zip(classes, hmm, strict=True), ((-1, -1), ())), []).append(phone)
    apart = any(pair[0] != pair[1] for states in entries for pair, _ in states)
    sink.header().put("<TransitionModel>").line().put("<Topology>").line()
    (_write_binary_topology if sink.binary else _write_text_topology)(sink, entries, apart)
    name = "Tuples" if apart else "Triples"
    sink.put("</Topology>").line().put(f"<{name}>", len(model.tuples)).line()
    for row in model.tuples[:, : 3 + apart].tolist():
        sink.put(*row).line()
    sink.put(f"</{name}>").line().put("<LogProbs>").line().reals(model.log_probs)
    sink.put("</LogProbs>").line().put("</TransitionModel>").line()


def _write_binary_topology(sink: Sink, entries: dict[_States, list[int]], apart: bool) -> None:
    entry_of_phone = np.full(max(map(max, entries.values())) + 1, -1)
    for number, phones in enumerate(entries.values()):
        entry_of_phone[phones] = number
    sink.integers(np.flatnonzero(entry_of_phone >= 0)).integers(entry_of_phone)
    sink.put(*[-1] * apart, len(entries))
    for states in entries:
        sink.put(len(states))
        for pair, arcs in states:
            sink.put(*pair[: 1 + apart], len(arcs))
            for target, probability in arcs:
                sink.put(target, float(probability))


def _write_text_topology(sink: Sink, entries: dict[_States, list[int]], apart: bool) -> None:
    for states, phones in entries.items():
        sink.put("<TopologyEntry>").line().put(
            "<ForPhones>", *sorted(phones), "</ForPhones>"
        ).line()
        for number, ((leaving, loop), arcs) in enumerate(states):
            sink.put("<State>", number)
            if leaving >= 0 and apart:
                sink.put("<ForwardPdfClass>", leaving, "<SelfLoopPdfClass>", loop)
            elif leaving >= 0:
                sink.put("<PdfClass>", leaving)
            for target, probability in arcs:
                sink.put("<Transition>", target, float(probability))
            sink.put("</State>").line()
        sink.put("</TopologyEntry>").line()
