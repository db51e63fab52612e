"""Bringing features to one scale, by their values alone, whatever format they came in."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array

_BLOCK_VALUES = 1 << 22
SPARSE_UP_TO, _SPARSE_FROM_WIDTH = 0.45, 32  # where sparse products beat dense ones


@dataclass(frozen=True)
class Scaling:
    shift: Array
    scale: Array
    pooled: Array
    """The columns that are mostly zero. Within them, a row longer than 1 is shrunk to 1."""
    sparse: bool
    """Whether the result stays sparse."""

    @classmethod
    def of(cls, values: Any, wanted: bool) -> Self:
        count, width = values.shape
        filled, sums, squares, peaks = np.zeros((4, width))
        if sparse.issparse(values):
            data = values.data.astype(np.float64)
            for total, part in ((filled, data != 0), (sums, data)):
                total += np.bincount(values.indices, part, width)
            squares += np.bincount(
                values.indices, (data - sums[values.indices] / count) ** 2, width
            )
            squares += (count - np.bincount(values.indices, minlength=width)) * (sums / count) ** 2
            np.maximum.at(peaks, values.indices, np.abs(data))
        else:
            sums += values.sum(axis=0, dtype=np.float64)
            for rows in _blocks(values):
                filled += np.count_nonzero(values[rows], axis=0)
                squares += np.square(values[rows] - sums / count).sum(axis=0)
                np.maximum(peaks, np.abs(values[rows]).max(axis=0), out=peaks)
        pooled = 2 * filled <= count
        stays_sparse = width >= _SPARSE_FROM_WIDTH and bool(filled.mean() <= SPARSE_UP_TO * count)
        if not wanted:
            return cls(np.zeros(width, "f4"), np.ones(width, "f4"), pooled & False, stays_sparse)
        spread = np.where(pooled, peaks, np.sqrt(squares / count))
        scale = 1 / np.where(spread > 1e-7 * peaks + 1e-30, spread, np.maximum(peaks, 1))
        shift = np.where(pooled, 0, -sums / count)
        return cls(shift.astype("f4"), scale.astype("f4"), pooled, stays_sparse)

    def __call__(self, values: Any) -> Any:
        """A scaled copy, in SciPy's CSR or in an array."""
        return self._sparse(sparse.csr_array(values)) if self.sparse else self._dense(values)

    def _dense(self, values: Any) -> Array:
        result = np.empty(values.shape, np.float32)
        for rows in _blocks(values):
            block = result[rows]
            block[:] = values[rows].toarray() if sparse.issparse(values) else values[rows]
            block += self.shift
            block *= self.scale
            if self.pooled.any():
                lengths = np.linalg.norm(block[:, self.pooled], axis=1, keepdims=True)
                block[:, self.pooled] /= np.maximum(lengths, 1)
        return result

    def _sparse(self, values: Any) -> Any:
        count, shifted = values.shape[0], np.flatnonzero(self.shift)
        shifts = np.tile(self.shift[shifted], count), np.tile(shifted, count)
        starts = np.arange(count + 1) * len(shifted)
        result = values + sparse.csr_array((*shifts, starts), shape=values.shape)
        result.data *= self.scale[result.indices]
        pooled, rows = self.pooled[result.indices], result.tocoo(copy=False).row
        lengths = np.sqrt(np.bincount(rows, np.square(result.data) * pooled, count), dtype="f4")
        result.data /= np.where(pooled, np.maximum(lengths, 1)[rows], 1)
        return result


def _blocks(values: Any) -> list[slice]:
    step = _BLOCK_VALUES // values.shape[1] + 1
    return [slice(start, start + step) for start in range(0, values.shape[0], step)]
