"""Pruned determinisation: from a state-level lattice to one alignment for each word sequence.

A state of the result is a set of *members*. Each is a node of the input that the words so far
can reach, with the costs and the frames by which its best way there exceeds what the result's
arcs have already spelt out. Arcs are made best first, so stopping early only narrows the beam.
"""

import heapq

import numpy as np

from hubbub.base.arrays import Array, offsets_of
from hubbub.base.kernel import grown, kernel, wide
from hubbub.formats.automata import Lattice
from hubbub.search.lattice import (
    ROUNDING,
    arc_costs,
    cheapest_to_end,
    ordered,
    pruned,
    state_times,
)

_END = -1  # the word on arcs into the last state, which makes final weights no special case
_SAME_COST = 1 / 1024
_WORK_PER_FRAME = 50  # frames that members may spell out, for each that the result may hold
_BUCKETS = 1 << 14


def _record(integers: str, reals: str = "") -> np.dtype[np.void]:
    return np.dtype([(n, "i4") for n in integers.split()] + [(n, "f8") for n in reals.split()])


_INPUT = _record("source target word tid", "cost acoustic")
_NODE = _record("first time has_words visit entry member", "to_end cost acoustic")
_MEMBER = _record("node string", "cost acoustic")
_STATE = _record("first count time next_in_bucket", "cost")
_ARC = _record("source target word frames", "cost acoustic")


def determinize(
    lattice: Lattice,
    acoustic_scale: float,
    beam: float,
    word_penalty: float = 0.0,
    max_depth: float = 200.0,
) -> Lattice:
    """Every word sequence within ``beam`` of the best, once, with its best alignment.

    ``lattice`` is ordered and has at most one frame an arc, as ``search`` gives it. The beam
    narrows as needed to keep about ``max_depth`` arcs over the average frame, and to bound
    time and memory in proportion.
    """
    lengths = np.diff(lattice.offsets)
    if lengths.max() > 1:
        raise ValueError("only a state-level lattice can be determinised")
    # One more arc leads out of the last state, so that even the end of a path is a word.
    arcs = np.zeros(len(lengths) + 1, _INPUT)
    arcs[-1] = lattice.states - 1, lattice.states, _END, 0, 0.0, 0.0
    inner, costs = arcs[:-1], arc_costs(lattice, acoustic_scale, word_penalty)
    inner["source"], inner["target"], inner["word"] = lattice.source, lattice.target, lattice.word
    inner["cost"], inner["acoustic"] = costs, lattice.acoustic_cost
    inner["tid"][lengths == 1] = lattice.tids
    nodes, times = np.zeros(lattice.states + 2, _NODE), state_times(lattice)
    nodes["first"] = offsets_of(np.bincount(arcs["source"], minlength=lattice.states + 1))
    nodes["time"][:-2], nodes["time"][-2] = times, times[-1]
    nodes["to_end"][:-2] = cheapest_to_end(lattice, costs)
    nodes["has_words"][arcs["source"][arcs["word"] != 0]] = nodes["has_words"][-2] = 1

    made, tids, states, end = _determinize(
        arcs,
        nodes,
        float(beam),
        int(max_depth * max(times[-1], 1)),
        np.full(lattice.word.max() + 2, np.inf),
        np.zeros(1024, _MEMBER),
        np.zeros(256, _STATE),
        np.zeros(256, _ARC),
    )
    renumber = np.arange(states, dtype=np.int32)
    renumber[[end, states - 1]] = states - 1, end
    word = np.maximum(made["word"], 0)
    graph = made["cost"] - acoustic_scale * made["acoustic"] - word_penalty * (word != 0)
    result = Lattice(
        renumber[made["source"]],
        renumber[made["target"]],
        word,
        graph.astype(np.float32),
        made["acoustic"].astype(np.float32),
        offsets_of(made["frames"]),
        tids,
        states,
    )
    return pruned(ordered(result), acoustic_scale, beam, word_penalty)


@kernel
def _determinize(
    arcs: Array,
    nodes: Array,
    beam: float,
    max_frames: int,
    word_cost: Array,
    members: Array,
    states: Array,
    made: Array,
) -> tuple[Array, Array, int, int]:
    """The arcs of the result, their tids, the number of states, and which of them is the end."""
    strings, tids = np.empty(1 << 14, np.int32), np.empty(1 << 12, np.int32)
    reached, words = np.empty(len(nodes), np.int32), np.empty(len(word_cost), np.int32)
    buckets = np.zeros(_BUCKETS, np.int32)  # state 0 is never looked up, so 0 means none
    best = nodes[0].to_end
    # State 0 holds node 0 alone. Its one arc has no word and covers what all paths start with.
    states[0].count = 1
    state_count = member_count = wide(1)
    arc_count = string_end = tid_count = work = end = wide(0)
    tasks = [(best, wide(0), wide(0))]
    while tasks:
        promise, source, word = heapq.heappop(tasks)
        spent = tid_count > max_frames or work > _WORK_PER_FRAME * max_frames
        if spent and end and promise > best + ROUNDING:
            break
        origin = states[source]
        limit = promise - origin.cost + beam + ROUNDING
        count = _advance(arcs, nodes, members, origin, word, arc_count + 1, limit, reached)
        span = 0
        for index in range(count):
            span += nodes[reached[index]].time - origin.time
        work += span
        strings = grown(strings, string_end + span)
        members = grown(members, member_count + count)
        fresh = members[member_count : member_count + count]
        shared = _spell(arcs, nodes, members, origin.time, reached, fresh, strings, string_end)

        made, tids = grown(made, arc_count + 1), grown(tids, tid_count + shared)
        arc = made[arc_count]
        arc.source, arc.word, arc.frames = source, word, shared
        for index in range(shared):
            tids[tid_count + index] = strings[string_end + index]
        arc_count += 1
        tid_count += shared
        time, so_far = origin.time + shared, origin.cost
        digest, rest_end = _factor_out(nodes, fresh, strings, string_end, shared, time, arc)

        bucket = digest % _BUCKETS
        target = buckets[bucket]
        while target and not _same(nodes, members, strings, states[target], fresh, time):
            target = states[target].next_in_bucket
        arc.target = target or state_count
        if target:
            continue

        states = grown(states, state_count + 1)
        state = states[state_count]
        state.first, state.count, state.time = member_count, count, time
        state.cost, state.next_in_bucket = so_far + arc.cost, buckets[bucket]
        buckets[bucket] = state_count
        if word == _END:
            end = state_count
        for index in range(_next_words(arcs, nodes, fresh, word_cost, words)):
            promise = state.cost + word_cost[words[index] + 1]
            word_cost[words[index] + 1] = np.inf
            if promise <= best + beam + ROUNDING:
                heapq.heappush(tasks, (promise, state_count, wide(words[index])))
        state_count += 1
        member_count += count
        string_end = rest_end
    return made[:arc_count], tids[:tid_count], state_count, end


@kernel
def _advance(
    arcs: Array,
    nodes: Array,
    members: Array,
    origin: np.record,
    word: int,
    visit: int,
    limit: float,
    reached: Array,
) -> int:
    """Take ``word`` from every member, then wordless arcs; list the nodes that have words."""
    low, high = len(nodes), 0
    if word == 0:
        nodes[0].visit, nodes[0].entry, low = visit, -1, 0
    for member in range(origin.first, origin.first + origin.count if word else 0):
        start = members[member]
        for index in range(nodes[start.node].first, nodes[start.node + 1].first):
            arc = arcs[index]
            if arc.word == word:
                node, cost = nodes[arc.target], start.cost + arc.cost
                if node.visit != visit or cost < node.cost:
                    node.visit, node.entry, node.member = visit, index, member
                    node.cost, node.acoustic = cost, start.acoustic + arc.acoustic
                    low, high = min(low, arc.target), max(high, arc.target)
    count = 0
    while low <= high:
        here = nodes[low]
        if here.visit == visit and here.cost + here.to_end <= limit:
            if here.has_words:
                reached[count] = low
                count += 1
            for index in range(here.first, nodes[low + 1].first):
                arc = arcs[index]
                if arc.word == 0:
                    node, cost = nodes[arc.target], here.cost + arc.cost
                    if node.visit != visit or cost < node.cost:
                        node.visit, node.entry, node.member = visit, index, here.member
                        node.cost, node.acoustic = cost, here.acoustic + arc.acoustic
                        high = max(high, arc.target)
        low += 1
    return count


@kernel
def _spell(
    arcs: Array,
    nodes: Array,
    members: Array,
    time: int,
    reached: Array,
    fresh: Array,
    strings: Array,
    at: int,
) -> int:
    """Make the reached nodes members, with their frames since ``time``; count the shared ones."""
    first, shared = at, nodes[reached[0]].time - time
    for index in range(len(fresh)):
        node, member = nodes[reached[index]], fresh[index]
        member.node, member.string = reached[index], at
        member.cost, member.acoustic = node.cost, node.acoustic
        length = left = node.time - time
        entry = node.entry
        while entry >= 0:
            arc = arcs[entry]
            if arc.tid:
                left -= 1
                strings[at + left] = arc.tid
            entry = -1 if arc.word else nodes[arc.source].entry
        inherited = members[node.member].string
        for offset in range(left):
            strings[at + offset] = strings[inherited + offset]
        shared = min(shared, length)
        for offset in range(shared):
            if strings[at + offset] != strings[first + offset]:
                shared = offset
                break
        at += length
    return shared


@kernel
def _factor_out(
    nodes: Array, fresh: Array, strings: Array, at: int, shared: int, time: int, arc: np.record
) -> tuple[int, int]:
    """Move the best costs and shared frames to ``arc``; return a hash and the strings' end."""
    arc.cost = np.inf
    for index in range(len(fresh)):
        if fresh[index].cost < arc.cost:
            arc.cost, arc.acoustic = fresh[index].cost, fresh[index].acoustic
    digest = wide(time)
    for index in range(len(fresh)):
        member = fresh[index]
        member.cost -= arc.cost
        member.acoustic -= arc.acoustic
        old, member.string = member.string + shared, at
        for offset in range(nodes[member.node].time - time):
            strings[at] = strings[old + offset]
            digest += strings[at] * (offset + 1)
            at += 1
        digest = (digest * 8191 + member.node) & 0xFFFFFFFFFF
    return digest, at


@kernel
def _same(
    nodes: Array, members: Array, strings: Array, state: np.record, fresh: Array, time: int
) -> bool:
    if state.count != len(fresh) or state.time != time:
        return False
    for index in range(len(fresh)):
        old, new = members[state.first + index], fresh[index]
        if old.node != new.node or abs(old.cost - new.cost) > _SAME_COST:
            return False
        if abs(old.acoustic - new.acoustic) > 10 * _SAME_COST:
            return False
        for offset in range(nodes[new.node].time - time):
            if strings[old.string + offset] != strings[new.string + offset]:
                return False
    return True


@kernel
def _next_words(arcs: Array, nodes: Array, fresh: Array, word_cost: Array, words: Array) -> int:
    """List the words that may follow, and put each one's best cost to the end in ``word_cost``."""
    count = 0
    for position in range(len(fresh)):
        member = fresh[position]
        for index in range(nodes[member.node].first, nodes[member.node + 1].first):
            arc = arcs[index]
            if arc.word:
                if word_cost[arc.word + 1] == np.inf:
                    words[count] = arc.word
                    count += 1
                cost = member.cost + arc.cost + nodes[arc.target].to_end
                word_cost[arc.word + 1] = min(word_cost[arc.word + 1], cost)
    return count
