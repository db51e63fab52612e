"""Missing numbers: each becomes its column's mean, and another column says that it was missing."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array


@dataclass(frozen=True)
class Gaps:
    means: Array
    flagged: Array
    """The columns that had gaps in training."""

    @classmethod
    def none(cls, means: Array) -> Self:
        return cls(means, np.zeros(0, np.int64))

    @classmethod
    def of(cls, values: Any) -> Self:
        lacking = np.bincount(_places(values)[1], minlength=values.shape[1])
        whole = _with(values, np.zeros(values.shape[1], "f4")) if lacking.any() else values
        means = whole.sum(axis=0, dtype=np.float64) / np.maximum(values.shape[0] - lacking, 1)
        return cls(means.astype("f4"), np.flatnonzero(lacking))

    def filled(self, values: Any) -> Any:
        rows, columns = _places(values)
        whole = _with(values, self.means) if len(rows) else values
        if not len(self.flagged):
            return whole
        flags = sparse.csc_array((np.ones(len(rows), "f4"), (rows, columns)), shape=values.shape)
        if sparse.issparse(whole):
            return sparse.hstack([whole, flags[:, self.flagged]], "csr")
        return np.hstack([whole, flags[:, self.flagged].toarray()])


def _places(values: Any) -> tuple[Array, Array]:
    if sparse.issparse(values):
        entries = np.flatnonzero(np.isnan(values.data))
        return np.searchsorted(values.indptr, entries, "right") - 1, values.indices[entries]
    rows = np.flatnonzero(np.isnan(values.sum(axis=1, dtype=np.float64)))
    within, columns = np.isnan(values[rows]).nonzero()
    return rows[within], columns


def _with(values: Any, fillers: Array) -> Any:
    if not sparse.issparse(values):
        return np.where(np.isnan(values), fillers, values)
    data = np.where(np.isnan(values.data), fillers[values.indices], values.data)
    return sparse.csr_array((data, values.indices, values.indptr), shape=values.shape)
