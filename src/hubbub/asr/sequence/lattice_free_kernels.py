"""The two sums of ``lattice_free.py`` for a CPU, where the bigram's sparseness pays.

``probs`` and ``gradient`` are (rows, frames, pdfs). Each adds ``weight`` times its posteriors to
the gradient of the frames before a row's padding.
"""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import vector_kernel

Csr = tuple[Array, Array, Array]
"""A sparse matrix: where each row starts, and the columns and values."""

_TILE = 16  # pdfs that are transposed together: a line of the cache


@vector_kernel
def add_denominator(
    probs: Array, counts: Array, onward: Csr, back: Csr, leak: Array, unigram: Array,
    weight: float, gradient: Array,
) -> None:  # fmt: skip
    """Rows are the last axis within, so that one entry of the bigram serves them all at once."""
    (rows, frames, pdfs), leaves = probs.shape, len(unigram)
    given, found = np.empty((2, frames, pdfs, rows), np.float32)
    state, moved = np.empty((2, leaves, rows), np.float32)
    total = np.empty(rows, np.float32)
    for leaf in range(leaves):
        state[leaf] = unigram[leaf]
    for frame in range(frames):
        heard, own = given[frame], found[frame]
        _transpose(probs, frame, counts, heard)
        _follow(onward, leak, unigram, state, moved)
        for leaf in range(leaves):
            _multiply(heard[leaf], moved[leaf], own[leaf])
            _multiply(heard[leaves + leaf], state[leaf], own[leaves + leaf])
        _sum_halves(own, state, total)
    state[:] = 1
    for frame in range(frames - 1, -1, -1):
        heard, own = given[frame], found[frame]
        total[:] = 0
        for pdf in range(pdfs):
            alpha, beta, likelihood = own[pdf], state[pdf % leaves], heard[pdf]
            for row in range(rows):
                alpha[row] *= beta[row]
                total[row] += alpha[row]
            _multiply(likelihood, beta, likelihood)
        for first in range(0, pdfs, _TILE):
            for row in range(rows):
                if frame < counts[row]:
                    out, share = gradient[row, frame], np.float32(weight) / total[row]
                    for pdf in range(first, min(first + _TILE, pdfs)):
                        out[np.uint32(pdf)] += share * own[np.uint32(pdf), row]
        _follow(back, unigram, leak, heard[:leaves], moved)
        heard[:leaves] = moved
        _sum_halves(heard, state, total)


@vector_kernel
def add_numerator(
    probs: Array, counts: Array, pdfs: Array, low: Array, high: Array, weight: float,
    gradient: Array,
) -> None:  # fmt: skip
    """``pdfs`` has each phone's first, and a frame may be in the phones ``low`` to ``high``."""
    (frames, width), phones = probs.shape[1:], pdfs.shape[1]
    for row in range(len(probs)):
        alpha, found = np.zeros(phones + 1), np.zeros((frames, 2, phones))
        alpha[1] = 1
        for frame in range(counts[row]):
            heard, own = probs[row, frame], found[frame]
            for phone in range(low[row, frame], high[row, frame] + 1):
                own[0, phone] = alpha[phone] * heard[pdfs[row, phone]]
                own[1, phone] = alpha[phone + 1] * heard[pdfs[row, phone] + width // 2]
            alpha[1:] = (own[0] + own[1]) / own.sum()
        beta = np.ones(phones)
        for frame in range(counts[row] - 1, -1, -1):
            heard, own, earlier = probs[row, frame], found[frame] * beta, np.zeros(phones + 1)
            share = weight / own.sum()
            for phone in range(low[row, frame], high[row, frame] + 1):
                for staying in range(2):
                    pdf = pdfs[row, phone] + staying * (width // 2)
                    gradient[row, frame, pdf] += share * own[staying, phone]
                    earlier[phone + staying] += heard[pdf] * beta[phone]
            beta = earlier[1:] / earlier.max()


@vector_kernel
def _transpose(probs: Array, frame: int, counts: Array, out: Array) -> None:
    """On padding, all pdfs are alike."""
    for first in range(0, len(out), _TILE):
        for row in range(len(probs)):
            source, real = probs[row, frame], frame < counts[row]
            for pdf in range(first, min(first + _TILE, len(out))):
                out[np.uint32(pdf), row] = source[np.uint32(pdf)] if real else np.float32(1)


@vector_kernel
def _follow(matrix: Csr, leaving: Array, arriving: Array, state: Array, out: Array) -> None:
    """``(matrix + outer(arriving, leaving)) @ state``."""
    (starts, columns, values), rows = matrix, state.shape[1]
    leaked = np.zeros(rows, np.float32)
    for leaf in range(len(state)):
        source = state[leaf]
        for row in range(rows):
            leaked[row] += leaving[leaf] * source[row]
    for leaf in range(len(state)):
        total, at, end = out[leaf], starts[leaf], starts[leaf + 1]
        for row in range(rows):
            total[row] = arriving[leaf] * leaked[row]
        while at + 4 <= end:  # four at a time, to read and write the total less often
            a, b, c, d = columns[at], columns[at + 1], columns[at + 2], columns[at + 3]
            w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
            for row in range(rows):
                pair = w * state[a, row] + x * state[b, row]
                total[row] += pair + y * state[c, row] + z * state[d, row]
            at += 4
        for rest in range(at, end):
            a, w = columns[rest], values[rest]
            for row in range(rows):
                total[row] += w * state[a, row]


@vector_kernel
def _multiply(left: Array, right: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = left[row] * right[row]


@vector_kernel
def _sum_halves(values: Array, out: Array, total: Array) -> None:
    """The sum of each leaf's two pdfs, scaled so that the leaves add up to one."""
    total[:] = 0
    for leaf in range(len(out)):
        first, other, own = values[leaf], values[len(out) + leaf], out[leaf]
        for row in range(len(own)):
            own[row] = first[row] + other[row]
            total[row] += own[row]
    inverse = np.float32(1) / total
    for leaf in range(len(out)):
        own = out[leaf]
        for row in range(len(own)):
            own[row] *= inverse[row]
