"""The whole graph through the network, a layer at a time, in bounded memory.

Projecting treats rows apart, and aggregating treats columns apart. So a layer that is too
large to hold goes through a temporary file: written by rows, aggregated by columns, read by rows.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.gcn.network import Network
from hubbub.gcn.sparse import Sparse, aligned

MEMORY = 512 << 20
"""Bytes of a layer that are held at once, or 64 a node if that is more."""

_BLOCK = 4096
_NARROWEST = 16

_Rows = Callable[[slice], Tensor]


class Inference:
    """Layer-wise inference, from ``X`` or an ``aggregated`` ``Â X``. Weights may change later."""

    def __init__(
        self,
        network: Network,
        adjacency: Sparse,
        inputs: Array | Sparse,
        aggregated: bool,
        memory: int = MEMORY,
    ) -> None:
        self._network, self._memory = network, memory
        self._adjacency, self._inputs = map(network.resident, (adjacency, inputs))
        self._aggregated, self._count = aggregated, adjacency.height
        self._blocks = [
            slice(at, min(at + _BLOCK, self._count)) for at in range(0, self._count, _BLOCK)
        ]

    def blocks(self, embeddings: bool = False) -> Iterator[tuple[slice, Array, Array | None]]:
        """Runs of nodes, with their logits and maybe what the last layer was given."""
        last = len(self._network.weights) - 1
        with ExitStack() as files:
            hidden = None
            for layer in range(last):
                hidden = self._layer(layer, hidden, files)
            logits = self._layer(last, hidden, files)
            for block in self._blocks:
                embedded = hidden(block).cpu().numpy() if embeddings and hidden else None
                yield block, logits(block).cpu().numpy(), embedded

    def _layer(self, layer: int, below: _Rows | None, files: ExitStack) -> _Rows:
        network, weight = self._network, self._network.weights[layer].detach()

        def projected(block: slice) -> Tensor:
            return network.project(below(block) if below else self._features(block), weight)

        rows: _Rows
        if layer == 0 and self._aggregated:
            rows = projected
        elif 4 * self._count * weight.shape[1] <= self._memory:
            rows = self._aggregate_in_memory(projected, weight.shape[1])
        else:
            file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            rows = self._aggregate_on_disk(projected, weight.shape[1], file)
        return torch.no_grad()(lambda block: network.finish(layer, rows(block)))

    def _features(self, block: slice) -> Tensor | Sparse:
        if isinstance(self._inputs, Sparse):
            return self._inputs.rows(block.start, block.stop)
        return self._network.on_device(self._inputs[block])

    def _aggregate(self, block: slice, whole: Tensor) -> Tensor:
        rows = self._adjacency.rows(block.start, block.stop)
        return self._network.operations.sparse_product(rows, whole)

    def _aggregate_in_memory(self, projected: _Rows, width: int) -> _Rows:
        if (device := self._network.compute.device) == "cpu":
            whole = torch.from_numpy(aligned(self._count, width))
        else:
            whole = torch.empty(self._count, width, device=device)
        for block in self._blocks:
            whole[block] = projected(block)
        return lambda block: self._aggregate(block, whole)

    def _aggregate_on_disk(self, projected: _Rows, width: int, file: IO[bytes]) -> _Rows:
        step = max(self._memory // (4 * self._count * _NARROWEST), 1) * _NARROWEST
        slabs = [slice(at, min(at + step, width)) for at in range(0, width, step)]

        def seek(block: slice, slab: slice) -> None:
            file.seek(4 * (slab.start * self._count + block.start * (slab.stop - slab.start)))

        def write(block: slice, slab: slice, values: Tensor) -> None:
            seek(block, slab)
            file.write(np.ascontiguousarray(values.cpu().numpy()).data)

        def read(block: slice, slab: slice) -> Tensor:
            seek(block, slab)
            values = aligned(block.stop - block.start, slab.stop - slab.start)
            file.readinto(values.data)  # type: ignore[attr-defined]
            return self._network.on_device(values)

        for block in self._blocks:
            values = projected(block)
            for slab in slabs:
                write(block, slab, values[:, slab])
        for slab in slabs:
            whole = read(slice(0, self._count), slab)
            for block in self._blocks:
                write(block, slab, self._aggregate(block, whole))
            del whole
        return lambda block: torch.cat([read(block, slab) for slab in slabs], dim=1)
