"""The peer: the same network of PyG's ``GCNConv``, in each form that can be its fastest."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional
from torch_geometric.nn import GCNConv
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

    def __str__(self) -> str:
        name = "AX" if self.mixed else "X"
        return f"{self.features} {name}, {self.adjacency} A" + self.trimmed * ", trimmed"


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
            self.edges = _coordinates(adjacency), torch.from_numpy(adjacency.data)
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
        return self.layers[-1](values, *batch.edges)

    def loss(self, batch):
        logits = self(batch)[batch.taught]
        if batch.truth.ndim == 1:
            return functional.cross_entropy(logits, batch.truth, reduction="sum")
        return functional.binary_cross_entropy_with_logits(
            logits, batch.truth.float(), reduction="sum"
        )

    def step(self, batch, labels):
        self._optimiser.zero_grad()
        (self.loss(batch) / labels).backward()
        self._optimiser.step()
