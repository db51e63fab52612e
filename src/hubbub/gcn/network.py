"""The graph convolutional network of Kipf and Welling, with Cluster-GCN's additions."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.gcn.dropout import layer_seed
from hubbub.gcn.operations import Resident, operations_for
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import Subgraph
from hubbub.training.compute import Compute


class GraphModule(torch.nn.Module):
    """What the networks share. The last of ``biases`` is the outputs'."""

    def __init__(
        self,
        shapes: Iterable[tuple[int, int]],
        biases: Iterable[int],
        gains: Iterable[int],
        seed: int,
        device: str,
    ) -> None:
        super().__init__()
        rng = np.random.default_rng(seed)
        self.weights = torch.nn.ParameterList(_glorot(*shape, rng) for shape in shapes)
        self.biases = torch.nn.ParameterList(map(torch.zeros, biases))
        self.gains = torch.nn.ParameterList(map(torch.ones, gains))
        self.to(device)
        self.compute, self.operations = Compute(device), operations_for(device)

    def on_device(self, array: Array | Tensor) -> Tensor:
        return self.compute.tensor(array)

    def resident(self, matrix: Any) -> Any:
        """A dense or sparse matrix that is used often: on a GPU, if that has room, else itself."""
        if isinstance(matrix, Sparse):
            room = self.compute.has_room(12 * len(matrix.values))
            return Resident.uploaded(matrix, self.compute) if room else matrix
        return self.on_device(matrix) if self.compute.has_room(matrix.nbytes) else matrix

    def project(self, values: Tensor | Sparse, weight: Tensor) -> Tensor:
        if isinstance(values, Sparse):
            return self.operations.sparse_product(values, weight)
        return self.operations.dense_product(values, weight)


class Network(GraphModule):
    """Each layer is ``Â H W``. All but the last go on to layer norm, bias, ReLU and dropout."""

    def __init__(self, sizes: Sequence[int], layer_norm: bool, seed: int, device: str) -> None:
        super().__init__(
            pairwise(sizes), sizes[1:], sizes[1:-1] if layer_norm else (), seed, device
        )
        # Looking into a ParameterList takes as long as a small graph's product.
        gains = [*self.gains, *[None] * (len(self.weights) - len(self.gains))]
        self._layers = list(zip(self.weights, self.biases, gains, strict=True))

    def forward(
        self,
        inputs: Array | Tensor | Sparse,
        subgraph: Subgraph,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> Tensor:
        """The targets' logits. With a hop fewer than layers, the inputs are already ``Â X``."""
        values = inputs if isinstance(inputs, Sparse) else self.on_device(inputs)
        for layer, (weight, _, _) in enumerate(self._layers):
            hop = len(self._layers) - 1 - layer
            adjacency = subgraph.adjacency.rows(0, subgraph.within[hop])
            if hop == len(subgraph.within) - 1:
                values = self.project(values, weight)
            elif isinstance(values, Sparse) or weight.shape[1] < weight.shape[0]:
                values = self.operations.sparse_product(adjacency, self.project(values, weight))
            else:  # aggregating first is narrower, or leaves fewer rows to project
                values = self.project(self.operations.sparse_product(adjacency, values), weight)
            values = self.finish(layer, values, dropout, layer_seed(seed, layer))
        assert isinstance(values, Tensor)
        return values

    def finish(self, layer: int, values: Tensor, dropout: float = 0.0, seed: int = 0) -> Tensor:
        """What follows a layer's ``Â H W``, which may be overwritten."""
        _, bias, gain = self._layers[layer]
        if layer == len(self._layers) - 1:
            return values + bias
        if gain is not None:
            return self.operations.normalise(values, gain, bias, dropout, seed)
        return self.operations.activate(values, bias, dropout, seed)


def _glorot(inputs: int, outputs: int, rng: np.random.Generator) -> Tensor:
    reach = math.sqrt(6 / (inputs + outputs))
    return torch.from_numpy((2 * rng.random((inputs, outputs), np.float32) - 1) * reach)
