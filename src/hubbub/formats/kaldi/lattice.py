"""Kaldi lattices, compact or plain, binary or text."""

import math

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.fst import MAGIC, read_header
from hubbub.formats.kaldi.stream import Stream

_END = -1  # the target of an arc that stands for a final weight
_INFINITY = 0x7F800000  # as float32 bits
_NEEDS_MORE, _MALFORMED = -1, -2


def read_lattice(stream: Stream) -> Lattice:
    """One table entry. States keep Kaldi's order, which need not be topological."""
    if stream.peek(4) == MAGIC.to_bytes(4, "little"):
        return _read_binary(stream)
    return _read_text(stream)


def _assemble(arcs: Array, offsets: Array, tids: Array, states: int) -> Lattice:
    costs = arcs.view(np.float32)
    return Lattice(arcs[0], arcs[1], arcs[2], costs[3], costs[4], offsets, tids, states + 1)


@kernel
def _arranged(columns: Array, start: int, states: int) -> tuple[Array, Array]:
    """Arcs and offsets from rows of source, target, word, both costs' bits, and frame counts.

    The start becomes state 0, ``_END`` an added last state, and the last row offsets.
    """
    count = columns.shape[1]
    arcs, offsets = np.empty((5, count), np.int32), np.zeros(count + 1, np.int64)
    for arc in range(count):
        for row in range(5):
            value = columns[row, arc]
            if row < 2 and value in (_END, 0, start):
                value = states if value == _END else start - value
            arcs[row, arc] = value
        offsets[arc + 1] = offsets[arc] + columns[5, arc]
    return arcs, offsets


def _read_binary(stream: Stream) -> Lattice:
    header = read_header(stream)
    if header.container != "vector" or header.arc_type not in ("compactlattice44", "lattice4"):
        raise stream.error(f"{header.arc_type[:40]!r} arcs are not a lattice's", "check the table")
    stream.check_room(16 * header.states)
    size, compact = 1 << 15, header.arc_type != "lattice4"
    while True:
        window = stream.peek(size)
        words, start = np.frombuffer(window, "<i4", len(window) // 4), max(header.start, 0)
        used, arcs, offsets, tids = _lattice_at(words, header.states, start, compact)
        if used >= 0:
            stream.take(4 * used)
            return _assemble(arcs, offsets, tids, header.states)
        if used == _MALFORMED:
            raise stream.error("the lattice has a negative size or an arc to no state")
        if len(window) < size:
            raise stream.truncated()
        size *= 8 if size < 1 << 24 else 2


@kernel
def _lattice_at(
    words: Array, states: int, start: int, compact: bool
) -> tuple[int, Array, Array, Array]:
    """Parse and arrange a lattice in one call, since calls are most of what a short one costs."""
    columns, tids = np.empty((6, len(words) // 2), np.int32), np.empty(len(words), np.int32)
    used, count, frames = _parse(words, states, compact, columns, tids)
    arcs, offsets = _arranged(columns[:, :count], start, states)
    return used, arcs, offsets, tids[:frames].copy()


@kernel
def _parse(
    words: Array, states: int, compact: bool, columns: Array, tids: Array
) -> tuple[int, int, int]:
    """Fill ``columns`` and ``tids``; return the words read, and the arcs and frames written.

    A state is its final weight, a 64-bit arc count and its arcs. An arc is two labels, a
    weight and a target. A weight is two costs and, if compact, a counted string.
    """
    at = arcs = frames = 0
    for state in range(states):
        degree, index = 0, -1  # -1 is the final weight
        while index < degree:
            labels = 2 if index >= 0 else 0
            if at + labels + 3 + compact > len(words):
                return _NEEDS_MORE, 0, 0
            label, word = (words[at], words[at + 1]) if labels else (0, 0)
            at += labels
            graph, acoustic, length = words[at], words[at + 1], words[at + 2] if compact else 0
            at += 2 + compact
            if length < 0:
                return _MALFORMED, 0, 0
            if at + length + (1 if labels else 2) > len(words):
                return _NEEDS_MORE, 0, 0
            for offset in range(length):
                tids[frames + offset] = words[at + offset]
            at += length
            if labels:
                target = words[at]
                at += 1
                if not 0 <= target < states:
                    return _MALFORMED, 0, 0
                if label and not compact:
                    tids[frames], length = label, 1
            else:
                target, degree = _END, words[at]
                if degree < 0 or words[at + 1]:
                    return _MALFORMED, 0, 0
                at += 2
            index += 1
            if graph != _INFINITY:
                columns[0, arcs], columns[1, arcs], columns[2, arcs] = state, target, word
                columns[3, arcs], columns[4, arcs], columns[5, arcs] = graph, acoustic, length
                arcs += 1
                frames += length
    return at, arcs, frames


def _read_text(stream: Stream) -> Lattice:
    if stream.until(b"\n").strip():
        raise stream.error("this is not a lattice", "check which table this is")
    rows, costs, tids = [], [], []
    try:
        while fields := stream.until(b"\n").decode().split():
            graph, acoustic, *string = (fields.pop() if "," in fields[-1] else "0,0").split(",")
            frames = [int(tid) for tid in "".join(string).split("_") if tid]
            numbers = [int(field) for field in fields]
            if len(numbers) == 4 and (label := numbers.pop(2)):
                frames.append(label)
            if min(numbers) < 0:
                raise ValueError
            source, target, word = (*numbers, _END, 0) if len(numbers) == 1 else numbers
            if float(graph) != math.inf:
                rows.append((source, target, word, 0, 0, len(frames)))
                costs.append((float(graph), float(acoustic)))
                tids += frames
        columns, tid_array = np.array(rows, np.int32).reshape(-1, 6).T, np.array(tids, np.int32)
    except (ValueError, OverflowError):
        raise stream.error("this line is not an arc or a final state of a lattice") from None
    with np.errstate(over="ignore"):
        columns[3:5] = np.array(costs, np.float32).reshape(-1, 2).T.view(np.int32)
    # Numbers in text may be sparse, so they cannot be trusted to size an array.
    names, dense = np.unique(np.append(columns[:2], _END), return_inverse=True)
    columns[:2] = dense[:-1].reshape(2, -1) - 1
    start, states = int(columns[0, 0]) if rows else 0, len(names) - 1
    return _assemble(*_arranged(columns, start, states), tid_array, states)
