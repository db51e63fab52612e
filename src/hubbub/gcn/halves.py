"""Dense products in bf16, between layers that stay float32."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function

from hubbub.base.arrays import Array
from hubbub.base.kernel import kernel
from hubbub.gcn.sparse import aligned

_ROWS = 64  # a batch is padded to a multiple, since oneDNN compiles anew for each shape


class HalfProduct(Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.halves = _halved(left), right.bfloat16()
        return _whole(torch.mm(*context.halves), len(left))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        (left, right), own = context.halves, _halved(gradient)
        by_left = _whole(own @ right.T, len(gradient)) if context.needs_input_grad[0] else None
        return by_left, (left.T @ own).float()


def _halved(values: Tensor) -> Tensor:
    halves = torch.empty(-(-len(values) // _ROWS) * _ROWS, values.shape[1], dtype=torch.uint16)
    _round(values.numpy(force=True).reshape(-1).view(np.uint32), halves.numpy().reshape(-1))
    return halves.view(torch.bfloat16)


def _whole(halves: Tensor, rows: int) -> Tensor:
    values = aligned(rows, halves.shape[1])
    _widen(halves.view(torch.uint16).numpy().reshape(-1), values.reshape(-1).view(np.uint32))
    return torch.from_numpy(values)


@kernel
def _round(bits: Array, halves: Array) -> None:
    """Several times as fast as torch's cast. A NaN that arithmetic made stays one."""
    for at in range(len(bits)):
        halves[at] = np.uint32(bits[at] + np.uint32(0x8000)) >> np.uint32(16)
    halves[len(bits) :] = 0


@kernel
def _widen(halves: Array, bits: Array) -> None:
    for at in range(len(bits)):
        bits[at] = np.uint32(halves[at]) << np.uint32(16)
