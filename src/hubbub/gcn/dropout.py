"""Dropout fused with the work around it. A mask is a hash of each place, and is never stored."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import inlined, kernel, vector_kernel
from hubbub.gcn.sparse import Sparse

_U32 = np.uint32
_EPSILON = 1e-5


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


@vector_kernel
def normalise(
    values: Array, gain: Array, bias: Array, rate: float, seed: int, outputs: Array
) -> Array:
    """Layer norm, ReLU and dropout of (nodes, width). Returns each row's mean and 1 / deviation."""
    dropped, scale, zero = _U32(rate * 2.0**32), np.float32(1 / (1 - rate)), np.float32(0)
    width, moments = values.shape[1], np.empty((len(values), 2), np.float32)
    for row in range(len(values)):
        total = squares = zero
        for column in range(width):
            total += values[row, column]
        mean, first = total / np.float32(width), _U32(seed + row * width)
        for column in range(width):
            squares += (values[row, column] - mean) * (values[row, column] - mean)
        shrink = np.float32(1) / np.sqrt(squares / np.float32(width) + np.float32(_EPSILON))
        moments[row, 0], moments[row, 1] = mean, shrink
        for column in range(width):
            value = (values[row, column] - mean) * shrink * gain[column] + bias[column]
            factor = scale if _keeps(_U32(first + _U32(column)), dropped) else zero
            outputs[row, column] = zero if value <= zero else value * factor
    return moments


@vector_kernel
def normalisation_gradient(
    gradient: Array, values: Array, outputs: Array, moments: Array, gain: Array, rate: float
) -> tuple[Array, Array]:
    """Turn the outputs' gradient into the inputs', in place. Returns the gain's and the bias's."""
    scale, zero, width = np.float32(1 / (1 - rate)), np.float32(0), values.shape[1]
    by_gain, by_bias = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for row in range(len(values)):
        mean, shrink = moments[row, 0], moments[row, 1]
        total = along = zero
        for column in range(width):
            gradient[row, column] *= scale if outputs[row, column] > zero else zero
        for column in range(width):
            by_gain[column] += gradient[row, column] * (values[row, column] - mean) * shrink
            by_bias[column] += gradient[row, column]
        for column in range(width):
            total += gradient[row, column] * gain[column]
            along += gradient[row, column] * gain[column] * (values[row, column] - mean)
        total, along = total / np.float32(width), along * shrink * shrink / np.float32(width)
        for column in range(width):
            own = gradient[row, column] * gain[column] - total
            gradient[row, column] = shrink * (own - along * (values[row, column] - mean))
    return by_gain, by_bias


def layer_seed(seed: int, layer: int) -> int:
    """Far from the other layers', since a mask is a hash of the seed plus each place."""
    return seed + layer * 0x3C6EF372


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
