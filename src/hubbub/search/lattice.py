"""Ordering, pruning and best paths of lattices.

A lattice is *ordered* when every state lies on a complete path, arcs lead to higher states, and
arcs are sorted by source. Everything here but ``ordered`` itself expects that.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array, gather_runs
from hubbub.base.errors import UtteranceError
from hubbub.base.kernel import kernel
from hubbub.formats.automata import Lattice

ROUNDING = 1e-3
"""Costs this close count as equal when pruning."""


@dataclass(frozen=True)
class Path:
    words: Array
    tids: Array
    graph_cost: float
    acoustic_cost: float


def ordered(lattice: Lattice) -> Lattice:
    """An ordered lattice with the same paths."""
    arcs, new_state, states = _order(lattice.source, lattice.target, lattice.states)
    if states < 0:
        raise UtteranceError("bad lattice", "it has a cycle: generate it again")
    if not len(arcs):
        raise UtteranceError("bad lattice", "it has no complete path: decode with a wider beam")
    return lattice.select(arcs, new_state, states)


def state_times(lattice: Lattice) -> Array:
    """The frame at which each state lies; the last is the length of the utterance."""
    lengths = np.diff(lattice.offsets)
    times = cheapest_from_start(lattice, lengths.astype(np.float64))[0].astype(np.int64)
    if (times[lattice.source] + lengths != times[lattice.target]).any():
        raise UtteranceError("bad lattice", "its paths differ in length: generate it again")
    return times


def arc_costs(lattice: Lattice, acoustic_scale: float, word_penalty: float = 0.0) -> Array:
    acoustic = acoustic_scale * lattice.acoustic_cost.astype(np.float64)
    return lattice.graph_cost + acoustic + word_penalty * (lattice.word != 0)


def cheapest_from_start(lattice: Lattice, costs: Array) -> tuple[Array, Array]:
    """The cost of the best way to each state, and the arcs of the best complete path."""
    return _viterbi(lattice.source, lattice.target, costs, lattice.states)


def cheapest_to_end(lattice: Lattice, costs: Array) -> Array:
    return _costs_to_end(lattice.source, lattice.target, costs, lattice.states)


def best_path(lattice: Lattice, acoustic_scale: float, word_penalty: float = 0.0) -> Path:
    costs = arc_costs(lattice, acoustic_scale, word_penalty)
    return path_of(lattice, cheapest_from_start(lattice, costs)[1])


def best_paths_by_weights(
    lattice: Lattice, acoustic_scales: Array, word_penalties: Array
) -> tuple[Array, list[Array]]:
    """By scale and penalty, the number of the best path, and the arcs of each of those paths."""
    words, numbers, found = lattice.word != 0, dict[bytes, int](), []
    for scale in acoustic_scales:
        for costs in arc_costs(lattice, scale) + np.outer(word_penalties, words):
            arcs = cheapest_from_start(lattice, costs)[1].tobytes()
            found.append(numbers.setdefault(arcs, len(numbers)))
    choices = np.array(found, np.int16).reshape(len(acoustic_scales), -1)
    return choices, [np.frombuffer(arcs, np.int32) for arcs in numbers]


def cheapest_paths(lattice: Lattice, costs: Array) -> Iterator[tuple[float, Array]]:
    """Every complete path's cost and arcs, the cheapest first."""
    to_end, targets = cheapest_to_end(lattice, costs).tolist(), lattice.target.tolist()
    first = np.searchsorted(lattice.source, np.arange(lattice.states)).tolist()
    prices = costs.tolist()
    heap: list[tuple[float, int, tuple[int, ...]]] = [(to_end[0], 0, ())]
    while heap:
        total, _, arcs = heapq.heappop(heap)
        if (state := targets[arcs[-1]] if arcs else 0) == lattice.states - 1:
            yield total, np.array(arcs)
            continue
        for arc in range(first[state], first[state + 1]):  # of equals, the longest goes on first
            more = max(prices[arc] + to_end[targets[arc]] - to_end[state], 0.0)
            heapq.heappush(heap, (total + more, -len(arcs), (*arcs, arc)))


def path_of(lattice: Lattice, arcs: Array) -> Path:
    words = lattice.word[arcs]
    return Path(
        words[words != 0],
        lattice.tids[gather_runs(lattice.offsets, arcs)[1]],
        float(lattice.graph_cost[arcs].sum(dtype=np.float64)),
        float(lattice.acoustic_cost[arcs].sum(dtype=np.float64)),
    )


def pruned(
    lattice: Lattice, acoustic_scale: float, beam: float, word_penalty: float = 0.0
) -> Lattice:
    """The lattice without the arcs that lie on no path within ``beam`` of the best."""
    costs = arc_costs(lattice, acoustic_scale, word_penalty)
    before, after = cheapest_from_start(lattice, costs)[0], cheapest_to_end(lattice, costs)
    through = before[lattice.source] + costs + after[lattice.target]
    keep = np.flatnonzero(through <= after[0] + beam + ROUNDING)
    same = np.arange(lattice.states, dtype=np.int32)
    return ordered(lattice.select(keep, same, lattice.states))


@kernel
def _order(source: Array, target: Array, states: int) -> tuple[Array, Array, int]:
    """The useful arcs in order, each state's new number, and how many remain (-1 for a cycle)."""
    first, waiting = np.zeros(states + 2, np.int32), np.zeros(states, np.int32)
    for arc in range(len(source)):
        first[source[arc] + 2] += 1
        waiting[target[arc]] += 1
    for state in range(states):
        first[state + 2] += first[state + 1]
    leaving = np.empty(len(source), np.int32)
    for arc in range(len(source)):
        leaving[first[source[arc] + 1]] = arc
        first[source[arc] + 1] += 1

    # First in, first out keeps states roughly in time order, which determinising relies on.
    queue, queued = np.empty(states, np.int32), 0
    reached, useful = np.zeros(states, np.int32), np.zeros(states, np.int32)
    reached[0] = 1
    for state in range(states):
        if waiting[state] == 0:
            queue[queued] = state
            queued += 1
    for position in range(states):
        if position == queued:
            return leaving, queue, -1
        state = queue[position]
        for index in range(first[state], first[state + 1]):
            following = target[leaving[index]]
            reached[following] |= reached[state]
            waiting[following] -= 1
            if waiting[following] == 0:
                queue[queued] = following
                queued += 1
    useful[states - 1] = reached[states - 1]
    for position in range(states - 1, -1, -1):
        state = queue[position]
        for index in range(first[state], first[state + 1]):
            useful[state] |= reached[state] & useful[target[leaving[index]]]

    new_state, arcs = np.zeros(states, np.int32), np.empty(len(source), np.int32)
    kept_states = kept_arcs = 0
    for position in range(states):
        state = queue[position]
        if useful[state]:
            new_state[state] = kept_states
            kept_states += 1
            for index in range(first[state], first[state + 1]):
                if useful[target[leaving[index]]]:
                    arcs[kept_arcs] = leaving[index]
                    kept_arcs += 1
    return arcs[:kept_arcs], new_state, kept_states


@kernel
def _viterbi(source: Array, target: Array, costs: Array, states: int) -> tuple[Array, Array]:
    best, entry = np.zeros(states, np.float64), np.zeros(states, np.int32)  # 1 + the best arc in
    for arc in range(len(source)):
        total = best[source[arc]] + costs[arc]
        if entry[target[arc]] == 0 or total < best[target[arc]]:
            best[target[arc]], entry[target[arc]] = total, arc + 1
    path, position, state = np.empty(states, np.int32), states, states - 1
    while entry[state]:
        position -= 1
        path[position] = entry[state] - 1
        state = source[path[position]]
    return best, path[position:]


@kernel
def _costs_to_end(source: Array, target: Array, costs: Array, states: int) -> Array:
    best = np.zeros(states, np.float64)
    for state in range(states - 1):
        best[state] = np.inf
    for arc in range(len(source) - 1, -1, -1):
        best[source[arc]] = min(best[source[arc]], costs[arc] + best[target[arc]])
    return best
