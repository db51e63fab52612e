"""Lattices in Kaldi's two forms: compact, with a string of frames on an arc, and plain."""

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.kernel import kernel
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.fst import header_bytes
from hubbub.formats.kaldi.sink import Sink

_INFINITY = 0x7F800000  # as float32 bits


def write_lattice(sink: Sink, lattice: Lattice, compact: bool = True) -> None:
    lattice = lattice if compact else _expanded(lattice)
    last, lengths = lattice.states - 1, np.diff(lattice.offsets)
    # An arc to the last state becomes a final weight if it has no word, and its state has no other.
    able = np.flatnonzero(
        (lattice.target == last) & (lattice.word == 0) & (compact | (lengths == 0))
    )
    final = np.zeros(len(lengths), bool)
    final[able[np.unique(lattice.source[able], return_index=True)[1]]] = True
    states = last + bool((~final & (lattice.target == last)).any())
    order = np.lexsort((~final, lattice.source))
    if not sink.binary:
        _write_text(sink, lattice, order, final, states > last, compact)
        return
    costs = np.stack([lattice.graph_cost, lattice.acoustic_cost]).astype(np.float32).view(np.int32)
    arcs = np.stack([lattice.source, lattice.target, lattice.word, *costs, final]).astype(np.int32)
    words = _words(arcs, order, lattice.offsets, lattice.tids, states, last, compact)
    kind = "compactlattice44" if compact else "lattice4"
    sink.raw(header_bytes("vector", kind, 0 if states else -1, states, 0)).raw(words)


def _expanded(lattice: Lattice) -> Lattice:
    """The lattice with at most one frame an arc. A chain's first arc has the word and the costs."""
    lengths = np.diff(lattice.offsets)
    counts = np.maximum(lengths, 1)
    bounds, old = offsets_of(counts), np.repeat(np.arange(len(counts)), counts)
    first, place = np.zeros(len(old), bool), np.arange(len(old))
    first[bounds[:-1]] = True
    source = np.where(first, lattice.source[old], lattice.states - 2 + place - old)
    target, states = np.roll(source, -1), lattice.states + len(old) - len(counts)
    target[bounds[1:] - 1] = np.where(
        lattice.target == lattice.states - 1, states - 1, lattice.target
    )
    word, graph, acoustic = (
        np.where(first, values[old], 0)
        for values in (lattice.word, lattice.graph_cost, lattice.acoustic_cost)
    )
    offsets = offsets_of(lengths[old] > 0)
    return Lattice(source, target, word, graph, acoustic, offsets, lattice.tids, states)


def _write_text(
    sink: Sink, lattice: Lattice, order: Array, final: Array, ends: bool, compact: bool
) -> None:
    lines = [""]
    for arc in order.tolist():
        tids = lattice.tids[lattice.offsets[arc] : lattice.offsets[arc + 1]].tolist()
        weight = f"{lattice.graph_cost[arc]:.9g},{lattice.acoustic_cost[arc]:.9g}"
        weight += "," + "_".join(map(str, tids)) if compact else ""
        labels = [lattice.word[arc]] if compact else [sum(tids), lattice.word[arc]]
        middle = [] if final[arc] else [lattice.target[arc], *labels]
        lines.append("\t".join(map(str, [lattice.source[arc], *middle, weight])))
    lines += [str(lattice.states - 1)] * ends
    sink.raw("".join(f"{line}\n" for line in [*lines, ""]).encode())


@kernel
def _words(
    arcs: Array, order: Array, offsets: Array, tids: Array, states: int, last: int, compact: bool
) -> Array:
    """Serialise arcs into the int32 layout that ``lattice._parse`` reads."""
    words, at, place = np.zeros(5 * states + 6 * len(order) + len(tids), np.int32), 0, 0
    for state in range(states):
        if place < len(order) and arcs[0, order[place]] == state and arcs[5, order[place]]:
            at = _weight(words, at, arcs, order[place], offsets, tids, compact)
            place += 1
        else:
            words[at] = words[at + 1] = 0 if state == last else _INFINITY
            at += 2 + compact
        degree, at = at, at + 2
        while place < len(order) and arcs[0, order[place]] == state:
            arc = order[place]
            label = tids[offsets[arc]] if offsets[arc + 1] > offsets[arc] else 0
            words[at], words[at + 1] = arcs[2, arc] if compact else label, arcs[2, arc]
            at = _weight(words, at + 2, arcs, arc, offsets, tids, compact)
            words[at] = arcs[1, arc]
            words[degree] += 1
            at, place = at + 1, place + 1
    return words[:at]


@kernel
def _weight(
    words: Array, at: int, arcs: Array, arc: int, offsets: Array, tids: Array, compact: bool
) -> int:
    words[at], words[at + 1] = arcs[3, arc], arcs[4, arc]
    if not compact:
        return at + 2
    words[at + 2] = length = offsets[arc + 1] - offsets[arc]
    for index in range(length):
        words[at + 3 + index] = tids[offsets[arc] + index]
    return at + 3 + length
