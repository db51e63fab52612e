"""The array type, and helpers for ragged arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    """Where each run starts when runs of these lengths lie end to end, and the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather_runs(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """The offsets of the chosen runs laid end to end, and the old index of each element."""
    starts = offsets[chosen]
    lengths = offsets[chosen + 1] - starts
    packed = offsets_of(lengths)
    return packed, np.arange(packed[-1]) + np.repeat(starts - packed[:-1], lengths)


def sums_by_key(keys: Array, rows: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and for each the float64 sum of its rows."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return distinct, np.add.reduceat(rows[order], starts, axis=0, dtype=np.float64)
