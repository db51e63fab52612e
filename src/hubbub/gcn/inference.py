"""The whole graph through a network, a layer at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.gcn.network import GraphModule, Network
from hubbub.gcn.residual import ResidualNetwork
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.sweep import Rows, Sweep
from hubbub.gcn.view import View

MEMORY = 512 << 20
"""Bytes of a layer that are held at once, or 64 a node if that is more."""


class Inference:
    """The network's weights may change later."""

    def __init__(self, network: GraphModule, view: View, memory: int = MEMORY) -> None:
        self._network, self._memory, self._view = network, memory, view
        self._adjacency, self._inputs = map(network.resident, (view.adjacency, view.inputs))

    def blocks(self, embeddings: bool = False) -> Iterator[tuple[slice, Array, Array | None]]:
        """Runs of nodes, with their outputs and maybe what the last layer was given."""
        network = self._network
        with Sweep(network, self._view.nodes, self._memory) as sweep:
            with torch.no_grad():
                if isinstance(network, ResidualNetwork):
                    hidden, outputs = self._residual(network, sweep)
                else:
                    assert isinstance(network, Network)
                    hidden, outputs = self._plain(network, sweep)
            for block in sweep.blocks:
                with torch.no_grad():
                    embedded = hidden(block).cpu().numpy() if embeddings and hidden else None
                    found = outputs(block).cpu().numpy()
                yield block, found, embedded

    def _plain(self, network: Network, sweep: Sweep) -> tuple[Rows | None, Rows]:
        def after(layer: int, below: Rows | None) -> Rows:
            weight = network.weights[layer]

            def projected(block: slice) -> Tensor:
                return network.project((below or self._features)(block), weight)

            rows: Rows = projected
            if layer or not self._view.mixed:
                rows = sweep.aggregated(self._adjacency, projected, weight.shape[1])
            return lambda block: network.finish(layer, rows(block))

        hidden, last = None, len(network.weights) - 1
        for layer in range(last):
            hidden = after(layer, hidden)
        return hidden, after(last, hidden)

    def _residual(self, network: ResidualNetwork, sweep: Sweep) -> tuple[Rows | None, Rows]:
        width, labels = network.shape.width, self._view.labels

        def first(block: slice) -> Tensor:
            shown = labels and labels.rows(block.start, block.stop)
            return network.begin(self._features(block), shown)

        def activated(index: int, state: Rows) -> Rows:
            return lambda block: network.activated(index, state(block))

        def advanced(index: int, state: Rows) -> Rows:
            heard = sweep.aggregated(self._adjacency, activated(index, state), width)
            return lambda block: network.advanced(index, state(block), heard(block))

        state: Rows = first
        for index in range(network.shape.blocks):
            state = sweep.kept(state, width)
            state = advanced(index, state)
        hidden = activated(network.shape.blocks, state)
        return hidden, lambda block: network.end(hidden(block))

    def _features(self, block: slice) -> Tensor | Sparse:
        if isinstance(self._inputs, Sparse):
            return self._inputs.rows(block.start, block.stop)
        return self._network.on_device(self._inputs[block])
