"""Shuffled minibatches for cross-entropy, from a corpus that need not fit in memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from hubbub.asr.data.device_distortion import DeviceDistorter
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.examples import Example, total_frames
from hubbub.asr.models.batcher import Batcher
from hubbub.asr.models.device_transform import splicing_on
from hubbub.base.arrays import Array, offsets_of
from hubbub.training.compute import Compute

_POOL_FRAMES = 500_000
_ITEM_FRAMES = 32_768  # enough utterances to mix
_FEWEST_ITEMS = 4  # a replica and an epoch, so that a quick replica can take more than a slow one


@dataclass(frozen=True)
class Minibatch:
    inputs: Array
    """For a GPU, a tensor that is there already, as ``targets`` may be."""
    lengths: Array
    targets: Array
    """The pdf of each output frame, (rows * outputs), or -1 for padding."""


@dataclass(frozen=True)
class Pool:
    """Utterances, laid end to end, whose rows are shuffled together."""

    examples: list[Example]
    rows: range
    """The first output frame of each, or else the numbers of whole utterances."""


@dataclass(frozen=True)
class Shuffler:
    """Chunks run on from one utterance into the next, as a stream does, so none is padded."""

    batcher: Batcher
    distort: Distorter
    size: int
    """Rows in a minibatch."""
    distortions: int = 1
    """Times an epoch that an utterance is distorted. Each gives every so-manieth of its rows."""
    on_device: DeviceDistorter | None = None

    def large_pools(self, examples: list[Example], rng: np.random.Generator) -> list[Pool]:
        """An epoch for one process: random utterances, as many as may be in memory."""
        count = math.ceil(total_frames(examples) / _POOL_FRAMES)
        parts = np.array_split(rng.permutation(len(examples)), count)
        pools = ([examples[index] for index in indices] for indices in parts)
        return self._split([Pool(own, range(0, self._bounds(own)[-1], self._row)) for own in pools])

    def small_pools(
        self, examples: list[Example], replicas: int, rng: np.random.Generator
    ) -> list[Pool]:
        """An epoch as work items for replicas. Nearly all hold whole minibatches."""
        examples = [examples[index] for index in rng.permutation(len(examples))]
        bounds, pools = self._bounds(examples), []
        share = bounds[-1] // (_FEWEST_ITEMS * replicas * self._row)
        wanted = min(self.batcher.rows_in(_ITEM_FRAMES), share)
        size = max(wanted // self.size, 1) * self.size * self._row * self.distortions
        for start in range(0, bounds[-1], size):
            first, end = np.searchsorted(bounds, start, "right") - 1, min(start + size, bounds[-1])
            chosen = examples[first : np.searchsorted(bounds, end)]
            pools.append(Pool(chosen, range(start - bounds[first], end - bounds[first], self._row)))
        return self._split(pools)

    def on(self, compute: Compute) -> Self:
        """On a GPU, each pool's features go up as they are, to be distorted and spliced there."""
        if compute.device == "cpu":
            return self
        assert self.batcher.transform
        device = DeviceDistorter(self.distort, self.batcher.transform.global_mean, compute)
        return replace(self, batcher=splicing_on(compute, self.batcher), on_device=device)

    def minibatches(
        self,
        pool: Pool,
        utterances: Iterable[tuple[Array, Array]],
        rng: np.random.Generator,
        skipped: int = 0,
    ) -> Iterator[Minibatch]:
        """Distort and shuffle a pool, given each utterance's features and pdfs by output frame.

        That is done at once. Each minibatch is spliced when it is asked for.
        """
        batcher, step = self.batcher, self.batcher.subsampling
        bounds = offsets_of(np.array([-(-e.frames // step) * step for e in pool.examples]))
        feats: Any
        if self.on_device:
            feats, labels = self.on_device(list(utterances), rng)
        else:
            feats, labels = self._distorted(utterances, bounds, rng)
        targets = np.concatenate([*labels, [-1]], dtype=np.int64)
        order = rng.permutation(np.arange(pool.rows.start, pool.rows.stop, pool.rows.step))
        if batcher.context is None:
            order = batcher.starts(bounds)[order]
        elif not batcher.by_frame:
            bounds = bounds[[0, -1]]
        elif self.on_device:  # at once, since an upload takes the host as long as a step's launch
            sent: Any = map(self.on_device.compute.tensor, (bounds, order, targets))
            bounds, order, targets = sent

        def minibatch(start: int) -> Minibatch:
            rows = batcher.rows(feats, bounds, order[start : start + self.size])
            return Minibatch(rows.inputs, rows.lengths, targets[rows.frames.ravel()])

        return map(minibatch, range(skipped * self.size, len(order), self.size))

    def _distorted(
        self, utterances: Iterable[tuple[Array, Array]], bounds: Array, rng: np.random.Generator
    ) -> tuple[Array, list[Array]]:
        transform = self.batcher.transform
        assert transform
        feats, labels = np.empty((bounds[-1], transform.width), np.float32), []
        for (own, pdfs), (start, end) in zip(utterances, pairwise(bounds), strict=True):
            distorted, moved = self.distort(own, pdfs, rng)
            feats[start : start + len(own)] = transform.cmvn(distorted)
            feats[start + len(own) : end] = feats[start + len(own) - 1]
            labels.append(moved)
        return feats, labels

    def _split(self, pools: list[Pool]) -> list[Pool]:
        """Neighbouring frames teach much the same, unless they are distorted differently."""
        count = self.distortions
        parts = (Pool(own.examples, own.rows[n::count]) for n in range(count) for own in pools)
        return [part for part in parts if part.rows]

    @property
    def _row(self) -> int:
        return 1 if self.batcher.context is None else self.batcher.chunk

    def _bounds(self, examples: list[Example]) -> Array:
        """Where each starts, in the unit of ``Pool.rows``."""
        if self.batcher.context is None:
            return np.arange(len(examples) + 1)
        return self.batcher.output_bounds(offsets_of(np.array([e.frames for e in examples])))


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
