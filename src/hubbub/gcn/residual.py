"""A network that keeps each node's own state apart from what its neighbours say."""

from dataclasses import dataclass

from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.gcn.dropout import layer_seed
from hubbub.gcn.network import GraphModule
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import Subgraph


@dataclass(frozen=True)
class Shape:
    inputs: int
    labels: int
    """Columns of labels among the inputs, if any."""
    width: int
    blocks: int
    ways: int
    """As the stencil's."""
    own: bool
    """Whether a block keeps a node's own state, or has only what its neighbours say."""
    outputs: int
    layer_norm: bool


class ResidualNetwork(GraphModule):
    """``H`` begins as a projection of the inputs, and each block adds ``[Z, A₁Z, A₂Z] W`` to it.

    ``Z`` is ``H`` after layer norm, ReLU and dropout. The outputs are a projection of the last.
    """

    def __init__(self, shape: Shape, seed: int, device: str) -> None:
        width, states = shape.width, (shape.blocks + 1) * [shape.width]
        shapes = [(shape.inputs, width), *shape.blocks * [(shape.ways * width, width)]]
        shapes += [(width, shape.outputs), *bool(shape.labels) * [(shape.labels, width)]]
        gains = states if shape.layer_norm else []
        super().__init__(shapes, [width, *states, shape.outputs], gains, seed, device)
        self.shape = shape
        for weight in self.weights[1 : shape.blocks + 1]:  # so that depth does not drown the inputs
            weight.data *= shape.blocks**-0.5
        # Looking into a ParameterList takes as long as a small graph's product.
        self._weights, self._biases, self._gains = map(
            list, (self.weights, self.biases, self.gains)
        )

    def forward(
        self,
        inputs: Array | Tensor | Sparse,
        labels: Sparse | None,
        subgraph: Subgraph,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> Tensor:
        """The targets' outputs. The subgraph is of a stencil, with a hop for each block."""
        state, blocks = self.begin(inputs, labels), self.shape.blocks
        for block in range(blocks):
            count = int(subgraph.within[blocks - 1 - block])
            rows = subgraph.adjacency.rows(0, count * self.shape.ways)
            active = self.activated(block, state, dropout, layer_seed(seed, block))
            gathered = self.operations.sparse_product(rows, active)
            state = self.advanced(block, state if count == len(state) else state[:count], gathered)
        return self.end(self.activated(blocks, state, dropout, layer_seed(seed, blocks)))

    def begin(self, inputs: Array | Tensor | Sparse, labels: Sparse | None) -> Tensor:
        values = inputs if isinstance(inputs, Sparse) else self.on_device(inputs)
        state = self.project(values, self._weights[0]).add_(self._biases[0])
        return state if labels is None else state.add_(self.project(labels, self._weights[-1]))

    def activated(self, block: int, state: Tensor, dropout: float = 0.0, seed: int = 0) -> Tensor:
        bias = self._biases[block + 1]
        if self._gains:
            return self.operations.normalise(state, self._gains[block], bias, dropout, seed)
        return self.operations.activate(state.clone(), bias, dropout, seed)

    def advanced(self, block: int, state: Tensor, gathered: Tensor) -> Tensor:
        heard = self.project(gathered.reshape(len(state), -1), self._weights[block + 1])
        return heard.add_(state) if self.shape.own else heard

    def end(self, active: Tensor) -> Tensor:
        return self.project(active, self._weights[self.shape.blocks + 1]) + self._biases[-1]
