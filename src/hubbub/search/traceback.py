"""The best path of a search that is under way.

Only its end changes from one moment to the next, so it is traced back until it meets itself.
"""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import grown, kernel
from hubbub.search.decoder import Search


class Traceback:
    """For one run of a search: after a restart, make a new one."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._arcs, self._frames = np.zeros((2, 0), np.int64)

    def __call__(self) -> tuple[Array, Array, Array]:
        """To the best state, final or not: each frame's tid, the words, and the frame of each."""
        search, fst, incoming = self._search, self._search.graph.fst, self._search.graph.incoming
        emitting = np.flatnonzero(fst.label[self._arcs])
        steps, met = _trace(
            incoming.bounds, incoming.arcs, search.loglik, search.scale, search.tokens,
            search.levels, fst.target[self._arcs[emitting]], search.costs,
        )  # fmt: skip
        arcs, frames = steps.reshape(-1, 2)[::-1].T
        kept = emitting[met - 1] + 1 if met else 0
        self._arcs = np.append(self._arcs[:kept], incoming.fst_arc[arcs])
        self._frames = np.append(self._frames[:kept], frames)
        tids, words = fst.label[self._arcs], fst.word[self._arcs]
        return tids[tids > 0], words[words > 0], self._frames[words > 0]


@kernel
def _trace(
    bounds: Array,
    arcs: Array,
    loglik: Array,
    scale: np.float32,
    tokens: Array,
    levels: Array,
    earlier: Array,
    cost: Array,
) -> tuple[Array, int]:
    """Pairs of an arc and its frame, the last first, and the frames shared with ``earlier``.

    That path is given as the state that each of its frames led to.
    """
    steps, count, frame = np.empty(64, np.int64), 0, len(loglik)
    state = levels[frame].best
    if levels[frame].first == levels[frame].end:
        return steps[:0], 0
    while True:
        level, emitting = levels[frame], frame < len(loglik)
        for position in range(level.first, level.end):
            cost[tokens[position].state] = tokens[position].cost
        while True:
            best, least, group = -1, np.float32(np.inf), 2 * state + (not emitting)
            for index in range(bounds[group], bounds[group + 1]):
                if cost[arcs[index].state] <= level.cutoff or not emitting:
                    total = cost[arcs[index].state] + arcs[index].cost
                    if emitting:
                        total -= scale * loglik[frame, arcs[index].column]
                    if total < least:
                        best, least = index, total
            if not emitting and least > cost[state]:
                break
            steps = grown(steps, count + 2)
            steps[count], steps[count + 1] = best, frame
            count, state, emitting = count + 2, arcs[best].state, False
        for position in range(level.first, level.end):
            cost[tokens[position].state] = np.inf
        if not frame or (frame <= len(earlier) and earlier[frame - 1] == state):
            return steps[:count], frame
        frame -= 1
