"""Grouping examples of real data into batches."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from hubbub.base.arrays import Array
from hubbub.base.config import Settings


class Batching(Settings):
    by: Literal["chance", "order", "length", "values", "folds"] = "chance"
    """`chance` (at random) or `order` (sorted) for `batch_size`; `length`, `values` or `folds`."""
    bins: int = Field(default=10000, ge=1)
    """By `length`, a batch grows until its padded frames exceed this; by `values`, its numbers."""
    folds: tuple[PositiveInt, ...] = ()
    """By `folds`, a batch's size is divided by one more for each time these fit in its lengths."""
    chunk_frames: tuple[PositiveInt, ...] = ()
    """If any, each example of a stream is cut into chunks of one of these lengths."""
    chunk_shift: float = Field(default=0.5, gt=0)
    """The shift between those chunks' starts, as a share of their length."""


def grouped(
    shapes: Array, settings: Batching, size: int, rng: np.random.Generator
) -> list[list[int]]:
    """Batches of indices, from the lengths and widths in ``shapes``: (examples, streams, 2).

    Only examples of equal shape change places at random, so there are always as many batches.
    """
    order = rng.permutation(len(shapes))
    lengths = shapes[:, :, 0]
    weights = (lengths if settings.by == "length" else shapes.prod(2)).sum(1)
    if settings.by != "chance":
        order = order[np.lexsort((weights[order], *lengths[order].T[::-1]))]
    batches: list[list[int]] = [[]]
    for index in order.tolist():
        batch = batches[-1]
        batch.append(index)
        if settings.by in ("length", "values"):
            full = len(batch) * weights[index] > settings.bins
        else:
            folds = settings.folds if settings.by == "folds" else ()
            times = max(
                (n // fold for n, fold in zip(lengths[batch[0]], folds, strict=False)), default=0
            )
            full = len(batch) >= size // (1 + times)
        if full:
            batches.append([])
    batches = [batch for batch in batches if batch]
    return [batches[index] for index in rng.permutation(len(batches))]
