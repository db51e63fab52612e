"""The copy of a network that workers score with, whose weights travel as plain arrays."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.batcher import ROW_MULTIPLE, Batcher, Rows
from hubbub.asr.models.network import Network
from hubbub.base.arrays import Array, offsets_of
from hubbub.training.compute import Compute
from hubbub.training.flat import FlatParameters

_BLOCK = 512  # output frames at a time, so that the work stays in the cache


@dataclass(frozen=True)
class Scorer:
    skeleton: Network
    """On the CPU, with only its frozen weights."""
    batcher: Batcher
    log_priors: Array
    weights: list[Array]
    """As ``FlatParameters`` orders them. Matrices are in the skeleton's precision."""

    @classmethod
    def of(cls, network: Network, batcher: Batcher, log_priors: Array, compute: Compute) -> Self:
        """A scorer with the network's weights as they are now. ``compute`` is the workers'."""
        skeleton = copy.deepcopy(network).use(compute).eval()
        for tensor in FlatParameters(skeleton).tensors():
            tensor.data, tensor.grad = torch.zeros(0), None
        return cls(skeleton, batcher, log_priors, []).following(network)

    def snapshot(self, network: Network) -> Callable[[], list[Array]]:
        """Begin to copy its weights. Another thread can collect them, so none waits for a GPU."""
        low = self.compute.dtype
        copies = [
            network.compute.copy_out(tensor, low if tensor.ndim > 1 else torch.float32)
            for tensor in FlatParameters(network).tensors()
        ]
        return lambda: [collect() for collect in copies]

    def following(self, network: Network) -> Self:
        return replace(self, weights=self.snapshot(network)())

    @property
    def compute(self) -> Compute:
        return self.skeleton.compute

    @property
    def head(self) -> tuple[Array, Array]:
        """The output layer, with the log priors taken off its bias."""
        head = self._network().head
        assert head
        weight, bias = (self.compute.array(tensor.detach()) for tensor in head)
        return weight, bias - self.log_priors

    @torch.no_grad()
    def hidden(self, rows: Rows) -> Tensor:
        """The last hidden layer, (rows * outputs, units), maybe with some padding after it."""
        network, size, blocks = self._network(), max(_BLOCK // rows.frames.shape[1], 1), []
        all_inputs, all_lengths = self.compute.tensor(rows.inputs), torch.from_numpy(rows.lengths)
        for inputs, lengths in zip(all_inputs.split(size), all_lengths.split(size), strict=True):
            if self.batcher.by_frame and (short := -len(inputs) % ROW_MULTIPLE):
                inputs = torch.cat([inputs, inputs.new_zeros(short, *inputs.shape[1:])])
                lengths = lengths.new_ones(len(inputs))
            blocks.append(network.embeddings(inputs, lengths))
        return torch.cat(blocks)

    @torch.no_grad()
    def scores(self, rows: Rows) -> Array:
        """Log-likelihoods (rows * outputs, pdfs), maybe with some padding after them."""
        if self.skeleton.head is None:
            return self.hidden(rows).float().numpy() - self.log_priors
        weight, bias = map(self.compute.tensor, self.head)
        blocks = self.hidden(rows).split(_BLOCK)
        return torch.cat([self.compute.linear(b, weight, bias) for b in blocks]).float().numpy()

    def scores_of_each(self, utterances: list[Array]) -> list[Array]:
        """Log-likelihoods (output frames, pdfs) of several utterances' features after CMVN."""
        return _of_each(self.batcher, self.scores, utterances)

    def _network(self) -> Network:
        for tensor, array in zip(
            FlatParameters(self.skeleton).tensors(), self.weights, strict=True
        ):
            tensor.data = self.compute.tensor(array)
        return self.skeleton


class DeviceScorer:
    """A copy of the network on the trainer's device, for one too large for workers to score."""

    def __init__(self, network: Network, batcher: Batcher, log_priors: Array) -> None:
        self._network, self.batcher = copy.deepcopy(network).eval(), batcher
        self._log_priors = log_priors

    def snapshot(self, network: Network) -> Callable[[], list[Array]]:
        """The thread that scores calls the result to take these weights. Workers get none."""
        weights = [tensor.detach().clone() for tensor in FlatParameters(network).tensors()]

        def take() -> list[Array]:
            for tensor, new in zip(FlatParameters(self._network).tensors(), weights, strict=True):
                tensor.data = new
            return []

        return take

    def scores_of_each(self, utterances: list[Array]) -> list[Array]:
        return _of_each(self.batcher, self._scores, utterances)

    @torch.no_grad()
    def _scores(self, rows: Rows) -> Array:
        inputs, lengths = self._network.compute.tensor(rows.inputs), torch.from_numpy(rows.lengths)
        return self._network(inputs, lengths).flatten(0, 1).numpy(force=True) - self._log_priors


def _of_each(
    batcher: Batcher, score: Callable[[Rows], Array], utterances: list[Array]
) -> list[Array]:
    bounds = offsets_of(np.array([len(feats) for feats in utterances]))
    ends = batcher.output_bounds(bounds)
    rows, places = batcher.covering(np.concatenate(utterances), bounds, np.arange(ends[-1]))
    return np.split(score(rows)[places], ends[1:-1])
