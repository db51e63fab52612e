"""Sparse matrices by rows, and their compiled products with dense ones."""

from typing import Any, NamedTuple, Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import inlined, kernel
from hubbub.base.simd import add_scaled, load, store, zeros

_CACHE_LINE, _WORTH_ALIGNING = 64, 1 << 17


class Sparse(NamedTuple):
    starts: Array
    """Where each row begins in ``columns`` and ``values``, and where the last ends."""
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Convert from SciPy's CSR."""
        return cls(
            matrix.indptr.astype(np.int64, copy=False),
            matrix.indices.astype(np.int32, copy=False),
            matrix.data.astype(np.float32, copy=False),
        )

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    def rows(self, start: int, end: int) -> "Sparse":
        """A view of some rows."""
        return Sparse(self.starts[start : end + 1], self.columns, self.values)

    def times(self, dense: Array) -> Array:
        result = aligned(self.height, dense.shape[1])
        _gather(*self, np.ascontiguousarray(dense), result)
        return result

    def transposed_times(self, dense: Array, width: int) -> Array:
        """``self.T @ dense`` for a matrix of ``width`` columns, whose transpose is never made."""
        result = aligned(width, dense.shape[1])
        result.fill(0)
        _scatter(*self, np.ascontiguousarray(dense), result)
        return result


def aligned(rows: int, columns: int) -> Array:
    """An empty matrix that starts on a cache line, so that a row touches the fewest lines."""
    if (size := 4 * rows * columns) < _WORTH_ALIGNING:
        return np.empty((rows, columns), np.float32)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return np.ndarray((rows, columns), np.float32, memory, skip)


@inlined
def _gather_strips(
    columns: Array, values: Array, source: Array, target: Array, row: int, at: int, count: int
) -> int:
    while at + count <= target.shape[1]:
        total = zeros(count)
        for entry in range(len(columns)):
            total = add_scaled(total, values[entry], load(source, columns[entry], at, count))
        store(target, row, at, total)
        at += count
    return at


@inlined
def _scatter_strips(
    columns: Array, values: Array, source: Array, target: Array, row: int, at: int, count: int
) -> int:
    while at + count <= target.shape[1]:
        strip = load(source, row, at, count)
        for entry in range(len(columns)):
            total = load(target, columns[entry], at, count)
            store(target, columns[entry], at, add_scaled(total, values[entry], strip))
        at += count
    return at


@kernel
def _gather(starts: Array, columns: Array, values: Array, source: Array, target: Array) -> None:
    for row in range(len(starts) - 1):
        own, factors = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        at = _gather_strips(own, factors, source, target, row, 0, 64)
        at = _gather_strips(own, factors, source, target, row, at, 32)
        at = _gather_strips(own, factors, source, target, row, at, 16)
        at = _gather_strips(own, factors, source, target, row, at, 8)
        at = _gather_strips(own, factors, source, target, row, at, 4)
        at = _gather_strips(own, factors, source, target, row, at, 2)
        _gather_strips(own, factors, source, target, row, at, 1)


@kernel
def _scatter(starts: Array, columns: Array, values: Array, source: Array, target: Array) -> None:
    for row in range(len(starts) - 1):
        own, factors = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        at = _scatter_strips(own, factors, source, target, row, 0, 64)
        at = _scatter_strips(own, factors, source, target, row, at, 32)
        at = _scatter_strips(own, factors, source, target, row, at, 16)
        at = _scatter_strips(own, factors, source, target, row, at, 8)
        at = _scatter_strips(own, factors, source, target, row, at, 4)
        at = _scatter_strips(own, factors, source, target, row, at, 2)
        _scatter_strips(own, factors, source, target, row, at, 1)
