"""Shuffled minibatches for cross-entropy, from a corpus that need not fit in memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, total_frames
from hubbub.asr.models.batcher import Batcher
from hubbub.base.arrays import Array, offsets_of

_POOL_FRAMES = 500_000
_ITEM_FRAMES = 32_768  # enough utterances to mix
_FEWEST_ITEMS = 4  # a replica and an epoch, so that a quick replica can take more than a slow one


@dataclass(frozen=True)
class Minibatch:
    inputs: Array
    lengths: Array
    targets: Array
    """The pdf of each output frame, (rows * outputs), or -1 for padding."""


@dataclass(frozen=True)
class Pool:
    """Utterances whose rows are shuffled together: those at ``rows``, laid end to end."""

    examples: list[Example]
    rows: range


@dataclass(frozen=True)
class Shuffler:
    batcher: Batcher
    distort: Distorter
    size: int
    """Rows in a minibatch."""

    def large_pools(self, examples: list[Example], rng: np.random.Generator) -> list[Pool]:
        """An epoch for one process: random utterances, as many as may be in memory."""
        count = math.ceil(total_frames(examples) / _POOL_FRAMES)
        parts = np.array_split(rng.permutation(len(examples)), count)
        pools = ([examples[index] for index in indices] for indices in parts)
        return [Pool(pool, range(self._bounds(pool)[-1])) for pool in pools]

    def small_pools(
        self, examples: list[Example], replicas: int, rng: np.random.Generator
    ) -> list[Pool]:
        """An epoch as work items for replicas. All but the last hold whole minibatches."""
        examples = [examples[index] for index in rng.permutation(len(examples))]
        bounds, pools = self._bounds(examples), []
        wanted = min(self.batcher.rows_in(_ITEM_FRAMES), bounds[-1] // (_FEWEST_ITEMS * replicas))
        size = max(wanted // self.size, 1) * self.size
        for start in range(0, bounds[-1], size):
            first, end = np.searchsorted(bounds, start, "right") - 1, min(start + size, bounds[-1])
            chosen = examples[first : np.searchsorted(bounds, end)]
            pools.append(Pool(chosen, range(start - bounds[first], end - bounds[first])))
        return pools

    def minibatches(
        self,
        pool: Pool,
        utterances: Iterable[tuple[Array, Array]],
        rng: np.random.Generator,
        skipped: int = 0,
    ) -> Iterator[Minibatch]:
        """Distort and shuffle a pool, given each utterance's features and pdfs by output frame."""
        batcher, bounds = self.batcher, offsets_of(np.array([e.frames for e in pool.examples]))
        assert batcher.transform
        feats, labels = np.empty((bounds[-1], batcher.transform.width), np.float32), []
        for (own, pdfs), start in zip(utterances, bounds[:-1], strict=True):
            distorted, moved = self.distort(own, pdfs, rng)
            feats[start : start + len(own)] = batcher.transform.cmvn(distorted)
            labels.append(moved)
        targets = np.concatenate([*labels, [-1]], dtype=np.int64)
        order = rng.permutation(batcher.starts(bounds)[pool.rows.start : pool.rows.stop])
        for start in range(skipped * self.size, len(order), self.size):
            rows = batcher.rows(feats, bounds, order[start : start + self.size])
            yield Minibatch(rows.inputs, rows.lengths, targets[rows.frames.ravel()])

    def _bounds(self, examples: list[Example]) -> Array:
        return offsets_of(np.array([self.batcher.rows_of(e.frames) for e in examples]))


def of_like_length(
    examples: list[Example], frames: int, rng: np.random.Generator
) -> list[list[Example]]:
    """Shuffled batches of whole utterances, of about so many frames with their padding."""
    lengths = np.array([e.frames for e in examples]) * rng.uniform(0.93, 1.07, len(examples))
    parts: list[list[Example]] = []
    for example in (examples[index] for index in np.argsort(lengths)):
        if not parts or (len(parts[-1]) + 1) * example.frames > frames:
            parts.append([])
        parts[-1].append(example)
    return [parts[index] for index in rng.permutation(len(parts))]
