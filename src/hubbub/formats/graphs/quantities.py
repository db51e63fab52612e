"""Whether labels that are numbers are quantities, or name classes."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.progress import log

FEWEST = 21  # different values

_LONE, _WIDEST_STEP = 0.1, 4


def are_quantities(values: Array, task: str) -> bool:
    """``values`` has the label of each node that has one."""
    if task != "auto":
        return task == "regression"
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < FEWEST:
        return False
    if (
        found := 2 * len(distinct) > len(values)
        or bool((distinct % 1).any())
        or _thin(distinct, counts)
    ):
        log.info("  the labels are taken as quantities (--task)")
    elif distinct[0] > 1:
        log.warning(
            "the labels are taken as classes: if they are quantities, add --task regression"
        )
    return found


def _thin(distinct: Array, counts: Array) -> bool:
    """Counts lie close, and thin out. Classes' numbers have no gaps, and codes have wide ones."""
    steps = np.diff(distinct).astype(np.int64)
    steps //= np.gcd.reduce(steps)
    close = np.median(steps) <= _WIDEST_STEP and steps.sum() > 1.25 * len(steps)
    return bool(close and np.mean(counts == 1) >= _LONE)
