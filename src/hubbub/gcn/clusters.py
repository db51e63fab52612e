"""Cluster-GCN as a job for the training core: an item is some parts, and gives one batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from hubbub.base.arrays import Array, gather_runs, offsets_of
from hubbub.gcn.dropout import rows_of
from hubbub.gcn.network import GraphModule, Network
from hubbub.gcn.objective import Objective, losses
from hubbub.gcn.operations import HalfOperations, Resident
from hubbub.gcn.residual import ResidualNetwork, Shape
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.stencil import Stencil, StencilCutter
from hubbub.gcn.subgraph import Subgraph, SubgraphBuilder
from hubbub.training.adam import CompiledAdam
from hubbub.training.compute import Compute
from hubbub.training.devices import allow_tf32, gpus
from hubbub.training.job import ReplicaSpec
from hubbub.training.step import Stepper

WIDE = 128
"""Units, from which the dense products are most of the work."""

_SHOWN = 0.5  # of the labels, as inputs in a step
_ECHO = 0.05  # their weight in the loss, so that the outputs of labelled nodes make sense too
_BLIND = 0.15  # of the steps show none, as a new graph may have none


@dataclass(frozen=True)
class Batch:
    subgraph: Subgraph
    truth: Tensor
    weights: Array
    inputs: Tensor | Resident | None = None
    """On a GPU, the nodes' features before dropout."""


@dataclass
class ClusterJob:
    edges: Sparse | Stencil
    """The first for a plain network, and the second for a residual one."""
    inputs: Array | Sparse
    width: int
    labels: Sparse | None
    """The training labels as inputs."""
    objective: Objective
    train_mask: Array
    part_of: Array
    settings: TrainSettings

    def __post_init__(self) -> None:
        clusters, network = self.settings.clusters, self.settings.network
        self._members = np.argsort(self.part_of, kind="stable").astype(np.int32)
        self._bounds = offsets_of(np.bincount(self.part_of, minlength=clusters.parts))
        # Dividing by a batch's own count would weigh a label by how few others it comes with.
        self._usual_labels = np.count_nonzero(self.train_mask) / clusters.batches
        unheard = self.settings.adjacency.precompute or network.kind == "features"
        self._hops = network.layers - unheard

    def plan(self, first: int = 0) -> Iterator[list[Array]]:
        """Each epoch's items: all the parts, shuffled and dealt out."""
        for epoch in range(first, self.settings.training.epochs):
            parts = np.random.default_rng([self.settings.seed, epoch]).permutation(
                self.settings.clusters.parts
            )
            yield np.array_split(parts, self.settings.clusters.batches)

    def network(self, device: str) -> GraphModule:
        sizes, objective, seed = self.settings.network, self.objective, self.settings.seed
        network: GraphModule
        if isinstance(self.edges, Stencil):
            labels = 0 if self.labels is None else objective.outputs + 1
            middle = sizes.width, self._hops, self.edges.ways, sizes.kind != "neighbours"
            shape = Shape(self.width, labels, *middle, objective.outputs, sizes.layer_norm)
            network = ResidualNetwork(shape, seed, device)
        else:
            widths = [self.width, *(sizes.layers - 1) * [sizes.width], objective.outputs]
            network = Network(widths, sizes.layer_norm, seed, device)
        if objective.truth.ndim == 2:
            # Else the first hundreds of steps only learn that labels are rare.
            network.biases[-1].data.copy_(torch.from_numpy(objective.shares).logit())
        return network

    def start(self, spec: ReplicaSpec) -> Stepper:
        self._network = network = self.network(spec.device)
        self._cutter: StencilCutter | SubgraphBuilder
        if isinstance(self.edges, Stencil):
            self._cutter = StencilCutter(self.edges)
        else:
            self._cutter = SubgraphBuilder(self.edges, self.settings.adjacency)
        self.rng = np.random.default_rng(spec.seed)
        self._whole: list[Batch] = []
        groups: list[dict[str, Any]] = [
            {"params": list(network.weights), "weight_decay": self.settings.training.weight_decay},
            {"params": [*network.biases, *network.gains]},
        ]
        rate = self.settings.training.rate
        # Each of N replicas sees every Nth batch, so Adam must forget in fewer of its own steps.
        betas = max(0.9**spec.replicas, 0.5), 0.999**spec.replicas
        if spec.device == "cpu":
            precision, wide = self.settings.precision, self.settings.network.width >= WIDE
            if (wide or precision != "auto") and Compute.choose("cpu", precision).bf16:
                network.operations = HalfOperations()
            return Stepper(network, CompiledAdam(groups, rate, betas))
        gpus().manual_seed_all(spec.seed)  # there the dropout is torch's
        allow_tf32(spec.device)
        dense = not isinstance(self.inputs, Sparse)
        self._kept = network.resident(self.inputs) if dense else self.inputs
        return Stepper(network, torch.optim.Adam(groups, rate, betas, fused=True))

    def batches(self, data: Array) -> list[Batch]:
        """None if the parts hold no label."""
        if self._whole:
            return self._whole
        nodes = self._members[gather_runs(self._bounds, data)[1]]
        if not len(targets := nodes[self.train_mask[nodes]]):
            return []
        truth = self._network.on_device(self.objective.truth[targets])
        weights = self.objective.label_weights(targets) / np.float32(self._usual_labels)
        batch = Batch(self._cutter.cut(nodes, targets, self._hops), truth, weights)
        batches = [batch if truth.is_cpu else self._uploaded(batch)]
        if self.settings.clusters.batches == 1:
            self._whole = batches
        return batches

    def loss(self, batch: Batch) -> Tensor:
        sizes, seeds = self.settings.network, self.rng.integers(2**32, size=2).tolist()
        inputs: Any = batch.inputs
        if inputs is None:
            inputs = rows_of(self.inputs, batch.subgraph.nodes, sizes.input_dropout, seeds[0])
        elif isinstance(inputs, Resident):
            inputs = inputs.with_values(dropout(cast(Tensor, inputs.values), sizes.input_dropout))
        else:
            inputs = dropout(inputs, sizes.input_dropout)
        given, weights = [inputs], batch.weights
        if isinstance(self.edges, Stencil):
            labels, weights = self._masked(batch)
            given.append(labels)
        outputs = self._network(*given, batch.subgraph, sizes.dropout, seeds[1])
        return losses(outputs, batch.truth) @ self._network.on_device(weights)

    def _masked(self, batch: Batch) -> tuple[Sparse | None, Array]:
        """Some labels to show, and weights by which the network learns the others from them."""
        if self.labels is None:
            return None, batch.weights
        share = 0.0 if self.rng.random() < _BLIND else _SHOWN
        shown = self.rng.random(len(batch.subgraph.nodes)) < share
        rows = cast(Sparse, rows_of(self.labels, batch.subgraph.nodes, 0.0, 0))
        # As in dropout, so that all labels together are as loud in the end.
        rows.values[:] *= np.repeat(shown / _SHOWN, np.diff(rows.starts))
        factors = np.where(shown[: len(batch.weights)], _ECHO, 1 / (1 - share))
        return rows, batch.weights * factors.astype("f4")

    def _uploaded(self, batch: Batch) -> Batch:
        """A batch goes up once for all its layers, and for all epochs if it is the only one."""
        compute, nodes = self._network.compute, batch.subgraph.nodes
        inputs: Tensor | Resident
        if isinstance(self._kept, Tensor):
            inputs = self._kept[compute.tensor(nodes)]
        elif isinstance(rows := rows_of(self._kept, nodes, 0.0, 0), Sparse):
            inputs = Resident.uploaded(rows, compute)
        else:
            inputs = compute.tensor(rows)
        adjacency = Resident.uploaded(batch.subgraph.adjacency, compute)
        return replace(batch, subgraph=replace(batch.subgraph, adjacency=adjacency), inputs=inputs)
