"""Rows with their occupancies, and the loss on them: all that the SGD thread sees of a lattice."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.batcher import ROW_MULTIPLE
from hubbub.asr.models.network import Network
from hubbub.asr.sequence.outputs import weighted_logits
from hubbub.asr.settings import Sequence
from hubbub.base.arrays import Array, gather_runs, offsets_of


@dataclass(frozen=True)
class FrameBatch:
    """Output frame ``i``, counted through the rows, has the cells ``offsets[i]:offsets[i + 1]``."""

    inputs: Array
    lengths: Array
    targets: Array
    """The reference pdfs (rows, outputs), or -1 for padding and frames without cells."""
    offsets: Array
    labels: Array
    """Each cell's pdf."""
    occupancies: Array
    """Each cell's derivative of the objective by its scaled log-likelihood."""

    def thinned(self, threshold: float, rng: np.random.Generator) -> tuple[Self, Array]:
        """The batch rescaled, and the rows worth learning from. The expected gradient is the same.

        A row whose gradient is a share of ``threshold`` is kept with that probability. Neighbours
        have much the same gradient, so one draw spaces the survivors evenly, for the least noise.
        """
        if not threshold:
            return self, np.arange(len(self.targets))
        by_row = self.offsets[:: self.targets.shape[1]]
        sizes = np.add.reduceat(np.abs(np.append(self.occupancies, 0.0)), by_row[:-1])
        prob = np.fmin(sizes / threshold, 1)  # NaN is kept, and reaches the guard
        kept = np.flatnonzero(np.diff(np.floor(rng.random() + np.cumsum(prob)), prepend=0))
        scale = np.zeros(len(prob), np.float32)
        scale[kept] = 1 / prob[kept]
        return replace(self, occupancies=self.occupancies * np.repeat(scale, np.diff(by_row))), kept

    def minibatches(self, rows: Array, most: int) -> list[Self]:
        """These rows, in order, in about equal batches, as each has the same weight in Adam."""
        if not len(rows):
            return []
        multiple = ROW_MULTIPLE if self.targets.shape[1] == 1 else 1
        even = math.ceil(len(rows) / math.ceil(len(rows) / most))
        size = min(even + -even % multiple, most)
        return [self._padded(rows[at : at + size], multiple) for at in range(0, len(rows), size)]

    def loss(self, network: Network, settings: Sequence) -> Tensor:
        """A value whose gradient is the criterion's, negated and over the acoustic scale."""
        tensor, lengths = network.compute.tensor, torch.from_numpy(self.lengths)
        inputs, labels, occupancies = map(tensor, (self.inputs, self.labels, self.occupancies))
        # Smoothing needs the whole softmax.
        if settings.sparse_outputs and not settings.smoothing and (head := network.head):
            hidden = network.embeddings(inputs, lengths)
            return -weighted_logits(hidden, *head, tensor(self.offsets), labels, occupancies)
        logits = network(inputs, lengths).flatten(0, 1)
        frames = tensor(np.repeat(np.arange(len(logits)), np.diff(self.offsets)))
        loss = -logits[frames, labels].dot(occupancies)
        if settings.smoothing:
            loss = loss + settings.smoothing * torch.nn.functional.cross_entropy(
                logits, tensor(self.targets.ravel()), ignore_index=-1, reduction="sum"
            )
        return loss

    def _padded(self, rows: Array, multiple: int) -> Self:
        width, targets = self.targets.shape[1], self.targets[rows]
        offsets, cells = gather_runs(
            self.offsets, (rows[:, None] * width + np.arange(width)).ravel()
        )
        if short := -len(rows) % multiple:
            offsets, rows = (np.append(a, np.full(short, a[-1])) for a in (offsets, rows))
            targets = np.append(targets, np.full((short, 1), -1), axis=0)
        labels, values = self.labels[cells].astype(np.int64), self.occupancies[cells]
        return type(self)(self.inputs[rows], self.lengths[rows], targets, offsets, labels, values)


def remixed(batches: list[FrameBatch], size: int, rng: np.random.Generator) -> list[FrameBatch]:
    """The same rows, shuffled together into minibatches of ``size``."""
    if not batches:
        return []

    def joined(arrays: list[Array], padding: int = 0) -> Array:
        """Whole utterances differ in length from one batch to the next."""
        shape = (sum(map(len, arrays)), max(a.shape[1] for a in arrays), *arrays[0].shape[2:])
        whole, at = np.full(shape, padding, arrays[0].dtype), 0
        for array in arrays:
            whole[at : (at := at + len(array)), : array.shape[1]] = array
        return whole

    together = FrameBatch(
        joined([each.inputs for each in batches]),
        np.concatenate([each.lengths for each in batches]),
        joined([each.targets for each in batches], -1),
        offsets_of(joined([np.diff(b.offsets).reshape(b.targets.shape) for b in batches]).ravel()),
        np.concatenate([each.labels for each in batches]),
        np.concatenate([each.occupancies for each in batches]),
    )
    real = np.flatnonzero((together.targets >= 0).any(axis=1))
    return together.minibatches(rng.permutation(real), size)
