"""Cluster-GCN as a job for the training core: an item is some parts, and gives one batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout

from hubbub.base.arrays import Array, gather_runs, offsets_of
from hubbub.formats.graphs.graph import Labels
from hubbub.gcn.dropout import rows_of
from hubbub.gcn.network import Network
from hubbub.gcn.operations import Resident
from hubbub.gcn.settings import TrainSettings
from hubbub.gcn.sparse import Sparse
from hubbub.gcn.subgraph import Subgraph, SubgraphBuilder
from hubbub.training.adam import CompiledAdam
from hubbub.training.devices import allow_tf32, gpus
from hubbub.training.job import ReplicaSpec
from hubbub.training.step import Stepper


@dataclass(frozen=True)
class Batch:
    subgraph: Subgraph
    truth: Tensor
    inputs: Tensor | Resident | None = None
    """On a GPU, the nodes' features before dropout."""


class ClusterJob:
    """With ``adjacency.precompute``, ``inputs`` have been propagated over the graph once."""

    def __init__(
        self,
        edges: Sparse,
        inputs: Array | Sparse,
        width: int,
        labels: Labels,
        train_mask: Array,
        part_of: Array,
        settings: TrainSettings,
    ) -> None:
        self._edges = edges
        self._inputs = inputs
        self._truth = labels.values
        self._train_mask = train_mask
        self._settings, network = settings, settings.network
        self._members = np.argsort(part_of, kind="stable").astype(np.int32)
        self._bounds = offsets_of(np.bincount(part_of, minlength=settings.clusters.parts))
        # Dividing by a batch's own count would weigh a label by how few others it comes with.
        self._usual_labels = np.count_nonzero(train_mask) / settings.clusters.batches
        self.layer_sizes = [width, *(network.layers - 1) * [network.width], len(labels.classes)]

    def plan(self, first: int = 0) -> Iterator[list[Array]]:
        """Each epoch's items: all the parts, shuffled and dealt out."""
        for epoch in range(first, self._settings.training.epochs):
            parts = np.random.default_rng([self._settings.seed, epoch]).permutation(
                self._settings.clusters.parts
            )
            yield np.array_split(parts, self._settings.clusters.batches)

    def network(self, device: str) -> Network:
        network = Network(
            self.layer_sizes, self._settings.network.layer_norm, self._settings.seed, device
        )
        if self._truth.ndim == 2:
            # Else the first hundreds of steps only learn that labels are rare.
            shares = (self._truth[self._train_mask].sum(axis=0) + 1) / (self._train_mask.sum() + 2)
            network.biases[-1].data.copy_(torch.from_numpy(shares).logit())
        return network

    def start(self, spec: ReplicaSpec) -> Stepper:
        self._network = network = self.network(spec.device)
        self._cutter = SubgraphBuilder(self._edges, self._settings.adjacency)
        self.rng = np.random.default_rng(spec.seed)
        self._whole: list[Batch] = []
        groups: list[dict[str, Any]] = [
            {"params": list(network.weights), "weight_decay": self._settings.training.weight_decay},
            {"params": [*network.biases, *network.gains]},
        ]
        rate = self._settings.training.rate
        # Each of N replicas sees every Nth batch, so Adam must forget in fewer of its own steps.
        betas = max(0.9**spec.replicas, 0.5), 0.999**spec.replicas
        if spec.device == "cpu":
            return Stepper(network, CompiledAdam(groups, rate, betas))
        gpus().manual_seed_all(spec.seed)  # there the dropout is torch's
        allow_tf32(spec.device)
        dense = not isinstance(self._inputs, Sparse)
        self._kept = network.resident(self._inputs) if dense else self._inputs
        return Stepper(network, torch.optim.Adam(groups, rate, betas, fused=True))

    def batches(self, data: Array) -> list[Batch]:
        """None if the parts hold no label."""
        if self._whole:
            return self._whole
        nodes = self._members[gather_runs(self._bounds, data)[1]]
        if not len(targets := nodes[self._train_mask[nodes]]):
            return []
        truth = self._network.on_device(self._truth[targets])
        hops = self._settings.network.layers - self._settings.adjacency.precompute
        subgraph = self._cutter.cut(nodes, targets, hops)
        batch = Batch(subgraph, truth if truth.ndim == 1 else truth.float())
        batches = [batch if truth.is_cpu else self._uploaded(batch)]
        if self._settings.clusters.batches == 1:
            self._whole = batches
        return batches

    def loss(self, batch: Batch) -> Tensor:
        sizes, seeds = self._settings.network, self.rng.integers(2**32, size=2).tolist()
        inputs: Any = batch.inputs
        if inputs is None:
            inputs = rows_of(self._inputs, batch.subgraph.nodes, sizes.input_dropout, seeds[0])
        elif isinstance(inputs, Resident):
            inputs = inputs.with_values(dropout(cast(Tensor, inputs.values), sizes.input_dropout))
        else:
            inputs = dropout(inputs, sizes.input_dropout)
        logits = self._network(inputs, batch.subgraph, sizes.dropout, seeds[1])
        criterion = cross_entropy if batch.truth.ndim == 1 else binary_cross_entropy_with_logits
        return criterion(logits, batch.truth, reduction="sum") / self._usual_labels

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
        return Batch(replace(batch.subgraph, adjacency=adjacency), batch.truth, inputs)
