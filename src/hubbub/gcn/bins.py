"""Numbers as ramps between their quantiles, with which a network finds thresholds as trees do.

This is the piecewise linear encoding of Gorishniy and others (NeurIPS 2022).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from hubbub.base.arrays import Array

_MOST_RAMPS, _MOST_A_COLUMN, _FEWEST_A_COLUMN = 256, 16, 4
_SAMPLE = 50_000  # rows


@dataclass(frozen=True)
class Bins:
    columns: Array
    lows: Array
    highs: Array

    @classmethod
    def of(cls, values: Any) -> Self:
        """For the columns with more than two values, unless those are many."""
        sample = values[:: values.shape[0] // _SAMPLE + 1]
        entries = sparse.coo_array(sample)
        graded = np.unique(entries.col[entries.data != 1])
        count = min(_MOST_RAMPS // max(len(graded), 1), _MOST_A_COLUMN)
        found: list[tuple[int, float, float]] = []
        for column in graded.tolist() if count >= _FEWEST_A_COLUMN else ():
            own = sparse.csr_array(sample[:, [column]]).toarray()[:, 0]
            if len(distinct := np.unique(own)) > 2:
                # Many counts are mostly zero, which would otherwise take all the quantiles.
                knots = np.quantile(own[own > distinct[0]], np.arange(1, count + 1) / count)
                knots = np.unique(np.append(knots, distinct[0]).astype("f4"))
                found += [(column, *ends) for ends in pairwise(knots.tolist())]
        columns, lows, highs = np.reshape(found, (-1, 3)).T
        return cls(columns.astype(np.int64), lows.astype("f4"), highs.astype("f4"))

    def __len__(self) -> int:
        return len(self.columns)

    def __call__(self, values: Any) -> Array:
        """(rows, ramps), each from -1/2 to 1/2."""
        chosen = values[:, self.columns]
        chosen = chosen.toarray() if sparse.issparse(chosen) else chosen
        return ((chosen - self.lows) / (self.highs - self.lows)).clip(0, 1) - np.float32(0.5)
