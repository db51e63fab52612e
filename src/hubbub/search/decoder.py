"""Viterbi beam search, for decoding and for forced alignment.

The forward pass keeps only each frame's live states and their costs: no links, no back
pointers. The backward pass then walks incoming arcs from the end, and so visits only the small
part of the search that lies within the lattice beam.
"""

from dataclasses import dataclass

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.kernel import grown, kernel, leaf, wide
from hubbub.base.simd import prefetch
from hubbub.formats.automata import Lattice
from hubbub.search.graph import SearchGraph
from hubbub.search.lattice import Path, best_path, ordered

_BINS, _AHEAD, _ONE = 256, 12, np.uint64(1)
_BARRED = np.array([0, np.inf], np.float32)
_BEAM_MARGIN = 0.5  # lets max_active, rather than the beam it last implied, decide the next frame
_TOKEN = np.dtype([("state", np.int32), ("cost", np.float32)])
_NODE = np.dtype([("state", np.int32), ("cost", np.float32), ("slack", np.float32)])
_LINK = np.dtype([(name, np.int32) for name in ("source", "target", "arc", "frame")])
_LEVEL = np.dtype(
    [("first", "i8"), ("end", "i8"), ("best", "i4")]
    + [(name, "f4") for name in ("shift", "width", "cutoff")]
)
"""After so many frames: the span of the tokens, the best state and its cost, the beam, and the cost
under which tokens went on."""


@dataclass(frozen=True)
class Beams:
    """The pruning of a search. Beams are costs, after the acoustic scale."""

    beam: float
    lattice_beam: float = 0.0
    max_active: int = 7000


class Search:
    """A search that takes its frames some at a time. How they are cut changes nothing."""

    def __init__(self, graph: SearchGraph, acoustic_scale: float, beams: Beams) -> None:
        self.graph, self.scale, self._beams = graph, np.float32(acoustic_scale), beams
        states = graph.fst.states
        self.costs = np.full(states, np.inf, np.float32)
        """By state: scratch for the kernels, which leave it infinite."""
        self._lists, self._stacked = np.empty((2, states + 1), np.int32), np.zeros(states, bool)
        self._offers = np.empty(len(graph.outgoing.arcs) + 2, _TOKEN)
        self.tokens, self.levels = np.empty(0, _TOKEN), np.zeros(0, _LEVEL)
        self._rows, self._done = np.zeros((0, 0), np.float32), 0

    @property
    def frames(self) -> int:
        return max(self._done - 1, 0)

    @property
    def loglik(self) -> Array:
        """Of the frames so far."""
        return self._rows[: self.frames]

    @property
    def last_tokens(self) -> Array:
        return self.tokens[self.levels[self.frames]["first"] : self.levels[self.frames]["end"]]

    def restart(self) -> None:
        self._done = 0

    def advance(self, loglik: Array) -> None:
        graph, before, loglik = self.graph, self.frames, np.ascontiguousarray(loglik, np.float32)
        if loglik.shape[1] < graph.columns:
            raise ValueError(
                f"the graph needs {graph.columns} scores a frame, not {loglik.shape[1]}"
            )
        after = before + len(loglik)
        if before and after > len(self._rows):
            self._rows = np.resize(self._rows, (2 * after, loglik.shape[1]))
        if before:
            self._rows[before:after] = loglik
        else:
            self._rows = loglik
        if after >= len(self.levels):
            self.levels = np.resize(self.levels, 2 * after + 1)
        self.tokens = _forward(
            graph.outgoing.bounds, graph.outgoing.arcs, int(graph.fst.start), self._rows[:after],
            self.scale, np.float32(self._beams.beam), int(self._beams.max_active), self._done,
            self.costs, self._lists[0], self._lists[1], self._stacked, self._offers, self.tokens,
            self.levels,
        )  # fmt: skip
        self._done = after + 1

    def lattice(self, *, partial: bool = False) -> Lattice | None:
        """The state-level lattice, ordered, or None if no path survives to a final state.

        With ``partial``, paths may end anywhere when none reaches a final state.
        """
        graph, last, beam = self.graph, self.last_tokens, self._beams.lattice_beam
        final = graph.fst.final[last["state"]]
        if partial and not np.isfinite(final).any():
            final = np.zeros_like(final)
        totals = last["cost"] + final
        if not np.isfinite(totals).any():
            return None
        ends = np.flatnonzero(totals - totals.min() <= beam)
        seeds = np.empty(len(ends), _NODE)
        seeds["state"], seeds["cost"] = last["state"][ends], last["cost"][ends]
        seeds["slack"] = totals[ends] - totals.min()
        links, nodes, start = _backward(
            graph.incoming.bounds, graph.incoming.arcs, graph.depth, int(graph.fst.start),
            self.loglik, self.scale, np.float32(beam), self.tokens, self.levels, seeds, self.costs,
            np.empty(8 * self._done, _LINK),
        )  # fmt: skip
        return ordered(_lattice(graph, self.loglik, links, nodes, start, final[ends]))


def search(
    graph: SearchGraph, loglik: Array, acoustic_scale: float, beams: Beams, *, partial: bool = False
) -> Lattice | None:
    """``Search.lattice`` of a whole utterance."""
    (whole := Search(graph, acoustic_scale, beams)).advance(loglik)
    return whole.lattice(partial=partial)


def align(graph: SearchGraph, loglik: Array, acoustic_scale: float, beam: float) -> Path | None:
    """The best complete path, searched again with a wider beam if the first loses it."""
    for width in (beam, 5 * beam):
        if lattice := search(graph, loglik, acoustic_scale, Beams(width, 0.0, graph.fst.states)):
            return best_path(lattice, acoustic_scale, graph.word_penalty)
    return None


def _lattice(
    graph: SearchGraph, loglik: Array, links: Array, nodes: int, start: int, final: Array
) -> Lattice:
    """Links as lattice arcs, and an arc to the end from each of the first nodes."""
    arc, ends = graph.incoming.fst_arc[links["arc"]], len(final)
    label = graph.fst.label[arc]
    emitting = np.flatnonzero(label)
    acoustic = np.zeros(len(links) + ends, np.float32)
    columns = graph.incoming.arcs["column"][links["arc"][emitting]]
    acoustic[emitting] = -loglik[links["frame"][emitting], columns]
    renumber = np.arange(nodes, dtype=np.int32)
    renumber[[0, start]] = start, 0
    nothing = np.zeros(ends, np.int32)
    return Lattice(
        np.concatenate([renumber[links["source"]], renumber[:ends]]),
        np.concatenate([renumber[links["target"]], nothing + nodes]),
        np.concatenate([graph.fst.word[arc], nothing]),
        np.concatenate([graph.fst.cost[arc], final]),
        acoustic,
        offsets_of(np.concatenate([label != 0, nothing])),
        label[emitting],
        nodes + 1,
    )


@kernel
def _forward(
    bounds: Array,
    arcs: Array,
    start: int,
    loglik: Array,
    scale: np.float32,
    beam: np.float32,
    max_active: int,
    done: int,
    cost: Array,
    live: Array,
    stack: Array,
    stacked: Array,
    offers: Array,
    tokens: Array,
    levels: Array,
) -> Array:
    """Fill in ``levels`` from ``done`` on, and return the tokens.

    A level's best cost is taken off the next, which keeps float32 exact enough at any length.
    """
    frames = len(loglik)
    acoustic, histogram = np.empty(loglik.shape[1], np.float32), np.empty(_BINS + 1, np.int32)
    for frame in range(done, frames + 1):
        if frame:
            old = levels[frame - 1]
            for column in range(len(acoustic)):
                acoustic[column] = -scale * loglik[frame - 1, column] - old.shift
            width, limit = min(beam, old.width + np.float32(_BEAM_MARGIN)), np.float32(np.inf)
            for index in range(bounds[2 * old.best], bounds[2 * old.best + 1]):
                total = old.shift + arcs[index].cost + acoustic[arcs[index].column]
                limit = min(limit, total + width)
            first, going = old.end, tokens[old.first : old.end]
            count, limit = _emit(bounds, arcs, going, old.cutoff, acoustic, width, limit, offers)
            count = _merge(bounds, offers[:count], limit, cost, live)
        else:
            live[0], cost[start] = start, 0.0
            first, count, limit = wide(0), wide(1), beam
        count = _follow_epsilons(bounds, arcs, cost, live, count, limit, stack, stacked)
        tokens, level = grown(tokens, first + count), levels[frame]
        found = tokens[first : first + count]
        level.best, level.shift = _collect(cost, live, found)
        level.width = _narrowed(found, level.shift, beam, max_active, histogram)
        level.cutoff = level.shift + level.width
        kept = level.cutoff if frame < frames else limit
        level.first, level.end = first, first + _keep(bounds, found, kept)
    return tokens


# The loops below hardly branch, since which tokens survive cannot be predicted, and they fetch
# ahead, since a large graph is not in the cache. Unsigned indices spare a check of the sign.


@kernel
def _emit(
    bounds: Array,
    arcs: Array,
    tokens: Array,
    cutoff: np.float32,
    acoustic: Array,
    width: np.float32,
    limit: np.float32,
    offers: Array,
) -> tuple[int, np.float32]:
    """List the emitting arcs' targets that are within ``width`` of the best so far."""
    count, last, last_arc = np.uint64(0), len(tokens) - 1, np.uint64(len(arcs) - 1)
    for position in range(len(tokens)):
        ahead = np.uint64(tokens[np.uint64(min(position + _AHEAD, last))].state)
        prefetch(arcs, bounds[ahead + ahead])
        state, so_far = np.uint64(tokens[position].state), tokens[position].cost
        index, end = np.uint64(bounds[state + state]), np.uint64(bounds[state + state + _ONE])
        if so_far > cutoff:
            continue
        while True:
            for _ in range(2):  # most states have a loop and one way on
                arc = arcs[min(index, last_arc)]
                total = so_far + arc.cost + acoustic[np.uint32(arc.column)]
                total += _BARRED[np.uint64(index >= end)]
                offers[count].state, offers[count].cost = arc.state, total
                count += np.uint64(total < limit)
                limit, index = total + width if total + width < limit else limit, index + _ONE
            if index >= end:
                break
    return wide(count), limit


@kernel
def _merge(bounds: Array, offers: Array, limit: np.float32, cost: Array, live: Array) -> int:
    """Give each state its best offer under ``limit``, and list those states."""
    kept = np.uint64(0)
    for position in range(len(offers)):
        state, total = offers[position].state, offers[position].cost
        offers[kept].state, offers[kept].cost = state, total
        kept += np.uint64(total < limit)
    count, last = np.uint64(0), wide(kept) - 1
    for position in range(last + 1):
        prefetch(cost, offers[np.uint64(min(position + _AHEAD, last))].state)
        state = np.uint64(offers[position].state)
        prefetch(bounds, state + state)
        known, live[count] = cost[state], state
        count += np.uint64(known == np.inf)
        cost[state] = min(known, offers[position].cost)
    return wide(count)


@kernel
def _follow_epsilons(
    bounds: Array,
    arcs: Array,
    cost: Array,
    live: Array,
    count: int,
    limit: np.float32,
    stack: Array,
    stacked: Array,
) -> int:
    size = 0
    for position in range(count):
        stack[np.uint64(size)] = state = live[position]
        size += _has_epsilons(bounds, state)
    for position in range(size):
        stacked[stack[position]] = True
        prefetch(arcs, bounds[2 * stack[position] + 1])
    while size:
        size -= 1
        state = stack[size]
        stacked[state] = False
        for index in range(bounds[2 * state + 1], bounds[2 * state + 2]):
            target, total = arcs[index].state, cost[state] + arcs[index].cost
            if total < limit and total < cost[target]:
                if cost[target] == np.inf:
                    live[count] = target
                    count += 1
                cost[target] = total
                if _has_epsilons(bounds, target) and not stacked[target]:
                    stack[size], stacked[target] = target, True
                    size += 1
    return count


@leaf
def _has_epsilons(bounds: Array, state: int) -> bool:
    group = np.uint64(2 * state + 1)
    return bounds[group] < bounds[group + _ONE]


@kernel
def _collect(cost: Array, live: Array, tokens: Array) -> tuple[int, np.float32]:
    """Move the live states' costs into ``tokens``. Returns the best state and its cost."""
    best_state, best = live[0], np.float32(np.inf)
    for position in range(len(tokens)):
        state = np.uint32(live[position])
        tokens[position].state, tokens[position].cost = state, cost[state]
        if cost[state] < best:
            best_state, best = live[position], cost[state]
        cost[state] = np.inf
    return best_state, best


@kernel
def _narrowed(
    tokens: Array, best: np.float32, beam: np.float32, max_active: int, histogram: Array
) -> np.float32:
    """The beam that leaves about ``max_active`` of the tokens."""
    if len(tokens) <= max_active or beam == np.inf:
        return beam
    for step in range(_BINS):
        histogram[step] = 0
    steps = np.float32(_BINS / beam)
    for position in range(len(tokens)):
        place = (tokens[position].cost - best) * steps
        histogram[np.uint32(place if place < _BINS else np.float32(_BINS))] += 1
    for step in range(_BINS):
        max_active -= histogram[step]
        if max_active <= 0:
            return np.float32((step + 1) * beam / _BINS)
    return beam


@kernel
def _keep(bounds: Array, tokens: Array, cutoff: np.float32) -> int:
    """Move to the front those that a path may pass, and count them."""
    count = np.uint64(0)
    for position in range(len(tokens)):
        state, cost = tokens[position].state, tokens[position].cost
        tokens[count].state, tokens[count].cost = state, cost
        # An epsilon arc of negative cost can lead from beyond the cutoff to within it.
        count += np.uint64((cost <= cutoff) | _has_epsilons(bounds, state))
    return wide(count)


@kernel
def _backward(
    bounds: Array,
    arcs: Array,
    depth: Array,
    start: int,
    loglik: Array,
    scale: np.float32,
    lattice_beam: np.float32,
    tokens: Array,
    levels: Array,
    nodes: Array,
    cost: Array,
    links: Array,
) -> tuple[Array, int, int]:
    """The links of every path within the lattice beam, the number of nodes, and the start node.

    A node's slack is how much the best path through it loses to the best of all. Sums are made
    in the forward pass's order, so the slack along the best path is exactly zero.
    """
    node_of = np.zeros(len(cost), np.int32)  # believed only where the node agrees
    count, linked = len(nodes), 0
    later = first = 0  # where the next frame's nodes start, and this frame's
    for frame in range(len(loglik), -1, -1):
        own, cutoff, shift = levels[frame], levels[frame].cutoff, levels[frame].shift
        for position in range(own.first, own.end):
            cost[np.uint32(tokens[position].state)] = tokens[position].cost
        nodes = grown(nodes, count + own.end - own.first)
        for node in range(first, count):
            node_of[nodes[node].state] = node

        # Emitting arcs into the next frame's nodes come first (level -1). Then epsilon arcs,
        # deepest target first, so that a node's slack is settled before it is passed on.
        level, deepest = -1, 0
        while level:
            emitting = level < 0
            for node in range(later, first) if emitting else range(first, count):
                state = nodes[node].state
                if not emitting and depth[state] != level:
                    continue
                group = 2 * state + (not emitting)
                if linked + bounds[group + 1] - bounds[group] > len(links):
                    links = grown(links, linked + bounds[group + 1] - bounds[group])
                for index in range(bounds[group], bounds[group + 1]):
                    source = arcs[index].state
                    if cost[source] == np.inf or (emitting and cost[source] > cutoff):
                        continue
                    total = cost[source] + arcs[index].cost
                    if emitting:
                        total += -scale * loglik[frame, arcs[index].column] - shift
                    slack = nodes[node].slack + max(total - nodes[node].cost, np.float32(0))
                    if not slack <= lattice_beam:
                        continue
                    known = node_of[source]
                    if known < first or known >= count or nodes[known].state != source:
                        known = node_of[source] = count
                        nodes[known].state, nodes[known].cost = source, cost[source]
                        nodes[known].slack = slack
                        count += 1
                    nodes[known].slack = min(nodes[known].slack, slack)
                    link = links[linked]
                    link.source, link.target, link.arc, link.frame = known, node, index, frame
                    linked += 1
            if emitting:
                for node in range(first, count):
                    deepest = max(deepest, depth[nodes[node].state])
            level = deepest if emitting else level - 1

        for position in range(own.first, own.end):
            cost[np.uint32(tokens[position].state)] = np.inf
        later, first = first, count
    return links[:linked], count, node_of[start]
