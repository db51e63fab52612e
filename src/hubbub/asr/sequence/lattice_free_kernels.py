"""The two sums of ``lattice_free.py`` for a CPU, where the bigram's sparseness pays.

``probs`` and ``gradient`` are (rows, frames, pdfs). Each adds ``weight`` times its posteriors to
the gradient of the frames before a row's padding.
"""

from typing import Any

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import inlined, vector_kernel
from hubbub.base.simd import add, add_scaled, load, multiply, store, zeros

Csr = tuple[Array, Array, Array]
"""A sparse matrix: where each row starts, and the columns and values."""

_LANES = 8  # rows that go together, so that one entry of the bigram serves them all


@vector_kernel
def add_denominator(
    probs: Array, counts: Array, onward: Csr, back: Csr, leak: Array, unigram: Array,
    weight: float, gradient: Array,
) -> None:  # fmt: skip
    (rows, frames, pdfs), leaves = probs.shape, len(unigram)
    found, heard = (
        np.empty((frames, pdfs, _LANES), np.float32),
        np.empty((pdfs, _LANES), np.float32),
    )
    state, moved = np.empty((leaves, _LANES), np.float32), np.empty((leaves, _LANES), np.float32)
    for first in range(0, rows, _LANES):
        group, lengths = probs[first : first + _LANES], counts[first : first + _LANES]
        for leaf in range(leaves):
            state[leaf] = unigram[leaf]
        for frame in range(frames):
            _transpose(group, frame, lengths, heard)
            _follow(onward, leak, unigram, state, moved)
            own = found[frame]
            for leaf in range(leaves):
                entering = multiply(_at(heard, leaf), _at(moved, leaf))
                staying = multiply(_at(heard, leaves + leaf), _at(state, leaf))
                store(own, leaf, 0, entering)
                store(own, leaves + leaf, 0, staying)
                store(state, leaf, 0, add(entering, staying))
            _normalise(state)
        state[:] = 1
        for frame in range(frames - 1, -1, -1):
            _transpose(group, frame, lengths, heard)
            own = found[frame]
            for leaf in range(leaves):
                for pdf in (leaf, leaves + leaf):
                    store(own, pdf, 0, multiply(_at(own, pdf), _at(state, leaf)))
                    store(heard, pdf, 0, multiply(_at(heard, pdf), _at(state, leaf)))
            _normalise(own)
            for row in range(len(group)):
                if frame < lengths[row]:
                    out = gradient[first + row, frame]
                    for pdf in range(pdfs):
                        out[pdf] += np.float32(weight) * own[pdf, row]
            _follow(back, unigram, leak, heard, moved)
            for leaf in range(leaves):
                store(state, leaf, 0, add(_at(moved, leaf), _at(heard, leaves + leaf)))
            _normalise(state)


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


@inlined
def _at(values: Array, index: int) -> Any:
    return load(values, index, 0, _LANES)


@vector_kernel
def _transpose(probs: Array, frame: int, counts: Array, out: Array) -> None:
    """On padding, all pdfs are alike."""
    for row in range(_LANES):
        if row < len(probs) and frame < counts[row]:
            source = probs[row, frame]
            for pdf in range(len(out)):
                out[pdf, row] = source[pdf]
        else:
            for pdf in range(len(out)):
                out[pdf, row] = 1


@vector_kernel
def _follow(matrix: Csr, leaving: Array, arriving: Array, state: Array, out: Array) -> None:
    """``(matrix + outer(arriving, leaving)) @ state``."""
    (starts, columns, values), leaked = matrix, zeros(_LANES)
    for leaf in range(len(out)):
        leaked = add_scaled(leaked, leaving[leaf], _at(state, leaf))
    for leaf in range(len(out)):
        own, factors = columns[starts[leaf] : starts[leaf + 1]], values[starts[leaf] :]
        even, odd = add_scaled(zeros(_LANES), arriving[leaf], leaked), zeros(_LANES)
        for at in range(len(own)):  # two sums, since each addition waits for the last
            even, odd = odd, add_scaled(even, factors[at], _at(state, own[at]))
        store(out, leaf, 0, add(even, odd))


@vector_kernel
def _normalise(values: Array) -> None:
    total, sums = zeros(_LANES), np.empty((1, _LANES), np.float32)
    for index in range(len(values)):
        total = add(total, _at(values, index))
    store(sums, 0, 0, total)
    for lane in range(_LANES):
        sums[0, lane] = 1 / sums[0, lane]
    inverse = _at(sums, 0)
    for index in range(len(values)):
        store(values, index, 0, multiply(_at(values, index), inverse))
