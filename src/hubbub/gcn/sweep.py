"""Layers of the whole graph in bounded memory.

Projecting treats rows apart, and aggregating treats columns apart. So a layer that is too
large to hold goes through a temporary file: written by rows, aggregated by columns, read by rows.
"""

import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from hubbub.base.arrays import Array
from hubbub.gcn.network import GraphModule
from hubbub.gcn.sparse import Sparse, aligned

_BLOCK = 4096
_NARROWEST = 16

Rows = Callable[[slice], Tensor]
"""A layer, which is asked for a block of nodes at a time."""


class Sweep(ExitStack):
    """Its files last until it is closed."""

    def __init__(self, network: GraphModule, count: int, memory: int) -> None:
        super().__init__()
        self._network, self._count, self._memory = network, count, memory
        self.blocks = [slice(at, min(at + _BLOCK, count)) for at in range(0, count, _BLOCK)]

    def kept(self, rows: Rows, width: int) -> Rows:
        """The same, worked out once."""
        if self._fits(width):
            return self._whole(rows, width).__getitem__
        file = _Slab(self, width)
        for block in self.blocks:
            file.write(block, rows(block))
        return lambda block: self._network.on_device(file.read(block))

    def aggregated(self, matrix: Sparse, rows: Rows, width: int) -> Rows:
        """The product with a matrix that has one row for each node, or several."""
        ways, on_device = matrix.height // self._count, self._network.on_device

        def spread(block: slice) -> slice:
            return slice(ways * block.start, ways * block.stop)

        def product(block: slice, whole: Tensor) -> Tensor:
            own = spread(block)
            return self._network.operations.sparse_product(matrix.rows(own.start, own.stop), whole)

        if self._fits(width):
            held = self._whole(rows, width)
            return lambda block: product(block, held)
        step = max(self._memory // (4 * self._count * _NARROWEST), 1) * _NARROWEST
        slabs = [_Slab(self, min(step, width - at)) for at in range(0, width, step)]
        for block in self.blocks:
            for slab, values in zip(slabs, rows(block).split(step, 1), strict=True):
                slab.write(block, values)
        for slab in slabs:
            whole = on_device(slab.read(slice(0, self._count)))
            for block in self.blocks:
                slab.write(spread(block), product(block, whole))
            del whole
        return lambda block: torch.cat([on_device(s.read(spread(block))) for s in slabs], dim=1)

    def _fits(self, width: int) -> bool:
        return 4 * self._count * width <= self._memory

    def _whole(self, rows: Rows, width: int) -> Tensor:
        if (device := self._network.compute.device) == "cpu":
            whole = torch.from_numpy(aligned(self._count, width))
        else:
            whole = torch.empty(self._count, width, device=device)
        for block in self.blocks:
            whole[block] = rows(block)
        return whole


class _Slab:
    """Some columns of a layer, in a temporary file that goes when nothing needs them."""

    def __init__(self, sweep: Sweep, width: int) -> None:
        self._file, self._width = tempfile.TemporaryFile(), width  # noqa: SIM115
        sweep.callback(weakref.finalize(self, self._file.close))

    def write(self, rows: slice, values: Tensor) -> None:
        self._file.seek(4 * rows.start * self._width)
        self._file.write(np.ascontiguousarray(values.numpy(force=True)).data)

    def read(self, rows: slice) -> Array:
        self._file.seek(4 * rows.start * self._width)
        values = aligned(rows.stop - rows.start, self._width)
        self._file.readinto(values.data)
        return values
