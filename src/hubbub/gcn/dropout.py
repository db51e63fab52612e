"""Dropout fused with the work around it. A mask is a hash of each place, and is never stored."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import inlined, kernel
from hubbub.gcn.sparse import Sparse

_U32 = np.uint32


@inlined
def _keeps(place: np.uint32, dropped: np.uint32) -> np.bool_:
    """Whether dropout keeps this element, by a 32-bit hash that SIMD does eight at a time."""
    bits = _U32(place * _U32(0x9E3779B1))
    bits = _U32(_U32(bits ^ (bits >> _U32(15))) * _U32(0x85EBCA6B))
    bits = _U32(_U32(bits ^ (bits >> _U32(13))) * _U32(0xC2B2AE35))
    return bits >= dropped


@kernel
def activate(values: Array, bias: Array, rate: float, seed: int) -> None:
    """Apply bias, ReLU and dropout to (nodes, width), in place."""
    dropped, scale, zero = _U32(rate * 2.0**32), np.float32(1 / (1 - rate)), np.float32(0)
    width = values.shape[1]
    for row in range(len(values)):
        own, first = values[row], _U32(seed + row * width)
        for column in range(width):
            value = own[column] + bias[column]
            factor = scale if _keeps(_U32(first + _U32(column)), dropped) else zero
            own[column] = zero if value <= zero else value * factor


@kernel
def activation_gradient(gradient: Array, outputs: Array, rate: float) -> Array:
    """Turn the outputs' gradient into the inputs', in place, and return the bias's."""
    scale, zero = np.float32(1 / (1 - rate)), np.float32(0)
    total = np.zeros(gradient.shape[1], np.float32)
    for row in range(len(gradient)):
        own, passed = gradient[row], outputs[row]
        for column in range(len(total)):
            own[column] *= scale if passed[column] > zero else zero
        for column in range(len(total)):
            total[column] += own[column]
    return total


def rows_of(features: Array | Sparse, nodes: Array, rate: float, seed: int) -> Array | Sparse:
    """The nodes' features after dropout. Dropped sparse entries cost no more work."""
    if isinstance(features, Sparse):
        return Sparse(*_sparse_rows(*features, nodes, rate, seed))
    rows = features.take(nodes, axis=0)
    if rate:
        _drop(rows.reshape(-1), rate, seed)
    return rows


@kernel
def _drop(values: Array, rate: float, seed: int) -> None:
    dropped, scale, first = _U32(rate * 2.0**32), np.float32(1 / (1 - rate)), _U32(seed)
    for at in range(len(values)):
        values[at] *= scale if _keeps(_U32(first + _U32(at)), dropped) else np.float32(0)


@kernel
def _sparse_rows(
    starts: Array, columns: Array, values: Array, nodes: Array, rate: float, seed: int
) -> tuple[Array, Array, Array]:
    dropped, scale = _U32(rate * 2.0**32), np.float32(1 / (1 - rate))
    total = 0
    for node in nodes:
        total += starts[node + 1] - starts[node]
    keep = np.empty(total, np.uint8)
    for at in range(total):
        keep[at] = _keeps(_U32(_U32(seed) + _U32(at)), dropped)
    new_starts = np.zeros(len(nodes) + 1, np.int64)
    new_columns, new_values = np.empty(total, np.int32), np.empty(total, np.float32)
    seen, end = np.uint64(0), np.uint64(0)  # unsigned, so that no index is checked for a sign
    for row, node in enumerate(nodes):
        for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            new_columns[end], new_values[end] = columns[entry], values[entry] * scale
            end += keep[seen]  # a branch here would be mispredicted half of the time
            seen += np.uint64(1)
        new_starts[row + 1] = end
    return new_starts, new_columns[:end], new_values[:end]
