"""The peer: the same networks of PyG's layers, in each form that can be its fastest."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional
from torch_geometric.nn import GCNConv, GraphConv
from torch_geometric.utils import k_hop_subgraph

warnings.filterwarnings("ignore", ".*[Ss]parse.*")


@dataclass(frozen=True)
class Form:
    features: str
    """dense, csr or coo."""
    adjacency: str
    """csr or edge_index. Either is normalised beforehand, by SciPy."""
    trimmed: bool = False
    """To the nodes that the labels depend on."""
    mixed: bool = False
    """Whether the features are already AX, computed once over the whole graph as on our side."""

    bf16: bool = False
    """Whether the dense products are in bf16, as ours may be."""

    def __str__(self) -> str:
        name = "AX" if self.mixed else "X"
        return (
            f"{self.features} {name}, {self.adjacency} A"
            + self.trimmed * ", trimmed"
            + self.bf16 * ", bf16"
        )


def normalised(edges):
    looped = (edges + sparse.eye_array(edges.shape[0], dtype="f4", format="csr")).tocsr()
    scale = np.asarray(looped.sum(axis=1)) ** -0.5
    looped.data *= np.repeat(scale, np.diff(looped.indptr)) * scale[looped.indices]
    return looped


def _csr(matrix):
    parts = (torch.from_numpy(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, matrix.shape)


def _coordinates(matrix):
    return torch.from_numpy(np.stack(matrix.tocoo().coords).astype(np.int64))


class Batch:
    """``features`` are an array for the dense form, else SciPy's CSR."""

    def __init__(self, form, adjacency, features, labels, taught, hops):
        if form.trimmed:
            seeds = torch.from_numpy(np.flatnonzero(taught))
            kept = k_hop_subgraph(seeds, hops, _coordinates(adjacency))[0].numpy()
            adjacency, features = adjacency[kept][:, kept], features[kept]
            labels, taught = labels[kept], taught[kept]
        self.form, self.taught = form, torch.from_numpy(np.flatnonzero(taught))
        self.truth = torch.from_numpy(labels[taught])
        if form.adjacency == "csr":
            self.edges = (_csr(adjacency),)
        else:
            self.edges = _coordinates(adjacency).flip(0), torch.from_numpy(adjacency.data)
        self._features = torch.from_numpy(features) if form.features == "dense" else _csr(features)
        if form.features == "coo":
            self._places = _coordinates(features)

    def features(self, dropout):
        if self.form.features == "dense":
            return _dropped(self._features, dropout)
        whole = self._features
        values = _dropped(whole.values(), dropout)
        if self.form.features == "coo":
            return torch.sparse_coo_tensor(self._places, values, whole.shape, is_coalesced=True)
        return torch.sparse_csr_tensor(
            whole.crow_indices(), whole.col_indices(), values, whole.shape
        )


def _dropped(values, share):
    return functional.dropout(values, share) if share else values


class Peer(torch.nn.Module):
    def __init__(self, sizes, dropout, input_dropout, decay, rate=0.01, layer_norm=False):
        super().__init__()
        shapes = list(pairwise(sizes))
        normed = sizes[1:-1] if layer_norm else []  # those layers' biases are their norms'
        self.layers = torch.nn.ModuleList(
            GCNConv(*shape, normalize=False, bias=index >= len(normed))
            for index, shape in enumerate(shapes)
        )
        self.norms = torch.nn.ModuleList(map(torch.nn.LayerNorm, normed))
        self._shares = input_dropout, dropout
        biases = [layer.bias for layer in self.layers if layer.bias is not None]
        groups = [
            {"params": [layer.lin.weight for layer in self.layers], "weight_decay": decay},
            {"params": [*biases, *self.norms.parameters()]},
        ]
        self._optimiser = torch.optim.Adam(groups, rate, fused=True)

    def forward(self, batch):
        at_input, within = self._shares if self.training else (0, 0)
        values = batch.features(at_input)
        for index, layer in enumerate(self.layers[:-1]):
            if batch.form.mixed and not index:
                values = layer.lin(values) if self.norms else layer.lin(values).add_(layer.bias)
            else:
                values = layer(values, *batch.edges)
            values = self.norms[index](values) if self.norms else values
            values = _dropped(values.relu_(), within)
        return self.layers[-1](values, *batch.edges)[batch.taught]

    def copy(self, network):
        for layer, weight in zip(self.layers, network.weights, strict=True):
            layer.lin.weight.data = weight.data.T.contiguous()
        for norm, gain in zip(self.norms, network.gains, strict=True):
            norm.weight.data = gain.data
        owners = [*self.norms, *self.layers[len(self.norms) :]]
        for owner, bias in zip(owners, network.biases, strict=True):
            owner.bias.data = bias.data

    def loss(self, batch):
        logits = self(batch)
        if batch.truth.ndim == 1:
            return functional.cross_entropy(logits, batch.truth, reduction="sum")
        return functional.binary_cross_entropy_with_logits(
            logits, batch.truth.float(), reduction="sum"
        )

    def use_bf16(self):
        """In the linear layers alone, since torch has no sparse product in bf16."""
        for layer in self.modules():
            if type(layer).__name__ == "Linear":
                halved = torch.autocast("cpu", torch.bfloat16)(layer.forward)
                layer.forward = lambda values, halved=halved: halved(values).float()

    def step(self, batch, labels):
        self._optimiser.zero_grad()
        (self.loss(batch) / labels).backward()
        self._optimiser.step()


def restricted(matrix, nodes):
    """A normalised matrix within some nodes, each row keeping its sum."""
    rows = matrix[nodes]
    within = rows[:, nodes]
    factors = rows.sum(axis=1) / np.maximum(within.sum(axis=1), 1e-30)
    within.data *= np.repeat(factors, np.diff(within.indptr))
    return within


class ResidualPeer(Peer):
    """For one direction, and one class a node."""

    def __init__(self, shape, dropout, input_dropout, decay, rate=0.01):
        torch.nn.Module.__init__(self)
        width, self._shares = shape.width, (input_dropout, dropout)
        self.first, self.last = (
            torch.nn.Linear(shape.inputs, width),
            torch.nn.Linear(width, shape.outputs),
        )
        self.labels = torch.nn.Parameter(torch.zeros(shape.labels, width))
        self.layers = torch.nn.ModuleList(
            GraphConv(width, width, bias=False) for _ in range(shape.blocks)
        )
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(width) for _ in range(shape.blocks + 1))
        groups = [
            {"params": [p for p in self.parameters() if p.ndim == 2], "weight_decay": decay},
            {"params": [p for p in self.parameters() if p.ndim == 1]},
        ]
        self._optimiser = torch.optim.Adam(groups, rate, fused=True)

    def copy(self, network):
        weights, biases = [w.data for w in network.weights], [b.data for b in network.biases]
        self.first.weight.data, self.first.bias.data = weights[0].T.contiguous(), biases[0]
        self.last.weight.data = weights[len(self.layers) + 1].T.contiguous()
        self.last.bias.data = biases[-1]
        for layer, weight in zip(self.layers, weights[1:], strict=False):
            own, heard = weight.T.chunk(2, 1)
            layer.lin_root.weight.data, layer.lin_rel.weight.data = (
                own.contiguous(),
                heard.contiguous(),
            )
        for norm, gain, bias in zip(self.norms, network.gains, biases[1:-1], strict=True):
            norm.weight.data, norm.bias.data = gain.data, bias

    def forward(self, batch):
        at_input, within = self._shares if self.training else (0, 0)
        state = self.first(batch.features(at_input))
        if len(self.labels) and self.training:
            self._shown = torch.rand(len(batch.taught)) < 0.5
            said = 2 * (self.labels[batch.truth[self._shown]] + self.labels[-1])
            state = state.index_add(0, batch.taught[self._shown], said)
        for layer, norm in zip(self.layers, self.norms, strict=False):
            state = state + layer(_dropped(norm(state).relu_(), within), *batch.edges)
        return self.last(_dropped(self.norms[-1](state[batch.taught]).relu_(), within))

    def loss(self, batch):
        losses = functional.cross_entropy(self(batch), batch.truth, reduction="none")
        return losses @ torch.where(self._shown, 0.05, 2.0) if len(self.labels) else losses.sum()
