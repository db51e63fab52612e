"""The copy of a network that workers score with, whose weights travel as plain arrays."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.models.batcher import ROW_MULTIPLE, Batcher, Rows
from hubbub.asr.models.device_transform import splicing_on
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
        joined = self.joined_scores(utterances)
        return [own.numpy() for own in joined.split(_outputs(self.batcher, utterances))]

    def joined_scores(self, utterances: list[Array]) -> Tensor:
        """The same end to end."""
        rows, places = _covering(self.batcher, utterances)
        return torch.from_numpy(self.scores(rows)[places])

    def _network(self) -> Network:
        for tensor, array in zip(
            FlatParameters(self.skeleton).tensors(), self.weights, strict=True
        ):
            tensor.data = self.compute.tensor(array)
        return self.skeleton


class DeviceScorer:
    """A copy of the network on the trainer's device, which scores in the workers' place."""

    def __init__(self, network: Network, batcher: Batcher, log_priors: Array) -> None:
        self._network, self.batcher = copy.deepcopy(network).eval(), batcher
        self.compute = network.compute
        self._log_priors = self.compute.tensor(log_priors)
        self._splicer = splicing_on(self.compute, batcher)

    def snapshot(self, network: Network) -> Callable[[], list[Array]]:
        """The thread that scores calls the result to take these weights. Workers get none."""
        weights = [tensor.detach().clone() for tensor in FlatParameters(network).tensors()]

        def take() -> list[Array]:
            for tensor, new in zip(FlatParameters(self._network).tensors(), weights, strict=True):
                tensor.data = new
            return []

        return take

    def scores_of_each(
        self, utterances: list[Array], pdfs: list[Array] | None = None
    ) -> list[Array]:
        """With each utterance's ``pdfs``, only those columns leave the device."""
        joined = self.joined_scores(utterances)
        found = list(joined.split(_outputs(self.batcher, utterances)))
        if pdfs:
            found = [own[:, self.compute.tensor(n)] for own, n in zip(found, pdfs, strict=True)]
        copies = [self.compute.copy_out(own, torch.float32) for own in found]
        return [collect() for collect in copies]

    @torch.no_grad()
    def joined_scores(self, utterances: list[Array]) -> Tensor:
        """The same end to end, and still on the device."""
        (rows, places), tensor = _covering(self._splicer, utterances), self.compute.tensor
        logits = self._network(tensor(rows.inputs), torch.from_numpy(rows.lengths)).flatten(0, 1)
        return logits[places if isinstance(places, slice) else tensor(places)] - self._log_priors


def _outputs(batcher: Batcher, utterances: list[Array]) -> list[int]:
    return [-(-len(own) // batcher.subsampling) for own in utterances]


def _covering(batcher: Batcher, utterances: list[Array]) -> tuple[Rows, Array | slice]:
    """Their rows, and the place of each output frame's scores among the outputs."""
    feats, bounds = np.concatenate(utterances), offsets_of(np.array(list(map(len, utterances))))
    return batcher.covering(feats, bounds, np.arange(batcher.output_bounds(bounds)[-1]))
